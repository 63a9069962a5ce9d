"""Builds a local project's wheel, offline, against the image's own packages. Runs inside the image."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

from install import uv

# A fixed path, since compilers write it into what they build.
_WORK = Path("/tmp/project")


def build(project: Path, tools: str, out: str) -> None:
    """`project` holds `version`, and either `source/` or an sdist in `sdist/`."""
    shutil.copytree(project, _WORK)
    source = next(_WORK.glob("sdist/*"), _WORK / "source")
    print("kiln: building a local project", flush=True)
    uv(
        *("build", "--wheel", "--no-build-isolation", "--no-sources", "--out-dir", out, source),
        PATH=f"{tools}/bin:{os.environ['PATH']}",
        PYTHONPATH=os.pathsep.join(filter(None, [tools, os.environ.get("PYTHONPATH")])),
        # The project's git history is not here to take a version from.
        SETUPTOOLS_SCM_PRETEND_VERSION=(_WORK / "version").read_text(),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("project", type=Path)
    parser.add_argument("--tools", required=True)
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    build(options.project, options.tools, options.out)
