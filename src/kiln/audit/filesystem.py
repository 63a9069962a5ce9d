"""The packages of any image, read from its files in one pass. Nothing of the image runs but, on such a system, rpm."""

import re
import tarfile
from collections.abc import Iterator
from email.parser import HeaderParser

from kiln.audit.inventory import Inventory
from kiln.base.system import Installed, debian_packages, os_packages, os_release, system_name
from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.formats.lockfile import Target
from kiln.util import progress
from kiln.util.files import MIB

_KINDS = re.compile(
    r"(?P<system>(etc|usr/lib)/os-release)"
    r"|(?P<dpkg>var/lib/dpkg/status(\.d/[^/]+(?<!\.md5sums))?)"  # a distroless image has a file for each deb
    r"|(?P<apk>(usr/)?lib/apk/db/installed)"
    r"|(?P<conda>.*/conda-meta/[^/]+-[^/]+-[^/]+\.json)"
    # What Debian installs there has Debian's fixes under upstream's version, and is scanned as a deb.
    r"|(?P<wheel>(?!usr/lib/python3/dist-packages/).*\.(dist-info/METADATA|egg-info(/PKG-INFO)?))"
)


def inventory_of(engine: Engine, image: Image, target: Target | None) -> Inventory:
    files: dict[str | None, dict[str, str]] = {kind: {} for kind in _KINDS.groupindex}
    with progress.step("read the image's packages"):
        for kind, path, text in _files(engine, image):
            files[kind][path] = text
    inventory = Inventory()
    headers = map(HeaderParser().parsestr, files["wheel"].values())
    inventory.add_wheels([(each["Name"], each["Version"] or "") for each in headers if each["Name"]], target)
    conda = (path.rpartition("/")[2].rsplit("-", 2) for path in files["conda"])
    added = [(each.name, each.version) for each in (target.python if target else ())]
    inventory.add_conda(sorted({*added, *((name, version) for name, version, _ in conda)}))

    system = system_name(os_release(next(iter(files["system"].values()), "")))
    if debs := [deb for status in files["dpkg"].values() for deb in debian_packages(status)]:
        inventory.add_debs(debs, system)
    elif files["apk"]:
        listed = re.findall(r"(?m)^P:(.*)\nV:(.*)", "".join(files["apk"].values()))
        inventory.add_foreign_os([Installed("apk", *each) for each in listed], system)
    else:
        inventory.add_foreign_os(os_packages(engine, image), system)
    return inventory


def _files(engine: Engine, image: Image) -> Iterator[tuple[str | None, str, str]]:
    with (
        container.created(engine, container.Container(image.id, ["true"])) as name,
        engine.api.get(f"{engine.api.base_url}/containers/{name}/export", stream=True) as response,
    ):
        response.raise_for_status()
        with tarfile.open(fileobj=response.raw, mode="r|", bufsize=MIB // 16) as archive:
            for member in archive:
                # A hard link has no content here, but the file that it repeats has come before.
                match = _KINDS.fullmatch(member.name.removeprefix("./")) if member.isfile() else None
                if match and (content := archive.extractfile(member)):
                    text = b"" if match.lastgroup == "conda" else content.read(64 * MIB)
                    yield match.lastgroup, member.name, text.decode(errors="replace")
