"""What differs between two images, stacks or locks. Pure: the facts are gathered elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from kiln.util.files import human_size

Section = Mapping[str, str]

SECTIONS = {
    "stack": "Stack",
    "asked": "Pins and requirements",
    "packages": "Python packages",
    "os_packages": "OS packages",
    "source_patches": "Patches to packages",
    "models": "Models",
    "files": "Files",
    "steps": "Steps",
    "settings": "Other settings",
    "build": "Build inputs",
    "environment": "Environment",
    "patches": "Patches",
}


@dataclass(frozen=True)
class Facts:
    """A section that is absent is not known: a lock has no environment, and a stack no size."""

    name: str
    sections: dict[str, dict[str, str]]
    hashes: dict[str, dict[str, str]] = field(default_factory=dict)  # by section, the sha256 of a package's file
    layers: list[str] | None = None  # by content, lowest first
    sizes: list[int] | None = None  # of each layer
    compressed: bool = False

    @property
    def is_stack(self) -> bool:
        return "asked" in self.sections


class Change(Struct, frozen=True):
    name: str
    old: str | None
    new: str | None


class Size(Struct, frozen=True):
    old: int | None  # None where one is measured compressed and the other not
    new: int
    new_layers: int
    compressed: bool


class Difference(Struct, frozen=True):
    old: str
    new: str
    changes: dict[str, list[Change]]
    not_compared: list[str]
    size: Size | None = None
    pull_bytes: int | None = None  # what a node that has the old image must get for the new one
    push_bytes: int | None = None  # and a registry that has it, which keeps each layer whatever lies under it

    @property
    def differs(self) -> bool:
        return any(self.changes.values()) or bool(self.size and self.size.new_layers)


def between(old: Facts, new: Facts) -> Difference:
    changes = {}
    for section in SECTIONS:
        if section in old.sections and section in new.sections:
            before, after = old.sections[section], new.sections[section]
            if section == "stack":  # of which each kind knows a part
                before, after = _only(before, after), _only(after, before)
            elif section == "environment" and old.is_stack != new.is_stack:  # a stack does not know its base's
                before, after = (before, _only(after, before)) if old.is_stack else (_only(before, after), after)
            elif section == "os_packages" and (old.layers is None) != (new.layers is None):  # nor does a lock
                before, after = (_only(before, after), after) if old.layers else (before, _only(after, before))
            elif section == "files" and "contents" in old.sections.keys() & new.sections.keys():
                before, after = old.sections["contents"] | before, new.sections["contents"] | after
            hashes = old.hashes.get(section, {}), new.hashes.get(section, {})
            before, after = _with_hashes(before, after, *hashes), _with_hashes(after, before, *reversed(hashes))
            names = sorted(before.keys() | after.keys())
            changes[section] = [Change(n, before.get(n), after.get(n)) for n in names if before.get(n) != after.get(n)]
    # Only stacks ask for things. A section that neither side has an entry in hides nothing.
    unknown = [each for each in SECTIONS if each not in changes and each != "asked" and _matters(each, old, new)]
    return Difference(old.name, new.name, changes, unknown, *_size(old, new))


def _matters(section: str, *sides: Facts) -> bool:
    known = [side.sections[section] for side in sides if section in side.sections]
    return not known or any(known) or section == "patches"


def _only(facts: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in facts.items() if name in known}


def _with_hashes(own: Section, other: Section, own_hashes: Section, other_hashes: Section) -> dict[str, str]:
    """Two indexes can offer other bytes under one version, and then only the hash tells them apart."""
    return dict(own) | {
        name: f"{own[name]} (sha256 {sha256[:12]})"
        for name, sha256 in own_hashes.items()
        if name in own and other.get(name) == own[name] and other_hashes.get(name, sha256) != sha256
    }


def _size(old: Facts, new: Facts) -> tuple[Size | None, int | None, int | None]:
    if old.layers is None or new.layers is None or old.sizes is None or new.sizes is None:
        return None, None, None
    # An engine reuses a layer only on top of the same layers.
    pairs = enumerate(zip(old.layers, new.layers, strict=False))
    shared = next((depth for depth, (was, now) in pairs if was != now), min(len(old.layers), len(new.layers)))
    before = sum(old.sizes) if old.compressed == new.compressed else None
    unseen = sum(size for layer, size in zip(new.layers, new.sizes, strict=True) if layer not in old.layers)
    return Size(before, sum(new.sizes), len(new.layers) - shared, new.compressed), sum(new.sizes[shared:]), unseen


def describe(difference: Difference) -> str:
    lines = [f"{difference.old} -> {difference.new}"]
    for section, changes in difference.changes.items():
        if changes:
            lines += ["", f"{SECTIONS[section]}:"]
            lines += [f"  {each.name}: {_shown(each.old)} -> {_shown(each.new)}" for each in changes]
    lines += [""] if difference.differs else ["", "No difference."]
    if size := difference.size:
        measure = "compressed" if size.compressed else "unpacked; a registry sends less"
        before = "" if size.old is None else f"{human_size(size.old)} -> "
        lines.append(f"Size: {before}{human_size(size.new)}")
        lines.append(f"To pull: {human_size(difference.pull_bytes or 0)} in {size.new_layers} layers ({measure})")
        if difference.push_bytes != difference.pull_bytes:
            lines.append(f"To push, or to pull where containerd keeps blobs: {human_size(difference.push_bytes or 0)}")
    if unknown := [*(SECTIONS[each] for each in difference.not_compared), *([] if size else ["Size"])]:
        lines.append(f"Not known of both: {', '.join(unknown)}")
    return "\n".join(lines)


def _shown(value: str | None) -> str:
    return "absent" if value is None else value or '""'
