"""Reading a Debian archive without apt: its signed index, a set of packages, and their files."""

import lzma
import re
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from debian.arfile import ArError
from debian.deb822 import Packages, Release
from debian.debfile import DebFile

from kiln.formats.lockfile import Deb
from kiln.site import tools
from kiln.site.config import Site
from kiln.stack.bootstrap import Bootstrap
from kiln.store import download
from kiln.store.download import Source
from kiln.util import processes
from kiln.util.errors import Refused, Unavailable
from kiln.util.platforms import Platform

KEYRING_PACKAGE = "debian-archive-keyring"
# usr-is-merged and mawk settle two alternatives the way Debian's own image does.
_BEYOND_ESSENTIAL = ("usr-is-merged", "mawk", "apt", "tzdata")


class Archive:
    """One release of an archive. Making one verifies the signature over its package index."""

    def __init__(self, url: str, bootstrap: Bootstrap, platform: Platform, site: Site) -> None:
        self.url, self.site = url.rstrip("/"), site
        dists = f"{self.url}/dists/{bootstrap.suite}"
        release = download.fetch(Source("InRelease", f"{dists}/InRelease"), site)
        index_name = f"main/binary-{platform.arch}/Packages.xz"
        claimed = _hash_in(release.read_text(errors="replace"), index_name, dists)
        self.packages = _read_index(download.fetch(Source("Packages.xz", f"{dists}/{index_name}", claimed), site))
        # The keys come from the archive that they vouch for, so trust rests on the stack's fingerprints.
        signed = self._signed_text(release, bootstrap.signers)
        if _hash_in(signed, index_name, dists) != claimed or Release(signed).get("Codename") != bootstrap.suite:
            raise _untrusted(dists, f"its signed part does not describe this index of {bootstrap.suite}")

    def minimal_system(self) -> list[str]:
        """The essential packages and apt, with all that they depend on."""
        essential = [name for name, entry in self.packages.items() if b"\nEssential: yes" in entry]
        frontier = [[name] for name in (*essential, *_BEYOND_ESSENTIAL)]  # each need, as its alternatives
        chosen: dict[str, None] = {}
        provided: set[str] = set()
        while frontier:
            options = frontier.pop(0)
            if provided.isdisjoint(options):
                name = next(option for option in options if option in self.packages)
                relations: Any = Packages(self.packages[name]).relations
                chosen[name] = None
                provided |= {name, *(each["name"] for (each,) in relations["provides"])}
                frontier += [
                    [each["name"] for each in need] for need in relations["pre-depends"] + relations["depends"]
                ]
        return sorted(chosen)

    def deb(self, name: str) -> Deb:
        fields = Packages(self.packages[name])
        source = fields.get("Source", name)
        return Deb(name, fields["Version"], source, "debian", fields["Filename"], fields["SHA256"], "base")

    def fetch(self, name: str) -> Path:
        deb = self.deb(name)
        return download.fetch(Source(deb.file, f"{self.url}/{deb.path}", deb.sha256), self.site)

    def _signed_text(self, release: Path, signers: list[str]) -> str:
        with tempfile.TemporaryDirectory() as scratch, contents(self.fetch(KEYRING_PACKAGE)) as package:
            keyring, text = Path(scratch, "keyring.gpg"), Path(scratch, "release")
            for member in package:
                if member.isfile() and re.search(rf"/{KEYRING_PACKAGE}\.(gpg|pgp)$", member.name):
                    keyring.write_bytes(package.extractfile(member).read())  # type: ignore[union-attr]
            gpgv = [str(tools.program("gpgv", self.site)), "--homedir", scratch, "--status-fd=1"]
            status = processes.run([*gpgv, f"--keyring={keyring}", f"--output={text}", str(release)]).stdout
            valid = {line.split()[-1] for line in status.splitlines() if line.startswith("[GNUPG:] VALIDSIG ")}
            if valid.isdisjoint(signers):
                raise _untrusted(self.url, "none of Debian's release keys has signed it")
            return text.read_text()


def contents(deb: Path) -> tarfile.TarFile:
    try:
        return DebFile(deb).data.tgz()
    except ArError as error:
        raise Refused("bootstrap.package", f"{deb.name} is not a Debian package", "Use another mirror.") from error


def _read_index(path: Path) -> dict[str, bytes]:
    """Each package's entry, unparsed: a base needs a hundred of the sixty thousand."""
    packages: dict[str, bytes] = {}
    rest = b""
    with lzma.open(path) as index:
        while block := index.read(1 << 20):
            *entries, rest = (rest + block).split(b"\n\n")
            packages |= {entry[len("Package: ") : entry.index(b"\n")].decode(): entry for entry in entries}
    return packages


def _hash_in(release: str, name: str, where: str) -> str:
    for entry in Release(release).get("SHA256", []):
        if entry["name"] == name:
            return str(entry["sha256"])
    raise Unavailable("bootstrap.archive", f"{where} does not list {name}", "Name another mirror as [apt] debian.")


def _untrusted(where: str, why: str) -> Refused:
    return Refused("bootstrap.signature", f"the archive at {where} is not trusted: {why}", "Use another mirror.")
