"""What an exported file must know of an image."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from kiln.engine.base import Engine, Image
from kiln.formats.names import NAMESPACE
from kiln.formats.references import Reference
from kiln.host import image_needs
from kiln.host.fit import Needs
from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln.stack.service import Serve


@dataclass(frozen=True)
class Workload:
    image: str
    needs: Needs
    stack: str | None  # its name; None for a foreign image
    server: Serve | None = None
    python: str | None = None  # a foreign image's
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        """An id, or a name that means nothing to another engine. On Docker Hub it would be somebody else's."""
        return bool(re.match(rf"{NAMESPACE}(-\w+)?/|localhost/|sha256:|[0-9a-f]{{12,64}}$", self.image))


def of_image(engine: Engine, image: Image, name: str) -> Workload:
    if image_needs.is_ours(image):
        needs = image_needs.needs_of(image, None)
        return Workload(name, needs, image.names.name, image_needs.server_of(engine, image), env=image.env)
    python = image_needs.require_python(engine, image, name)
    return Workload(name, image_needs.needs_of(image, python), None, python=python.python, env=image.env)


def of_name(name: str) -> Workload | None:
    """What one of kiln's tags says by itself, for an image that is only in a registry or on another machine."""
    try:
        reference = Reference.parse(name)
    except ValueError:
        return None
    vendor = reference.repository.rpartition("/")[2]
    if vendor not in vendors.names():
        return None
    chips = "|".join(map(re.escape, vendors.load(vendor).chips))
    tag = re.fullmatch(rf"(.+)-({chips})(-candidate|-[0-9a-f]{{12}})?", reference.tag or "")
    if tag is None:
        return None
    shipped = tag[1] in vendors.load(vendor).stacks()
    server = load(f"{vendor}/{tag[1]}", chip=tag[2]).settings.serve if shipped else None
    return Workload(name, Needs(vendor, tag[2]), tag[1], server)


def shipped(vendor: str) -> Iterator[Workload]:
    """The verified alias of each stack for its default chip, the vendor's default stack first."""
    for stack in (load(f"{vendor}/{name}") for name in vendors.load(vendor).stacks()):
        names = stack.names
        alias = f"{names.repository}:{names.alias('verified')}"
        yield Workload(alias, Needs(vendor, stack.chip), stack.slug, stack.settings.serve)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        words_only = all(isinstance(item, str) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=words_only)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Readers differ on what is a number (1e3, 0o7), so whatever starts like one is quoted."""
        return self.represent_scalar("tag:yaml.org,2002:str", data, '"' if re.match(r"[-+.]?\d", data) else None)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(comment: str, document: dict[str, Any]) -> str:
    head = "".join(f"# {line}".rstrip() + "\n" for line in comment.splitlines())
    return head + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)
