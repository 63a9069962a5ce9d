"""Installs kiln from the wheels beside this file, with no network and no pip: python3 kiln/install.py FOLDER"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

WHEELS = Path(__file__).resolve().parent / "wheels"


def unpack_uv(folder: Path) -> Path:
    wheel = next(WHEELS.glob(f"uv-*{os.uname().machine}*.whl"), None)
    if wheel is None:
        sys.exit(f"This bundle has no kiln for {os.uname().machine}: it holds no image for that platform.")
    with zipfile.ZipFile(wheel) as archive:
        program = Path(archive.extract(next(name for name in archive.namelist() if name.endswith("/uv")), folder))
    program.chmod(0o755)
    return program


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("kiln needs Python 3.10 or newer.")
    folder = Path(sys.argv[1]).resolve()
    venv.create(folder, symlinks=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    # Not under /tmp, where hardened hosts let nothing run.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [str(unpack_uv(Path(scratch))), "pip", "install", "--quiet", "--no-config", "--no-cache"]
        command += ["--offline", "--no-index", "--reinstall", f"--find-links={WHEELS}"]
        if subprocess.call([*command, f"--python={folder}/bin/python", "torchkiln"], env=environment):
            sys.exit("kiln could not be installed for this Python.")
    print(f"Installed {folder}/bin/kiln")


if __name__ == "__main__":
    main()
