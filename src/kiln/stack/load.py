"""Merging a chain of stack files into one stack, for one chip and one platform."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.markers import Marker

from kiln.stack import bootstrap, chain, conflicts
from kiln.stack import vendor as vendors
from kiln.stack.chain import Link
from kiln.stack.model import BaseSystem, Checks, Dependencies, Hardware, Identity, Service, Stack
from kiln.stack.requirements import ParsedRequirements
from kiln.stack.schema import Settings
from kiln.stack.service import Download, Model
from kiln.stack.vendor import Vendor
from kiln.util import platforms, toml
from kiln.util.errors import BadInput, nearest
from kiln.util.platforms import Platform

T = TypeVar("T")

_REPLACED = {path[-1] for path in toml.marked(Settings, "replaces")}


def load(
    spec: str,
    *,
    on_vendor: str | None = None,
    chip: str | None = None,
    platform: Platform | None = None,
    host_chip: Callable[[Vendor], str | None] = lambda vendor: None,
) -> Stack:
    vendor, links, moved = chain.read(spec, on_vendor and on_vendor.strip().lower())
    if moved:
        links = [_without_other_chips(link, vendor) for link in links]
    own = links[-1]
    platform = platform or platforms.native()
    chips = [vendor.chip_named(each, "`chips`") for each in _last(links, "chips") or vendor.chips]
    chip, chip_origin = _choose_chip(vendor, links, chips, chip, host_chip)

    merged: dict[str, Any] = {"env": dict(vendor.chips[chip].env)}
    sdk_variables, shipped_pins, shipped_waivers = set(merged["env"]), set[str](), set[str]()
    requirements: dict[str, list[str]] = {"pins": [], "framework": [], "user": []}
    parsed = ParsedRequirements()
    for link in links:
        layer = "pins" if link.is_defaults else "framework" if link.shipped else "user"
        for table in _applicable(link, vendor, chip, platform):
            parsed += table["parsed"]
            table = {key: value for key, value in table.items() if key in Settings.__struct_fields__}
            if "base" in table:
                merged.pop("bootstrap", None)  # it stood in for the parent's base, not this one
            merged["apt"] = _undropped(merged.get("apt", []), table.get("apt", []))
            searched = merge(table.get("paths", {}), merged.get("paths", {}))  # the child's folders come first
            merged = merge(merged, table) | {"paths": searched}
            requirements[layer] += table["requirements"]
            if link.shipped:
                sdk_variables.update(table.get("env", {}))
                shipped_pins.update(table.get("pins", {}))
                shipped_waivers.update(table.get("waive", {}))

    settings = toml.convert(merged, Settings, own.path)
    if settings.base is None or settings.python is None:
        raise BadInput("stack.incomplete", f"{own.path}: `base` and `python` must be set", "Add them.")
    if "{sdk}" in settings.base and settings.sdk is None:
        raise BadInput("stack.incomplete", f"{own.path}: `base` has {{sdk}}, and no `sdk` is set", 'Add sdk = "...".')
    env, pins, markers = _texts(settings.env), _texts(settings.pins), platform.markers(settings.python)
    models = {name: each for name, each in settings.models.items() if isinstance(each, Model)}
    sdk_apt, build_apt = _sdk_apt(settings, vendor), _build_apt(settings, own.path)
    _drop_unmet_markers(parsed, markers)
    conflicts.require_none(settings, models, own.path)
    identity = Identity(
        name=own.data.get("name", own.path.stem),
        description=own.data.get("description", ""),
        tested=own.data.get("tested", "untested"),
        lineage=[link.path for link in reversed(links[:-1]) if not link.is_defaults],
        shipped=own.shipped,
    )
    hardware = Hardware(
        chips=chips,
        platforms=[str(platforms.parse(each)) for each in _last(links, "platforms") or ["amd64", "arm64"]],
        varies_by_chip="{chip}" in settings.base
        or any(_is_for_some_chips(table) for link in links for table in _of_vendor(link, vendor)),
        chip_origin=chip_origin,
        vendor_overridden=moved,
    )
    base = _part(
        BaseSystem,
        settings,
        image=settings.base.format(sdk=settings.sdk, python=settings.python, chip=vendor.chips[chip].base_word or chip),
        bootstrap=bootstrap.named(settings.bootstrap, own.path) if settings.bootstrap else None,
        apt=[each for each in (*settings.apt, *sdk_apt) if not (each.startswith("!") or each in build_apt)],
        build_apt=build_apt,
        sdk_apt=sdk_apt,
        env={name: value for name, value in env.items() if name in sdk_variables},
    )
    dependencies = _part(
        Dependencies,
        settings,
        **{key: _texts(getattr(settings, key)) for key in ("pins", "pin_index", "provides", "overlays")},
        user_pins=[name for name in pins if name not in shipped_pins],
        requirements={layer: list(dict.fromkeys(lines)) for layer, lines in requirements.items()},
        parsed=parsed,
        projects=_projects(settings, parsed, markers),
        builds=settings.build,
    )
    own_env = {name: value for name, value in env.items() if name not in sdk_variables}
    downloads = {path: each for path, each in settings.files.items() if isinstance(each, Download)}
    service = _part(Service, settings, env=own_env, files=_texts(settings.files), downloads=downloads, models=models)
    checks = _part(Checks, settings, shipped_waivers=sorted(shipped_waivers), reference=None)
    return Stack(own.path, vendor, chip, platform, identity, hardware, base, dependencies, service, checks)


def _part(kind: type[T], settings: Settings, **computed: Any) -> T:
    """Each field that is not computed is the key of the same name."""
    return kind(**{name: getattr(settings, name) for name in kind.__annotations__ if name not in computed}, **computed)


def _undropped(inherited: list[str], own: list[str]) -> list[str]:
    """A child's `!name` drops its parent's entry for that package, and its entry drops the parent's `!name`."""
    opposites = {each[1:] if each.startswith("!") else f"!{each.partition('=')[0]}" for each in own}
    return [each for each in inherited if each.partition("=")[0] not in opposites]


def _build_apt(settings: Settings, path: Path) -> list[str]:
    if settings.image.compiler:
        return []
    if settings.adopt or not settings.compiler_apt:
        reason = "an adopted base keeps its own" if settings.adopt else "the stack that it extends compiles as it runs"
        raise BadInput("stack.compiler", f"{path}: `image.compiler` cannot be false: {reason}", "Remove that line.")
    return [each for each in settings.apt if each.partition("=")[0] in settings.compiler_apt]


def _sdk_apt(settings: Settings, vendor: Vendor) -> list[str]:
    """But for those that the stack drops, or of which it names a version itself."""
    packages = [] if settings.adopt else vendor.sdk_apt.get(settings.sdk or "", [])
    named = {package.removeprefix("!").partition("=")[0] for package in settings.apt}
    return [package for package in packages if package.partition("=")[0] not in named]


def _projects(settings: Settings, parsed: ParsedRequirements, markers: dict[str, str]) -> list[str]:
    """A local project's line may carry a marker, which only now can be evaluated."""
    met = {path for path, marker in parsed.marked_projects if marker.evaluate(markers)}
    unmet = {path for path, _ in parsed.marked_projects} - met
    return [path for path in dict.fromkeys(settings.projects) if path not in unmet]


def _drop_unmet_markers(parsed: ParsedRequirements, markers: dict[str, str]) -> None:
    applying = (each for each in parsed.direct_urls if not each.marker or Marker(each.marker).evaluate(markers))
    # A child's URL or wheel for a name replaces its parent's. A local wheel is then found among the folders.
    last = {each.name or str(each): each for each in applying}
    parsed.direct_urls = [each for each in last.values() if not each.written.startswith("file:")]
    parsed.hashes = [
        each for each in parsed.hashes if not each.requirement.marker or each.requirement.marker.evaluate(markers)
    ]


def merge(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Tables merge over the parent's, lists add to it, and anything else replaces it."""
    result = dict(parent)
    for key, value in child.items():
        inherited = result.get(key)
        # What is said of one URL or source, such as its hash, does not hold for another.
        if isinstance(value, dict) and isinstance(inherited, dict) and not _is_other_source(inherited, value):
            result[key] = merge(inherited, value)
        elif isinstance(value, list) and isinstance(inherited, list) and key not in _REPLACED:
            result[key] = inherited + [item for item in value if item not in inherited]
        else:
            result[key] = value
    return result


def _is_other_source(parent: dict[str, Any], child: dict[str, Any]) -> bool:
    old, new = (table.get("url") or table.get("source") for table in (parent, child))
    return isinstance(old, str) and isinstance(new, str) and old != new and "://" in old + new


def _applicable(link: Link, vendor: Vendor, chip: str, platform: Platform) -> Iterator[dict[str, Any]]:
    """The file's settings, then those of each [[when]] table that holds."""
    tables = [link.data]
    for table in _of_vendor(link, vendor):
        named = _own_chips(table.get("chips", [chip]), vendor)
        chips = [vendor.chip_named(each, f"{link.path}: `when.chips`") for each in named]
        if chip in chips and platform in map(platforms.parse, table.get("platforms", [platform.name])):
            tables.append(table)
    yield from tables


def _of_vendor(link: Link, vendor: Vendor) -> Iterator[dict[str, Any]]:
    for table in link.data.get("when", []):
        named = [each.strip().lower() for each in table.get("vendors", [vendor.name])]
        for unknown in set(named) - set(vendors.names()):
            message = f"{link.path}: `when.vendors`: there is no vendor `{unknown}`"
            raise BadInput("stack.value", message, nearest(unknown, vendors.names()))
        if vendor.name in named:
            yield table


def _own_chips(words: list[str], vendor: Vendor) -> list[str]:
    """Less those that are another vendor's. A word that is nobody's stays, to be refused."""
    return [
        word
        for word in words
        if vendor.has_chip(word) or not any(vendors.load(name).has_chip(word) for name in vendors.names())
    ]


def _without_other_chips(link: Link, vendor: Vendor) -> Link:
    """A file that was written for another vendor says nothing of this one's chips."""
    data = dict(link.data)
    if "chip" in data and not _own_chips([data["chip"]], vendor):
        del data["chip"]
    if not (chips := _own_chips(data.pop("chips", []), vendor)):
        return replace(link, data=data)
    return replace(link, data=data | {"chips": chips})


def _choose_chip(
    vendor: Vendor,
    links: list[Link],
    chips: list[str],
    asked: str | None,
    host_chip: Callable[[Vendor], str | None],
) -> tuple[str, str]:
    named = [
        (vendor.chip_named(link.data["chip"], f"{link.path}: `chip`"), link) for link in links if "chip" in link.data
    ]
    if asked:
        return vendor.chip_named(asked, "--chip"), "as asked"
    if named and not named[-1][1].shipped:
        return named[-1][0], f"from {named[-1][1].path.name}"
    if len(chips) > 1 and (found := host_chip(vendor)):
        return found, "this host's"
    default = named[-1][0] if named else vendor.default_chip
    return default if default in chips else chips[0], "the stack's default"


def _last(links: list[Link], key: str) -> Any:
    return next((link.data[key] for link in reversed(links) if key in link.data), None)


def _texts(table: Mapping[str, object]) -> dict[str, str]:
    return {key: value for key, value in table.items() if isinstance(value, str)}


def _is_for_some_chips(table: dict[str, Any]) -> bool:
    """What is expected of a chip changes no file, so chips that differ only in that share a lock entry."""
    given = {key for key, value in table.items() if value not in ([], ParsedRequirements())}
    only_expects = given == {"chips", "selftest"} and table["selftest"].keys() == {"capabilities"}
    return "chips" in table and not only_expects
