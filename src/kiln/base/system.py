"""An image's distribution and OS packages, read from its files."""

import shlex
from typing import NamedTuple

from debian.deb822 import Deb822

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.util import progress

_RPM_QUERY = r"%{NAME} %{VERSION}-%{RELEASE} %{ARCH}\n"


class Installed(NamedTuple):
    kind: str  # as a package URL spells it; or "local", for a project of the stack's
    name: str
    version: str
    arch: str = ""
    source: str = ""  # of a deb, as dpkg has it


def os_packages(engine: Engine, image: Image) -> list[Installed]:
    if status := container.read_file(engine, image, "/var/lib/dpkg/status"):
        return debian_packages(status.decode(errors="replace"))
    try:
        outcome = container.capture(engine, container.Container(image.id, ["rpm", "-qa", "--qf", _RPM_QUERY]))
    except container.CannotStart:
        outcome = None
    if outcome is None or outcome.status:
        progress.warn("sbom.os-packages", "the image has neither dpkg's database nor rpm, so no OS package is listed")
        return []
    rows = (line.split() for line in outcome.stdout.decode(errors="replace").splitlines())
    return sorted({Installed("rpm", *row) for row in rows if len(row) == 3})


def debian_packages(status: str) -> list[Installed]:
    """A distroless image's entries have no Status."""
    stanzas = Deb822.iter_paragraphs(status, use_apt_pkg=False)
    return sorted(
        Installed("deb", fields["Package"], fields["Version"], fields.get("Architecture", ""), fields.get("Source", ""))
        for fields in stanzas
        if "Version" in fields and not fields.get("Status", "").endswith((" config-files", " not-installed"))
    )


def system_of(engine: Engine, image: Image) -> dict[str, str]:
    # Whichever of the two is a link reads as absent.
    files = (container.read_file(engine, image, f"{folder}/os-release") for folder in ("/usr/lib", "/etc"))
    return os_release(next(filter(None, files), b"").decode(errors="replace"))


def system_name(release: dict[str, str]) -> str:
    return f"{release.get('ID', 'unnamed')} {release.get('VERSION_ID', '')}".strip()


def os_release(text: str) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in shlex.split(text, comments=True))
