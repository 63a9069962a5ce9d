"""Reading a Debian archive without apt: its signed index, a set of packages, and their files."""

from __future__ import annotations

import io
import lzma
import re
import tarfile
import tempfile
from pathlib import Path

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
_FIELDS = re.compile(r"^(Depends|Pre-Depends|Provides|Filename|SHA256): (.*)", re.M)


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
        if _hash_in(signed, index_name, dists) != claimed or f"\nCodename: {bootstrap.suite}\n" not in signed:
            raise _untrusted(dists, f"its signed part does not describe this index of {bootstrap.suite}")

    def minimal_system(self) -> list[str]:
        """The essential packages and apt, with all that they depend on."""
        frontier = [
            *(name for name, entry in self.packages.items() if b"\nEssential: yes" in entry),
            *_BEYOND_ESSENTIAL,
        ]
        chosen: dict[str, None] = {}
        provided: set[str] = set()
        while frontier:
            options = [re.split(r"[ :(]", option.strip())[0] for option in frontier.pop(0).split("|")]
            if provided.isdisjoint(options):
                name = next(option for option in options if option in self.packages)
                fields = self._fields(name)
                chosen[name] = None
                provided |= {name, *re.findall(r"(?:^|, )([^\s,]+)", fields.get("Provides", ""))}
                needs = f"{fields.get('Pre-Depends', '')},{fields.get('Depends', '')}"
                frontier += [need for need in needs.split(",") if need.strip()]
        return sorted(chosen)

    def fetch(self, name: str) -> Path:
        fields = self._fields(name)
        return download.fetch(Source(f"{name}.deb", f"{self.url}/{fields['Filename']}", fields["SHA256"]), self.site)

    def _fields(self, name: str) -> dict[str, str]:
        return dict(_FIELDS.findall(self.packages[name].decode()))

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
    """The files of a package: the data.tar member of its `ar` archive."""
    with deb.open("rb") as file:
        file.seek(len("!<arch>\n"))
        while header := file.read(60):
            size = int(header[48:58])
            data = file.read(size + size % 2)[:size]
            if header.startswith(b"data.tar"):
                return tarfile.open(fileobj=io.BytesIO(data))
    raise Refused("bootstrap.package", f"{deb.name} is not a Debian package", "Use another mirror.")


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
    if found := re.search(rf"^ ([0-9a-f]{{64}}) +\d+ {re.escape(name)}$", release, re.M):
        return found[1]
    raise Unavailable("bootstrap.archive", f"{where} does not list {name}", "Name another mirror as [apt] debian.")


def _untrusted(where: str, why: str) -> Refused:
    return Refused("bootstrap.signature", f"the archive at {where} is not trusted: {why}", "Use another mirror.")
