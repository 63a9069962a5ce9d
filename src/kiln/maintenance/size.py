"""What takes the room in an image: each package, deb and model, with what required it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from debian.deb822 import Deb822
from packaging.utils import canonicalize_name

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.host import image_needs
from kiln.stack.manifest import Manifest
from kiln.util import resources
from kiln.util.errors import Refused

_THE_STACK, _THE_BASE = "the stack", "the base"


class Part(NamedTuple):
    kind: str
    name: str
    version: str
    bytes: int
    required_by: list[str]  # from what asked for it, down to its own parent


def of_layers(engine: Engine, image: Image) -> int:
    return sum(size for _, size in engine.history(image))


def parts(engine: Engine, image: Image, name: str) -> list[Part]:
    manifest = image_needs.manifest_of(engine, image)
    models = [
        Part("model", each.name, each.revision or "", sum(file.size for file in each.files), [_THE_STACK])
        for each in (manifest.lock.models if manifest else [])
        if each.baked
    ]
    every = [*_packages(engine, image, name, manifest), *_debs(engine, image, manifest), *models]
    return sorted(every, key=lambda part: (-part.bytes, part.name))


def _packages(engine: Engine, image: Image, name: str, manifest: Manifest | None) -> Iterator[Part]:
    python = "python" if manifest else image_needs.require_python(engine, image, name).python
    script = (resources.TEMPLATES / "size/packages.py").read_text()
    outcome = container.capture(engine, container.Container(image.id, [python, "-c", script]))
    if outcome.status:
        message = f"cannot list the packages of {name}: {outcome.stderr.decode(errors='replace')[-300:]}"
        raise Refused("size.packages", message, "Check that its Python starts.")
    listed = {
        str(canonicalize_name(each[0])): each[1:] for each in reversed(json.loads(outcome.stdout.splitlines()[-1]))
    }
    # A package that only an extra names is reached that way only if nothing requires it outright.
    needs = {
        package: [
            str(canonicalize_name(re.split(r"[^\w.-]", line)[0]))
            for line in sorted(lines, key=lambda line: "extra" in line)
        ]
        for package, (_, _, lines) in listed.items()
    }
    firm = {package: needs[package][: sum("extra" not in line for line in listed[package][2])] for package in listed}
    asked = [*manifest.stack.pins, *(manifest.selftest.asked_for or [])] if manifest else []
    beside_pins = {each.name for each in manifest.lock.packages if each.layer == "pins"} if manifest else set()
    asked += sorted(beside_pins.difference(*firm.values()))  # numpy and pip, which every stack asks for
    chains = _chains(asked, needs) | _chains(asked, firm)
    for package, (version, size, _) in listed.items():
        is_locked = manifest and package not in manifest.base.installed
        yield Part("package", package, version, size, chains.get(package, [_THE_STACK if is_locked else _THE_BASE]))


def _debs(engine: Engine, image: Image, manifest: Manifest | None) -> Iterator[Part]:
    status = (container.read_file(engine, image, "/var/lib/dpkg/status") or b"").decode(errors="replace")
    stanzas = [
        each for each in Deb822.iter_paragraphs(status, use_apt_pkg=False) if each["Status"].endswith(" installed")
    ]
    added = {deb.name for deb in manifest.lock.os.added} if manifest and manifest.lock.os else set()
    needs = {
        each["Package"]: re.findall(
            r"(?:^|[,|])\s*([\w.+-]+)", f"{each.get('Pre-Depends', '')},{each.get('Depends', '')}"
        )
        for each in stanzas
    }
    chains = _chains([line.partition("=")[0] for line in manifest.stack.apt] if manifest else [], needs)
    for each in stanzas:
        package, size = each["Package"], int(each.get("Installed-Size", 0)) * 1024
        chain = chains.get(package, [_THE_STACK]) if package in added else [_THE_BASE]
        yield Part("deb", package, each["Version"], size, chain)


def _chains(asked: Iterable[str], needs: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The shortest way to each from what the stack asks for."""
    chains = {name: [_THE_STACK] for name in asked}
    for name in (frontier := list(chains)):
        for child in needs.get(name, []):
            if child not in chains:
                chains[child] = [*chains[name], name]
                frontier.append(child)
    return chains
