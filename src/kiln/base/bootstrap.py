"""A Debian base made from its archive, for where no registry answers. It needs neither root nor apt."""

import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from kiln.base import debian
from kiln.engine import build
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.names import CACHE_REPOSITORY
from kiln.site import apt
from kiln.site.urls import split_credentials
from kiln.stack.bootstrap import Bootstrap
from kiln.util import home, progress, resources
from kiln.util.errors import Unavailable
from kiln.util.parallel import in_parallel
from kiln.util.platforms import Platform


def tag_of(bootstrap: Bootstrap, platform: Platform) -> str:
    return f"{CACHE_REPOSITORY}/debian:{bootstrap.suite}-{platform.arch}"


def make(bootstrap: Bootstrap, platform: Platform, engine: Engine) -> Image:
    tag = tag_of(bootstrap, platform)
    with home.mutex(f"bootstrap-{platform.arch}", waiting_for="another build to bootstrap Debian"):
        if image := engine.image(tag):
            return image
        with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
            with progress.step(f"fetch Debian {bootstrap.suite} from its archive"):
                _write_context(Path(scratch), bootstrap, platform, engine)
            log = home.folder("logs") / f"bootstrap-{platform.arch}.log"
            return build.build(engine, BuildRequest(Path(scratch), platform, log, tag=tag), "bootstrap Debian")


def _write_context(folder: Path, bootstrap: Bootstrap, platform: Platform, engine: Engine) -> None:
    site = engine.site
    url = apt.archive(site, "debian")
    if url is None:
        raise Unavailable(
            "bootstrap.archive",
            "no Debian archive is known: this host's apt sources name none",
            f'Name one in {site.file_name}: [apt] debian = "https://your-mirror/debian". '
            "Where a registry answers, `kiln lock --upgrade` locks Debian's image instead.",
        )
    archive = debian.Archive(url, bootstrap, platform, site)
    debs = in_parallel(archive.fetch, archive.minimal_system())

    shutil.copytree(resources.TEMPLATES / "bootstrap", folder, dirs_exist_ok=True)
    (folder / "packages").mkdir()
    with tarfile.open(folder / "rootfs.tar", "w") as rootfs:
        for name in ("bin", "sbin", "lib", *(["lib64"] if platform.arch == "amd64" else [])):
            rootfs.addfile(_entry(f"usr/{name}", tarfile.DIRTYPE))
            rootfs.addfile(_entry(name, tarfile.SYMTYPE, f"usr/{name}"))
        for deb in debs:
            shutil.copyfile(deb, folder / "packages" / deb.name)
            with debian.contents(deb) as package:
                for member in package:
                    content = package.extractfile(member) if member.isfile() else None
                    member.name = _merged(member.name)
                    member.linkname = _merged(member.linkname) if member.islnk() else member.linkname
                    if member.name:
                        rootfs.addfile(member, content)

    suites = {url: bootstrap.suite, apt.archive(site, "debian-security"): f"{bootstrap.suite}-security"}
    lines = [f"deb {split_credentials(each)[0]} {suite} main\n" for each, suite in suites.items() if each]
    (folder / "packages" / "sources.list").write_text("".join(lines))


def _merged(name: str) -> str:
    """Where a package's path lies once /bin, /sbin and /lib are links into /usr."""
    return re.sub(r"^(bin|sbin|lib|lib64)(?=/|$)", r"usr/\1", name.removeprefix(".").lstrip("/"))


def _entry(name: str, kind: bytes, target: str = "") -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname, entry.mode = kind, target, 0o755
    return entry
