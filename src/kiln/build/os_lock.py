"""Locking the OS: apt, in the base, says which debs a stack's `apt` needs. It verifies the archives as it does."""

import datetime
import re
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
from debian.deb822 import Packages

from kiln.base import bootstrap, select, system
from kiln.build import context, render
from kiln.build.plan import Plan
from kiln.engine import build as engine_build
from kiln.engine import container
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Base, Deb, Os, Target
from kiln.site import apt
from kiln.site.config import Site
from kiln.site.urls import split_credentials
from kiln.stack.model import Stack
from kiln.store import debs, layout
from kiln.util import home, resources
from kiln.util.digests import fingerprint
from kiln.util.errors import Refused
from kiln.util.files import MIB, Files, short_hash, write_atomically

# A source as large as a compiler gets a layer under the rest, which a fix to the rest leaves alone.
_BULK = 16 * MIB
_ANSWER_LASTS = 3600


class _Answer(msgspec.Struct):
    debs: list[Deb]
    installed: list[str] = []  # before it


def today() -> str:
    return datetime.datetime.now(datetime.timezone.utc).date().isoformat()


class Locked(NamedTuple):
    base: Base  # the one that the debs are for
    os: Os | None
    known: Collection[str] = ()  # those of the names to upgrade that are debs


def lock(
    stack: Stack, base: Base, engine: Engine, earlier: Os | None, upgraded: Collection[str], *, anew: bool
) -> Locked:
    """`earlier` is for this base, and keeps its versions. `anew` asks the archives again, however recent an answer."""
    for name in upgraded:
        if pinned := next((line for line in stack.base.apt if line.startswith(f"{name}=")), None):
            raise Refused("lock.pinned", f"`apt` has {pinned}, and no upgrade moves it", "Change that line.")
    engine_build.require_builder(engine)
    of_base, site = earlier.of_base if earlier else [], engine.site
    bootstrap_debs = cache(partial(_bootstrap_debs, stack, site, of_base, upgraded, anew))
    found = select.obtain(stack, base, engine, exactly=bool(of_base), debs=bootstrap_debs)
    of_base = bootstrap_debs() if found.record.kind == "bootstrap" else []
    read_in_base = partial(container.read_file, engine, found.image)
    kept = earlier.added if earlier and found.record == base and earlier.of_base == of_base else []
    try:
        debs.fetch(kept, site, read_in_base)
    except debs.Dropped as error:
        if any(deb.name not in upgraded for deb in error.debs):
            raise
    files = _question(Plan(stack, found.record, asks_apt=True), kept, upgraded)
    key = fingerprint(files, *found.image.layers, repr(site.settings.apt))

    def ask() -> _Answer:
        if not (kept or upgraded) and _has_all(stack.base.apt, read_in_base):
            return _Answer([])
        return _ask(files, stack, found, engine, kept)

    answer = _recent(key, anew, ask)
    debs.fetch(answer.debs, site, read_in_base)
    known = [name for name in upgraded if name in answer.installed]
    release = system.system_name(system.system_of(engine, found.image))
    return Locked(found.record, Os(stack.base.apt, today(), [*of_base, *answer.debs], release), known)


def keep_from_bundle(target: Target) -> None:
    if target.os:
        write_atomically(_from_bundle(target.os.apt, target.base, target.platform), msgspec.json.encode(target.os))


def from_bundle(stack: Stack, base: Base) -> Os | None:
    """For a site that reaches no archive: the debs of a bundle with this base and `apt`."""
    path = _from_bundle(stack.base.apt, base, stack.platform.name)
    return msgspec.json.decode(path.read_bytes(), type=Os) if path.exists() else None


def _from_bundle(wanted: list[str], base: Base, platform: str) -> Path:
    return home.folder("locks", "debs") / f"{short_hash(platform, base.digest or base.suite or '', *wanted)}.json"


def _has_all(wanted: list[str], read_in_base: debs.ReadInBase) -> bool:
    installed = system.debian_packages((read_in_base("/var/lib/dpkg/status") or b"").decode(errors="replace"))
    return set(wanted) <= {line for each in installed for line in (each.name, f"{each.name}={each.version}")}


def _bootstrap_debs(stack: Stack, site: Site, kept: list[Deb], upgraded: Collection[str], anew: bool) -> list[Deb]:
    """They move only together, and only once the archive has dropped one. Until then an upgrade lies over them."""
    try:
        debs.fetch(kept, site)
    except debs.Dropped as error:
        if all(deb.name not in upgraded for deb in error.debs):
            raise
        kept = []
    if kept or (suite := stack.base.bootstrap) is None:
        return kept
    key = short_hash(suite.suite, stack.platform.name, repr(site.settings.apt))
    return _recent(key, anew, lambda: _Answer(bootstrap.lock(suite, stack.platform, site))).debs


def _recent(key: str, anew: bool, ask: Callable[[], _Answer]) -> _Answer:
    path = home.folder("cache", "apt") / f"{key[:32]}.json"
    with home.mutex(f"apt-{key[:16]}", waiting_for="another kiln to ask apt"):
        if anew or not path.exists() or time.time() - path.stat().st_mtime > _ANSWER_LASTS:
            write_atomically(path, msgspec.json.encode(ask()))
        return msgspec.json.decode(path.read_bytes(), type=_Answer)


def _question(plan: Plan, kept: list[Deb], upgraded: Collection[str]) -> Files:
    files = context.os_files(f"ARG BASE\nFROM ${{BASE}} AS os\n{render.os_stage(render.dockerfile(plan))}")
    files["question/plan.sh"] = resources.DPKG / "plan.sh"
    files["question/wanted"] = "".join(f"{line}\n" for line in plan.stack.base.apt).encode()
    files["question/upgraded"] = "".join(f"{name}\n" for name in sorted(upgraded)).encode()
    for deb in kept:
        if (path := layout.path_of(deb.sha256, deb.file)).exists():
            files[f"question/{deb.name}.deb"] = path
        else:  # it is about to be replaced
            files[f"question/{deb.name}.control"] = f"Package: {deb.name}\nVersion: {deb.version}\n".encode()
    return files


def _ask(files: Files, stack: Stack, base: select.BaseImage, engine: Engine, kept: list[Deb]) -> _Answer:
    with tempfile.TemporaryDirectory(prefix="apt-", dir=home.folder("partial")) as scratch:
        context.write(files, Path(scratch, "context"))
        request = BuildRequest(
            Path(scratch, "context"),
            stack.platform,
            home.folder("logs") / f"apt-{stack.vendor.name}-{stack.slug}.log",
            target="os",
            arguments={"BASE": select.local_name(engine, base.image)},
            secrets=apt.secrets(engine.site),
            network=not engine.site.offline,
            use_cache=False,
        )
        said = _answer_in(engine_build.build(engine, request, "ask apt"), engine, Path(scratch))
    listed = (line.partition(" ") for line in said["archives"].splitlines())
    archives = {_at_site(engine, url): _name_of(url, suite, base.record) for url, _, suite in listed}
    added = _added(said["added"], said["uris"], archives)
    installed = [line.partition("=")[0] for line in said["installed"].split()]
    gone = {*said["removed"].split(), *(deb.name for deb, _ in added)}
    every = [deb for deb in kept if deb.name not in gone] + _layered(added, kept, installed)
    return _Answer(sorted(every, key=lambda deb: deb.name), installed)


def _answer_in(image: Image, engine: Engine, folder: Path) -> dict[str, str]:
    try:
        container.copy_out(engine, image, "/plan", folder)
    finally:
        engine.remove_image(image.id)
    return {path.name: path.read_text(errors="replace") for path in (folder / "plan").iterdir()}


def _at_site(engine: Engine, archive: str) -> str:
    url = archive if archive.startswith("file:") else apt.at_site(engine.site, archive)
    return split_credentials(url)[0].rstrip("/")


def _name_of(url: str, suite: str, base: Base) -> str:
    """As the base names it. A bootstrapped base names a site's mirrors, which no lock should."""
    own = bootstrap.archives(base.suite) if base.kind == "bootstrap" and base.suite else {}
    return own.get(suite) or split_credentials(url)[0].rstrip("/")


def _added(entries: str, uris: str, archives: dict[str, str]) -> list[tuple[Deb, Packages]]:
    by_hash = {entry["SHA256"]: entry for entry in Packages.iter_paragraphs(entries.splitlines(), use_apt_pkg=False)}
    added = []
    for quoted, sha256 in re.findall(r"(?m)^'(.*)' \S+ \d+ SHA256:(\w+)", uris):
        url, entry = split_credentials(quoted)[0], by_hash.pop(sha256)
        with suppress(ValueError):
            prefix = max((each for each in archives if url.startswith(f"{each}/")), key=len)
            path = unquote(url.removeprefix(f"{prefix}/")).removeprefix("./")
            source = entry.get("Source", entry["Package"])
            added.append((Deb(entry["Package"], entry["Version"], source, archives[prefix], path, sha256), entry))
    if lost := {line.removeprefix("Package: ") for line in entries.splitlines() if line.startswith("Package: ")} - {
        deb.name for deb, _ in added
    }:
        message = f"apt gives no plain address and SHA256 for {', '.join(sorted(lost))}"
        raise Refused("apt.address", message, "List their archive in the base by an http, https or file address.")
    return added


def _layered(added: list[tuple[Deb, Packages]], kept: list[Deb], installed: list[str]) -> list[Deb]:
    earlier, sizes = {deb.name: deb.layer for deb in kept}, dict[str, int]()
    for deb, entry in added:
        sizes[deb.source_name] = sizes.get(deb.source_name, 0) + int(entry["Size"])

    def layer_of(deb: Deb, entry: Packages) -> str:
        # dpkg can unpack these with none of their dependencies in place.
        is_free = "Pre-Depends" not in entry and (deb.name not in installed or deb.name in earlier)
        is_large = earlier[deb.name] == "bulk" if deb.name in earlier else sizes[deb.source_name] >= _BULK
        return "bulk" if is_free and is_large else "os"

    return [msgspec.structs.replace(deb, layer=layer_of(deb, entry)) for deb, entry in added]
