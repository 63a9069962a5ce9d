"""From the name of a stack to its files: the stack, each parent in turn, and the vendor's defaults."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiln.stack import vendor as vendors
from kiln.stack.schema import FORMAT, StackFile
from kiln.stack.validate import normalised
from kiln.util import resources, toml
from kiln.util.errors import BadInput, nearest

MAX_DEPTH = 16


@dataclass(frozen=True)
class Link:
    path: Path
    data: dict[str, Any]  # checked and normalised; holds only the keys that the file sets
    shipped: bool  # it is kiln's or a vendor's, not the user's
    is_defaults: bool


def read(spec: str, on_vendor: str | None = None) -> tuple[vendors.Vendor, list[Link], bool]:
    """The vendor, the files from the common defaults down to the stack itself, and whether `on_vendor` moved it."""
    links: list[Link] = []
    path, moved = locate(spec, Path.cwd(), ""), False
    while True:
        if on_vendor and (written_for := vendors.owner_of(path)):
            path, moved = _counterpart(path, written_for, on_vendor), bool(links) and on_vendor != written_for
            on_vendor = None
        _refuse_endless(path, [link.path for link in links])
        link = _link(path, toml.read_toml(path))
        links.append(link)
        if "extends" in link.data:
            path = locate(link.data["extends"], path.parent, f"{path}: `extends`: ")
        elif owner := vendors.owner_of(path):
            vendor = vendors.load(owner)
            _refuse_two_vendors(links, owner)
            common = resources.IMAGES / "common.toml"
            links += [
                _link(vendor.folder / "vendor.toml", vendor.defaults, is_defaults=True),
                _link(common, toml.read_toml(common), is_defaults=True),
            ]
            return vendor, links[::-1], moved
        else:
            raise BadInput(
                "stack.extends",
                f"{path}: `extends` is missing",
                f'Start the file with extends = "cpu", or another of: {", ".join(vendors.names())}.',
            )


def _counterpart(path: Path, owner: str, wanted: str) -> Path:
    """Another vendor's stack of the same name or alias; for a default stack, that vendor's default."""
    if wanted not in vendors.names():
        raise BadInput("stack.unknown", f"--vendor: there is no vendor `{wanted}`", nearest(wanted, vendors.names()))
    own, other = vendors.load(owner), vendors.load(wanted)
    names = [path.stem, *own.aliases_of(path.stem), *[other.default_stack] * (path.stem == own.default_stack)]
    if found := next(filter(None, map(other.stack_named, names)), None):
        return found
    fix = f"Extend a stack that both have. {wanted} has: {', '.join(other.stacks())}."
    raise BadInput("stack.unknown", f"--vendor: {wanted} has no stack like {owner}/{path.stem}", fix)


def locate(spec: str, folder: Path, where: str) -> Path:
    vendor_name, _, name = spec.strip().lower().rstrip("/").partition("/")
    path = folder / os.path.expanduser(spec)
    if vendor_name in vendors.names() and not name.endswith(".toml"):
        vendor = vendors.load(vendor_name)
        if found := vendor.stack_named(name or vendor.default_stack):
            return found
        choices = [f"{vendor_name}/{stack}" for stack in vendor.stacks()]
        raise BadInput("stack.unknown", f"{where}there is no stack `{spec}`", nearest(spec, choices))
    if path.is_file():
        return path.resolve()
    if spec.lower().endswith(".toml"):
        raise BadInput("stack.unknown", f"{where}there is no file {path}", "Check the path.")
    choices = list(vendors.all_stacks()) if name else vendors.names()
    raise BadInput(
        "stack.unknown",
        f"{where}`{spec}` is not a vendor, a shipped stack or a file",
        nearest(spec, choices),
    )


def _link(path: Path, data: dict[str, Any], *, is_defaults: bool = False) -> Link:
    toml.require_format(data, FORMAT, path)
    toml.convert(data, StackFile, path)
    return Link(path, normalised(data, path), is_defaults or vendors.owner_of(path) is not None, is_defaults)


def _refuse_two_vendors(links: list[Link], vendor: str) -> None:
    if stray := next((link for link in links if vendors.owner_of(link.path) not in (None, vendor)), None):
        raise BadInput(
            "stack.extends",
            f"{stray.path} lies in one vendor's folder, and extends a stack of another, {vendor}",
            "Leave out `extends`, and give it a `base`, `python` and pins of its own.",
        )


def _refuse_endless(path: Path, children: list[Path]) -> None:
    if path in children:
        cycle = " -> ".join(each.name for each in [*children[children.index(path) :], path])
        raise BadInput(
            "stack.extends",
            f"{children[-1]}: `extends` makes a cycle: {cycle}",
            'Let one of these files extend a shipped stack, as in extends = "cpu".',
        )
    if len(children) >= MAX_DEPTH:
        raise BadInput(
            "stack.extends",
            f"{children[0]}: `extends` goes more than {MAX_DEPTH} files deep",
            "Merge some of the files.",
        )
