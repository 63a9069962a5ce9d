"""Which package of a base's apt archive has a shared library, by the archive's own Contents index."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.site import apt
from kiln.site.config import Site
from kiln.store import download
from kiln.store.download import Source
from kiln.util import home, progress
from kiln.util.errors import Unavailable
from kiln.util.files import write_atomically

# Where each distribution keeps the index, below dists/<release>.
_CONTENTS = {"debian": "main/Contents-{}.gz", "ubuntu": "Contents-{}.gz"}
_SOURCES = ("/etc/apt/sources.list", "/etc/apt/sources.list.d/{}.sources")
# The folders that the loader searches, and those from which BLAS and LAPACK are linked into them.
_LIBRARY = re.compile(
    rb"(?:usr/)?lib/(?:\w+-linux-gnu/(?:[\w-]*(?:blas|lapack)[\w-]*/)?)?(lib[\w.+-]+\.so[.\d]*)\s+([\w.+,/-]+)$"
)


class Index:
    """Fetched once for each release and architecture: a release's libraries do not move between packages."""

    def __init__(self, engine: Engine, image: Image, *, is_ours: bool) -> None:
        system, release = _release_of(engine, image)
        self.title, arch = f"{system.title()} {release}", image.platform.arch
        path = home.folder("cache", "libraries") / f"{system}-{release}-{arch}.json"
        with home.mutex(f"libraries-{path.stem}"):
            if not path.exists():
                name = "ubuntu-ports" if system == "ubuntu" and arch != "amd64" else system
                # A stranger's image does not get to say what this host fetches.
                url = apt.archive(engine.site, name) or (_own_archive(engine, image, system, name) if is_ours else None)
                if url is None:
                    fix = f'Name one in {engine.site.file_name}: [apt] {name} = "https://your-mirror/{name}".'
                    raise Unavailable("apt.contents", f"no archive of {self.title} is known", fix)
                contents = f"{url.rstrip('/')}/dists/{release}/{_CONTENTS[system].format(arch)}"
                write_atomically(path, json.dumps(_fetch(contents, engine.site)).encode())
        self._packages: dict[str, str] = json.loads(path.read_bytes())

    def package_with(self, pattern: str) -> str | None:
        """`pattern` is a library's name, or `libname.so.*` for any of its versions."""
        return _plainest(package for name, package in self._packages.items() if fnmatchcase(name, pattern))


def _release_of(engine: Engine, image: Image) -> tuple[str, str]:
    text = _read(engine, image, "/usr/lib/os-release")
    fields = dict(re.findall(r"""^(ID|VERSION_CODENAME)=["']?([a-z]+)["']?$""", text, re.MULTILINE))
    if fields.get("ID") not in _CONTENTS or "VERSION_CODENAME" not in fields:
        raise Unavailable("apt.contents", "the image is not a release of Debian or Ubuntu", "")
    return fields["ID"], fields["VERSION_CODENAME"]


def _own_archive(engine: Engine, image: Image, system: str, name: str) -> str | None:
    """The one that the image's apt uses, at the site's mirror of that address if there is one."""
    text = "\n".join(_read(engine, image, path.format(system)) for path in _SOURCES)
    found = apt.listed_in(text, name)
    return found and apt.at_site(engine.site, found)


def _read(engine: Engine, image: Image, path: str) -> str:
    return (container.read_file(engine, image, path) or b"").decode(errors="replace")


def _fetch(url: str, site: Site) -> dict[str, str]:
    with progress.step("look up the missing libraries in the apt archive"):
        path = download.fetch(Source(url.rpartition("/")[2], url), site)
        try:
            return _libraries_in(path)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Unavailable("apt.contents", f"{url} is not a Contents index", "Use another mirror.") from error
        finally:
            path.unlink()


def _libraries_in(contents: Path) -> dict[str, str]:
    """A line is a path, then its packages as section/name,section/name."""
    owners: dict[str, list[str]] = {}
    with gzip.open(contents) as lines:
        for found in filter(None, map(_LIBRARY.match, lines)):
            names = (entry.rpartition("/")[2] for entry in found[2].decode().split(","))
            owners.setdefault(found[1].decode(), []).extend(names)
    return {library: _plainest(names) or "" for library, names in owners.items()}


def _plainest(packages: Iterable[str]) -> str | None:
    """Of libjack0 and libjack-jackd2-0, the first."""
    return min(packages, key=lambda name: (len(name), name), default=None)
