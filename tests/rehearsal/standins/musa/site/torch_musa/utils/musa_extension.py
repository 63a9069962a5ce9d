"""The JIT loader's habits: a folder under TORCH_EXTENSIONS_DIR, and ninja on every import.

No compiler here can take torchada's sources, so what ninja builds is a Python module that depends on them.
"""

import os
import runpy
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

from torch.utils.file_baton import FileBaton  # noqa: F401 (torchada takes a lock of its own where it sees this)

_RULES = """
rule compile
  command = mcc -x musa {flags} -c /dev/null -o $out.o && echo '_mark_loaded = list' >$out && echo $out: $in >$out.d
  depfile = $out.d
  deps = gcc
build module.py: compile {sources}
"""


def _get_build_directory(name, verbose):
    folder = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or os.path.expanduser("~/.cache/torch_extensions"), name)
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def load(name, sources, extra_musa_cflags, **options):
    folder = Path(_get_build_directory(name, False))
    (folder / "build.ninja").write_text(_RULES.format(flags=shlex.join(extra_musa_cflags), sources=" ".join(sources)))
    ninja = subprocess.run(["ninja"], cwd=folder, capture_output=True, text=True)
    if ninja.returncode:
        raise RuntimeError(f"Error building extension '{name}': {ninja.stdout}")
    return SimpleNamespace(**runpy.run_path(folder / "module.py"), was_rebuilt="no work to do" not in ninja.stdout)
