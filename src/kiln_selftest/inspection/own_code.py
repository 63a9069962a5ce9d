"""The code that the stack's author wrote, as opposed to the libraries that it uses."""

import os
import re
from functools import cached_property

from kiln_selftest.inspection import installed
from kiln_selftest.manifest import Manifest

_LIBRARY = re.compile(r"^<|/(site|dist)-packages/|/lib/python3[.\d]*/|^/opt/kiln/|\.pyx$")
_SCRIPT = re.compile(r"/bin/[^/.]+$")  # the launcher of a console script


class OwnCode:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def holds(self, path: str) -> bool:
        return not (_LIBRARY.search(path) or _SCRIPT.search(path)) or os.path.realpath(path) in self._of_projects

    @cached_property
    def _of_projects(self) -> set[str]:
        packages = filter(None, map(installed.packages().get, self._manifest.projects))
        return {file.path for package in packages for file in package.files if file.path.endswith(".py")}
