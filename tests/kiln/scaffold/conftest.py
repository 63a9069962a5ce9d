from typing import NamedTuple

import pytest
import tomli

from kiln.scaffold import stack_file
from kiln.stack.load import load
from support.toys import write


class Written(NamedTuple):
    keys: dict
    text: str
    left: list  # what each finding is about


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Writes a project's files and its stack, which must be one that kiln loads."""
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))

    def run(files=(), dockerfile=None):
        folder = tmp_path / "demo"
        folder.mkdir()
        for name, content in dict(files).items():
            write(folder / name, content)
        path, findings = stack_file.write(folder, dockerfile and write(folder / "Dockerfile", dockerfile))
        load(str(path))
        left = [
            finding.message.removeprefix("Dockerfile:").removesuffix(" is not carried over") for finding in findings
        ]
        return Written(tomli.loads(path.read_text()), path.read_text() + repr(findings), left)

    return run
