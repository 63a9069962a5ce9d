"""Images made in a moment, with no build: from this machine's shell, or as a layer over another image."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from functools import cache
from pathlib import Path

from kiln.engine import container
from kiln.formats.names import HOME_LABEL
from support.engines import engine_of

_PROGRAMS = ("sh", "cat", "sleep", "id", "yes", "stty", "chmod", "getconf", "head", "mkdir", "mktemp", "rm")


def labels(vendor, chip, sdk=None):
    """What makes kiln take an image for one of its own."""
    values = {"vendor": vendor, "name": "toy", "chip": chip, "sdk": sdk}
    return [f"LABEL io.torchkiln.{key}={value}" for key, value in values.items() if value]


@cache
def _shell_files():
    programs = {f"/bin/{name}": shutil.which(name) for name in _PROGRAMS}
    needed = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True, check=True).stdout
    libraries = {path: path for path in re.findall(r"(/\S+) \(0x", needed)}
    return {name: Path(source).read_bytes() for name, source in (programs | libraries).items()}


def shell(engine, name, *changes, files=None):
    """A shell and a few programs. `changes` are Dockerfile lines."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in (_shell_files() | (files or {})).items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    repository, tag = name.split(":")
    engine.api.import_image_from_data(buffer.getvalue(), repository, tag, changes=["ENV PATH=/bin", *changes])
    return name


def layered(engine, base, name, script, *changes, files=None, binds=()):
    """What `RUN script` would make of `base`."""
    spec = container.Container(base, ["sh", "-ec", script], files=files or {}, host_config={"binds": list(binds)})
    output = io.BytesIO()
    with container.created(engine, spec) as made:
        assert container.attend(engine, made, spec, output.write, output.write) == 0, output.getvalue().decode()
        changes = ["ENTRYPOINT []", 'CMD ["sh"]', f'LABEL {HOME_LABEL}=""', *changes]
        engine.api.commit(made, *name.split(":"), changes="\n".join(changes))
    return name


class Shelf:
    """Makes images in a runner's engine under names of its own, and removes them at the end."""

    def __init__(self, runner):
        self.runner, self._names = runner, []

    def _name(self):
        self._names.append(f"localhost/kiln-test-small:{os.urandom(4).hex()}")
        return self._names[-1]

    def shell(self, *changes, **options):
        with engine_of(self.runner) as engine:
            return shell(engine, self._name(), *changes, **options)

    def layered(self, base, script, *changes, **options):
        with engine_of(self.runner) as engine:
            return layered(engine, base, self._name(), script, *changes, **options)

    def containers_of(self, name):
        with engine_of(self.runner) as engine:
            wanted = engine.require_image(name).id.removeprefix("sha256:")
            return [each for each in engine.api.containers(all=True) if each["ImageID"].endswith(wanted)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with engine_of(self.runner) as engine:
            for name in filter(engine.image, reversed(self._names)):
                engine.api.remove_image(name, force=True)
