"""Builds the wheel of a project or an sdist, offline, against the image's own packages. Runs inside the image."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import patch
from install import uv

# A fixed path, since compilers write it into what they build.
_WORK = Path("/tmp/project")
_VERSION_VARIABLES = ("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION")


def build(project: Path, tools: str, out: str) -> None:
    """`project` holds recipe.json, `source/` or an archive in `sdist/`, and perhaps more archives in `inputs/`."""
    recipe, tree = json.loads((project / "recipe.json").read_bytes()), _WORK / "source"
    print(f"kiln: building {recipe['name']}", flush=True)
    if archive := next(project.glob("sdist/*"), None):
        _unpack(archive, tree)
    else:
        shutil.copytree(project / "source", tree)
    for number, folder in enumerate(recipe["inputs"]):
        _unpack(next(project.glob(f"inputs/{number}/*")), tree / folder)
    source = tree / recipe["subdirectory"]
    for each in recipe["patches"]:
        patch.apply_to_tree(each, [tree, source])
    variables = {
        "PATH": f"{tools}/bin:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(filter(None, [tools, os.environ.get("PYTHONPATH")])),
    }
    if not (source / "PKG-INFO").exists():  # an sdist knows its version; a checkout lacks the history that would tell
        variables |= dict.fromkeys(_VERSION_VARIABLES, recipe["version"])
    uv(
        "build",
        "--wheel",
        "--no-build-isolation",
        "--no-sources",
        *(f"--config-setting={each}" for each in recipe["config_settings"]),
        "--out-dir",
        out,
        source,
        **variables | recipe["env"],
    )


def _unpack(archive: Path, folder: Path) -> None:
    """Less the one folder that holds all of it, if there is one."""
    scratch = _WORK / "unpacked"
    with tarfile.open(archive) if tarfile.is_tarfile(archive) else zipfile.ZipFile(archive) as opened:
        opened.extractall(scratch)
    entries = list(scratch.iterdir())
    top = entries[0] if len(entries) == 1 and entries[0].is_dir() else scratch
    shutil.copytree(top, folder, symlinks=True, dirs_exist_ok=True)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("project", type=Path)
    parser.add_argument("--tools", required=True)
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    build(options.project, options.tools, options.out)
