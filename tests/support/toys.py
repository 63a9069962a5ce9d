"""Toy wheels, and the text files that tests write."""

import io
import json
import zipfile
from pathlib import Path

from kiln.store import wheels

# For a stack whose gate is not what the test is about: Inductor takes two thirds of its time.
SHORT_GATE = """
env.TORCHDYNAMO_DISABLE = "1"
waive = { "host.compile" = "switched off", "host.decode" = "switched off" }
"""


def wheel(folder, name, version, files=None, requires=()):
    """Write a pure wheel. Unless `files` says otherwise it holds one module, named for the project."""
    files = {f"{name.replace('-', '_')}.py": f"__version__ = {version!r}\n"} if files is None else files
    contents = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    file, data = wheels.make(name, version, contents, requires)
    return write(Path(folder) / file, data)


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90868376\n"


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def manifest(**stack):
    """The text of an image's manifest, with an empty lock."""
    base = {"kind": "bootstrap", "glibc": "2.36", "suite": "bookworm"}
    lock = {"platform": "linux/amd64", "inputs": {}, "base": base}
    return json.dumps({"kiln": "0.1.0", "platform": "linux/amd64", "stack": stack, "base": base, "lock": lock})
