"""Run inside an image that kiln did not build, to find its Python and what that has installed.

It is given to `python -c`, and must work on any Python 3 so that it can say when one is too old.
Arguments: `search` or `describe`, then patterns of the files to read.
"""

import glob
import json
import os
import re
import subprocess
import sys
import sysconfig

_PLACES = "/opt/* /opt/*/envs/* /opt/*/.venv /*venv /.venv /*/.venv /*/venv /root/*conda* /usr/local /usr/local/* /usr"


def _read(pattern: str) -> str:
    for folder in [""] if pattern.startswith("/") else sys.path:
        for path in glob.glob(os.path.join(folder, pattern)):
            if os.access(path, os.R_OK):
                with open(path, errors="replace") as file:
                    return file.read(65536)
    return ""


def _packages() -> "dict[str, str]":
    found = {}
    for folder in reversed(sys.path):  # what comes first on the path wins
        for entry in sorted(glob.glob(os.path.join(glob.escape(folder), "*-info"))):
            named = re.match(r"([^-]+)-([^-]+?)(-py.*)?\.(dist|egg)-info$", os.path.basename(entry))
            if named:
                found[re.sub(r"[_.]+", "-", named.group(1)).lower()] = named.group(2)
    return found


def _describe(patterns: "list[str]") -> "dict[str, object]":
    import importlib.util

    return {
        "python": sys.executable,
        "version": list(sys.version_info[:2]),
        "has_torch": importlib.util.find_spec("torch") is not None,
        "site_packages": os.path.realpath(sysconfig.get_path("purelib")),
        "packages": _packages(),
        "files": {pattern: _read(pattern) for pattern in patterns},
    }


def _others() -> "list[str]":
    folders = os.environ.get("PATH", "").split(":") + [place + "/bin" for place in _PLACES.split()]
    paths = [path for folder in folders for path in sorted(glob.glob(folder + "/python*"))]
    # A venv's Python is a link to another, and differs from it by its folder alone.
    distinct = {(os.path.realpath(os.path.dirname(path)), os.path.realpath(path)): path for path in reversed(paths)}
    return [path for path in paths if path in distinct.values() and re.search(r"/python(3[.\d]*)?$", path)]


def _main(mode: str, patterns: "list[str]") -> None:
    sys.path[:] = filter(None, sys.path)
    own = _describe(patterns)
    if mode == "search" and not own["has_torch"]:
        for python in _others():
            command = [python, "-B", "-c", os.environ["KILN_PROBE"], "describe", *patterns]
            try:
                output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=20)
            except (OSError, subprocess.SubprocessError):
                continue
            print(output.decode(errors="replace"))
    print("\nkiln-probe " + json.dumps(own))


if __name__ == "__main__":
    _main(sys.argv[1], sys.argv[2:])
