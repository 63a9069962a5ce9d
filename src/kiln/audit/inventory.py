"""What there is to audit: packages as advisories name them, and what no advisory can speak for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from msgspec import Struct
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kiln.base.system import Installed
from kiln.formats.lockfile import Target
from kiln.stack.schema import PUBLIC
from kiln.util.errors import Finding

PYPI = "PyPI"
_DISTRIBUTIONS = {"debian": "Debian", "ubuntu": "Ubuntu"}


@dataclass(frozen=True)
class Package:
    ecosystem: str  # OSV's, with the release: PyPI, or Debian:12
    name: str  # for debs, that of their source
    version: str  # upstream's, or the source's
    installed: tuple[tuple[str, str], ...]  # the names and versions that it goes by in the image
    is_private: bool = False  # not PyPI's own build, so that OSV may never have heard of it

    @property
    def is_vendor_build(self) -> bool:
        """PyPI takes no version with a local label, such as +musa5.2.0."""
        return self.ecosystem == PYPI and "+" in self.installed[0][1]

    def __str__(self) -> str:
        (name, version), *others = self.installed
        if self.ecosystem == PYPI:
            return f"{name} {version}" + (f" (as {self.version})" if self.version != version else "")
        names = ", ".join(name for name, _ in self.installed)
        return f"{self.name} {self.version}" + (f" ({names})" if others or name != self.name else "")


class NotScanned(Struct, frozen=True):
    name: str
    version: str
    reason: str


@dataclass
class Inventory:
    installed: list[Installed] = field(default_factory=list)  # all of them, as an SBOM lists them
    system: str = ""  # as in "debian 12"
    packages: list[Package] = field(default_factory=list)
    not_scanned: list[NotScanned] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # of whole parts that are left out

    @property
    def ecosystems(self) -> list[str]:
        return sorted({package.ecosystem for package in self.packages})

    def add_wheels(self, wheels: Iterable[tuple[str, str]], target: Target | None) -> None:
        own = {"kiln-compat", *(project.name for project in (target.projects if target else ()))}
        elsewhere = {each.name for each in (target.packages if target else ()) if each.index != PUBLIC}
        for name, version in sorted({(canonicalize_name(name), version) for name, version in wheels}):
            self.installed.append(Installed("local" if name in own else "pypi", name, version))
            if name in own:
                self.not_scanned.append(NotScanned(name, version, "built from local sources"))
            elif upstream := upstream_of(version):
                is_private = name in elsewhere or "+" in version
                self.packages.append(Package(PYPI, name, upstream, ((name, version),), is_private))
            else:
                self.not_scanned.append(NotScanned(name, version, "its version cannot be compared with others"))

    def add_debs(self, debs: list[Installed], system: str) -> None:
        distribution, _, release = system.partition(" ")
        if distribution not in _DISTRIBUTIONS or not release:
            self.add_foreign_os(debs, system)
            return
        sources: dict[tuple[str, str], Package] = {}
        self.installed, self.system = [*self.installed, *debs], system
        for name, version, source in sorted({(deb.name, deb.version, deb.source or deb.name) for deb in debs}):
            source_name, _, own_version = source.partition(" ")
            key = source_name, own_version.strip("() ") or version
            if source_name == "linux":
                self.not_scanned.append(NotScanned(name, version, "a container runs on its host's kernel"))
                continue
            package = sources.get(key) or Package(f"{_DISTRIBUTIONS[distribution]}:{release}", *key, ())
            sources[key] = replace(package, installed=(*package.installed, (name, version)))
        self.packages += sources.values()

    def add_foreign_os(self, packages: list[Installed], system: str) -> None:
        self.installed, self.system = [*self.installed, *packages], system
        self.not_scanned += [NotScanned(each.name, each.version, f"a package of {system}") for each in packages]
        message = f"the OS was not scanned: it is {system}, and kiln reads the debs of Debian's and Ubuntu's releases"
        self.findings.append(Finding("error", "audit.os-unknown", message, "Use that distribution's scanner for it."))

    def add_conda(self, packages: Iterable[tuple[str, str]]) -> None:
        for name, version in packages:
            self.installed.append(Installed("conda", name, version))
            self.not_scanned.append(NotScanned(name, version, "OSV has no advisories for conda"))


def upstream_of(version: str) -> str | None:
    """A vendor counts its own rebuilds as post-releases: 2.11.0.post2+musa5.2.0 is upstream's 2.11.0."""
    try:
        parsed = Version(version)
    except InvalidVersion:
        return None
    return parsed.base_version if parsed.local and not parsed.is_prerelease else parsed.public


def of_lock(target: Target) -> Inventory:
    inventory = Inventory()
    inventory.add_wheels([*target.versions.items(), *((each.name, each.version) for each in target.projects)], target)
    inventory.add_conda((each.name, each.version) for each in target.python)
    if target.os is None or target.os.stage:
        message, fix = "the OS was not scanned, because the lock holds no debs", "`kiln lock` adds them."
        inventory.findings.append(Finding("error", "audit.os-unlocked", message, fix))
        return inventory
    if debs := [Installed("deb", name, version, "", source) for name, (version, source) in target.os.packages.items()]:
        inventory.add_debs(debs, target.os.system)
    if not (target.os.of_base or target.os.in_base):
        message = "the base's own packages were not scanned: the lock has only its digest"
        fix = "Audit the stack's image. For a base with debs, `kiln lock --upgrade` lists them in the lock."
        inventory.findings.append(Finding("error", "audit.os-unlocked", message, fix))
    return inventory
