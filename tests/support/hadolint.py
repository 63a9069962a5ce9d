import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

_SEPARATE_RUNS = "--ignore=DL3059"  # each is a layer of its own on purpose


def hadolint(files):
    program = shutil.which("hadolint", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    assert program, "hadolint comes with the dev extra"
    found = json.loads(subprocess.run([program, "--format=json", _SEPARATE_RUNS, *files], capture_output=True).stdout)
    return sorted({f"{Path(each['file']).name}:{each['line']} {each['code']} {each['message']}" for each in found})
