"""A Debian base made from its archive, for where no registry answers. It needs neither root nor apt."""

import re
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kiln.base import debian
from kiln.engine import build, mounts
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Deb
from kiln.formats.names import CACHE_REPOSITORY
from kiln.site import apt
from kiln.site.config import Site
from kiln.site.urls import split_credentials
from kiln.stack.bootstrap import Bootstrap
from kiln.store import debs, layout
from kiln.util import home, progress, resources
from kiln.util.digests import fingerprint
from kiln.util.files import write_atomically
from kiln.util.platforms import Platform


def archives(suite: str) -> dict[str, str]:
    """The name of each suite's archive, as [apt] in kiln.toml has it."""
    return {suite: "debian", f"{suite}-security": "debian-security"}


def lock(bootstrap: Bootstrap, platform: Platform, site: Site) -> list[Deb]:
    with progress.step(f"read Debian {bootstrap.suite}'s archive"):
        archive = debian.Archive(apt.at_site(site, "debian"), bootstrap, platform, site)
        return [archive.deb(name) for name in archive.minimal_system()]


def make(suite: str, platform: Platform, engine: Engine, packages: Sequence[Deb]) -> Image:
    key = fingerprint({**_scripts()}, *(deb.sha256 for deb in packages))[:16]
    tag = f"{CACHE_REPOSITORY}/debian:{suite}-{platform.arch}-{key}"
    with home.mutex(f"bootstrap-{platform.arch}", waiting_for="another build to bootstrap Debian"):
        return engine.image(tag) or _build(packages, _sources(suite, engine.site), platform, engine, tag)


def _build(packages: Sequence[Deb], sources: str, platform: Platform, engine: Engine, tag: str) -> Image:
    debs.fetch(packages, engine.site)
    with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
        _write_context(Path(scratch), packages, sources, platform)
        log = home.folder("logs") / f"bootstrap-{platform.arch}.log"
        return build.build(engine, BuildRequest(Path(scratch), platform, log, tag=tag), "bootstrap Debian")


def _sources(release: str, site: Site) -> str:
    known = {suite: apt.at_site(site, name) for suite, name in archives(release).items()}
    return "".join(f"deb {split_credentials(url)[0]} {suite} main\n" for suite, url in known.items())


def _scripts() -> dict[str, bytes]:
    own = resources.TEMPLATES / "bootstrap"
    return {
        "Dockerfile": (own / "Dockerfile").read_bytes(),
        "packages/configure.sh": (own / "configure.sh").read_bytes(),
        "packages/settle.sh": (resources.DPKG / "settle.sh").read_bytes(),
    }


def _write_context(folder: Path, packages: Sequence[Deb], sources: str, platform: Platform) -> None:
    paths = {deb.name: layout.path_of(deb.sha256, deb.file) for deb in packages}
    (folder / "packages").mkdir()
    (folder / "packages" / "sources.list").write_text(sources)
    for name, script in _scripts().items():
        write_atomically(folder / name, script)
    with tarfile.open(folder / "rootfs.tar", "w") as rootfs:
        for name in ("bin", "sbin", "lib", *(["lib64"] if platform.arch == "amd64" else [])):
            rootfs.addfile(_entry(f"usr/{name}", tarfile.DIRTYPE))
            rootfs.addfile(_entry(name, tarfile.SYMTYPE, f"usr/{name}"))
        for name, deb in paths.items():
            shutil.copyfile(deb, folder / "packages" / f"{name}.deb")
            with debian.contents(deb) as package:
                for member in package:
                    content = package.extractfile(member) if member.isfile() else None
                    member.name = _merged(member.name)
                    member.linkname = _merged(member.linkname) if member.islnk() else member.linkname
                    if member.name:
                        rootfs.addfile(member, content)
        mounts.add_to(rootfs)


def _merged(name: str) -> str:
    """Where a package's path lies once /bin, /sbin and /lib are links into /usr."""
    return re.sub(r"^(bin|sbin|lib|lib64)(?=/|$)", r"usr/\1", name.removeprefix(".").lstrip("/"))


def _entry(name: str, kind: bytes, target: str = "") -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname, entry.mode = kind, target, 0o755
    return entry
