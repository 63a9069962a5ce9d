"""Toy sdists and git repositories."""

import subprocess
import tarfile
import tempfile
from pathlib import Path

from support import toys


def project(name, version="1.0", requires=(), build_requires=("setuptools",), files=None):
    """The files of a project that states its metadata."""
    pyproject = f"""
build-system = {{ requires = {list(build_requires)!r}, build-backend = "setuptools.build_meta" }}
project = {{ name = {name!r}, version = {version!r}, dependencies = {list(requires)!r} }}
"""
    return {"pyproject.toml": pyproject, **(files or {f"{name}.py": f"VERSION = {version!r}\n"})}


def sdist(folder, name, version="1.0", files=None, **options):
    path = Path(folder) / f"{name}-{version}.tar.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(path, "w:gz") as archive:
        for file, text in (files or project(name, version, **options)).items():
            toys.write(Path(scratch, file), text)
        archive.add(scratch, f"{name}-{version}")
    return path


class Repository:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.url = f"git+{self.folder.as_uri()}"
        self.git("init", "--initial-branch=main")

    def git(self, *words):
        settings = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "protocol.file.allow=always"]
        result = subprocess.run(["git", *settings, *words], cwd=self.folder, check=True, capture_output=True, text=True)
        return result.stdout.strip()

    def commit(self, files, tag=None):
        for file, text in files.items():
            toys.write(self.folder / file, text)
        self.git("add", "--all")
        self.git("commit", "--message=change")
        if tag:
            self.git("tag", "--force", tag)
        return self.git("rev-parse", "HEAD")

    def publish(self, index):
        """Where git's plain HTTP protocol finds it on a loopback index."""
        self.git("clone", "--bare", ".", bare := index.folder / f"{self.folder.name}.git")
        self.git(f"--git-dir={bare}", "update-server-info")
        return f"git+http://{index.address}/{bare.name}"
