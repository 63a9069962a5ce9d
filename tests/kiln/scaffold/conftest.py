from typing import NamedTuple

import pytest
import tomli

from kiln.scaffold import stack_file
from kiln.stack.load import load
from support.toys import write


class Written(NamedTuple):
    keys: dict
    text: str
    left: list  # what each remark is about
    stops: list  # those of them that may keep the stack from working


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Writes a project's files and its stack, which must be one that kiln loads."""
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))

    def run(files=(), dockerfile=None, target=None, **build_args):
        folder = tmp_path / "demo"
        folder.mkdir()
        for name, content in dict(files).items():
            write(folder / name, content)
        dockerfile = dockerfile and write(folder / "Dockerfile", dockerfile)
        path, remarks = stack_file.write(folder, dockerfile, target, build_args)
        load(str(path))
        left = [each.subject.removeprefix("Dockerfile:") for each in remarks]
        stops = [subject for subject, each in zip(left, remarks, strict=True) if each.stops]
        return Written(tomli.loads(path.read_text()), path.read_text() + repr(remarks), left, stops)

    return run
