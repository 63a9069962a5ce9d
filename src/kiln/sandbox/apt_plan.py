"""Asking apt, in the base, which debs a stack's `apt` needs. It verifies the archives as it does."""

import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec
from debian.deb822 import Packages

from kiln.base import bootstrap, select
from kiln.dockerfile import context, environment, render
from kiln.engine import build as engine_build
from kiln.engine import container
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Base, Deb, Target
from kiln.site import apt
from kiln.site.urls import split_credentials
from kiln.stack.model import Stack
from kiln.store import layout
from kiln.util import home, resources
from kiln.util.errors import Refused, Unavailable
from kiln.util.files import MIB, Files

# A source as large as a compiler gets a layer under the rest, which a fix to the rest leaves alone.
_BULK = 16 * MIB


class AptPlan(msgspec.Struct):
    debs: list[Deb]
    installed: list[str] = []  # before them


def request(stack: Stack, target: Target, wanted: list[str], kept: list[Deb], upgraded: Collection[str]) -> Files:
    """The build context that asks. apt takes the debs in `kept` for installed."""
    files: Files = {
        "Dockerfile": render.dockerfile("apt-plan", environment.of(stack, target)).encode(),
        "request/plan.sh": resources.DPKG / "plan.sh",
        "request/wanted": "".join(f"{line}\n" for line in wanted).encode(),
        "request/upgraded": "".join(f"{name}\n" for name in sorted(upgraded)).encode(),
    }
    for deb in kept:
        if (path := layout.path_of(deb.sha256, deb.file)).exists():
            files[f"request/{deb.name}.deb"] = path
        else:  # it is about to be replaced
            files[f"request/{deb.name}.control"] = f"Package: {deb.name}\nVersion: {deb.version}\n".encode()
    return files


def run(files: Files, stack: Stack, base: Base, image: Image, engine: Engine, kept: list[Deb]) -> AptPlan:
    with tempfile.TemporaryDirectory(prefix="apt-", dir=home.folder("partial")) as scratch:
        context.write(files, Path(scratch, "context"))
        build = BuildRequest(
            Path(scratch, "context"),
            stack.platform,
            home.folder("logs") / f"apt-{stack.vendor.name}-{stack.slug}.log",
            arguments={"BASE": select.local_name(engine, image)},
            secrets=apt.secrets(engine.site),
            network=not engine.site.offline,
            use_cache=False,
        )
        said = _output_of(_built(engine, build), engine, Path(scratch))
    listed = (line.partition(" ") for line in said["archives"].splitlines())
    archives = {_at_site(engine, url): _name_of(url, suite, base) for url, _, suite in listed}
    added = _added(said["added"], said["uris"], archives)
    installed = [line.partition("=")[0] for line in said["installed"].split()]
    gone = {*said["removed"].split(), *(deb.name for deb, _ in added)}
    every = [deb for deb in kept if deb.name not in gone] + _layered(added, kept, installed)
    return AptPlan(sorted(every, key=lambda deb: deb.name), installed)


def _built(engine: Engine, build: BuildRequest) -> Image:
    """Offline, apt can still read an archive that lies in the base."""
    try:
        return engine_build.build(engine, build, "ask apt")
    except Unavailable as error:
        if engine.site.offline and error.rule == "apt.unreachable":
            message = "the debs must be locked from apt's archives, and --offline was given"
            raise Unavailable("offline", message, "Run `kiln lock` once without it.") from error
        raise


def _output_of(image: Image, engine: Engine, folder: Path) -> dict[str, str]:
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
    listed = Packages.iter_paragraphs(entries.splitlines(), use_apt_pkg=False)
    by_hash = {entry["SHA256"]: entry for entry in listed if "SHA256" in entry}
    added = []
    for quoted, sha256 in re.findall(r"(?m)^'(.*)' \S+ \d+ SHA256:(\w+)", uris):
        url, entry = split_credentials(quoted)[0], by_hash.pop(sha256)
        with suppress(ValueError):
            prefix = max((each for each in archives if url.startswith(f"{each}/")), key=len)
            path = unquote(url.removeprefix(f"{prefix}/")).removeprefix("./")
            source = entry.get("Source", entry["Package"])
            added.append((Deb(entry["Package"], entry["Version"], source, archives[prefix], path, sha256), entry))
    if lost := {*re.findall(r"(?m)^Package: (.*)", entries)} - {deb.name for deb, _ in added}:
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
