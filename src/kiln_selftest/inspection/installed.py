"""The installed distributions, and the files that they record."""

import base64
import csv
import hashlib
import importlib.metadata
import os
from dataclasses import dataclass
from functools import cache, cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kiln_selftest.manifest import Manifest


@dataclass(frozen=True)
class RecordedFile:
    path: str  # absolute
    name: str  # as RECORD has it
    digest: str  # "sha256=...", or empty


@dataclass(frozen=True, eq=False)
class Package:
    name: str
    version: str
    site: str
    distribution: importlib.metadata.Distribution

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @cached_property
    def requires(self) -> list[Requirement]:
        return requirements(self.distribution.requires or [])

    @cached_property
    def files(self) -> list[RecordedFile]:
        return _recorded_files(self.distribution.read_text("RECORD") or "", self.site)

    def needs(self, extra: str = "") -> list[Requirement]:
        """The requirements that hold here, with this extra."""
        return [each for each in self.requires if applies(each, extra)]

    def absent_extras(self) -> dict[str, list[str]]:
        """What each extra would add to the image."""
        extras = self.distribution.metadata.get_all("Provides-Extra") or []
        added = {extra: {each.name for each in self.needs(extra) if not applies(each)} for extra in extras}
        return {extra: absent for extra, names in added.items() if (absent := sorted(names - packages().keys()))}


@cache
def every_copy() -> list[Package]:
    """All distributions in import order, those that an earlier one hides included."""
    found: dict[tuple[str, str, str], Package] = {}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        if not metadata or "Name" not in metadata:
            continue
        name, version = canonicalize_name(metadata["Name"]), metadata["Version"]
        site = os.path.realpath(str(distribution.locate_file("")))
        found.setdefault((name, version, site), Package(name, version, site, distribution))
    return list(found.values())


@cache
def packages() -> dict[str, Package]:
    """The copy of each distribution that Python uses."""
    return {package.name: package for package in reversed(every_copy())}


def of_the_stack(manifest: Manifest) -> list[Package]:
    """Where we installed the packages, leave out those that an SDK puts on PYTHONPATH: nobody can fix them."""
    if manifest.locked is None or manifest.adopt:
        return list(packages().values())
    sites = {package.site for name, package in packages().items() if name in manifest.locked}
    return [package for package in packages().values() if package.site in sites or not sites]


def asked_for(manifest: Manifest) -> list[Package]:
    """What the stack names itself, and what its local projects require."""
    names = set(manifest.asked_for or ())
    for project in names & set(manifest.projects) & packages().keys():
        names.update(each.name for each in packages()[project].needs())
    return [packages()[name] for name in sorted(names & packages().keys())]


def _recorded_files(record: str, site: str) -> list[RecordedFile]:
    return [
        RecordedFile(os.path.normpath(os.path.join(site, row[0])), row[0], row[1])
        for row in csv.reader(record.splitlines())
        if len(row) >= 2 and not row[0].endswith((".pyc", "/"))  # bytecode is rewritten at will
    ]


def requirements(lines: list[str]) -> list[Requirement]:
    """Parsed, with their names in the standard form."""
    parsed = []
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # old wheels have these, and no installer holds anyone to them
            continue
        requirement.name = canonicalize_name(requirement.name)
        parsed.append(requirement)
    return parsed


def applies(requirement: Requirement, extra: str = "") -> bool:
    return requirement.marker is None or requirement.marker.evaluate({"extra": extra})


def satisfies(version: str, specifier: SpecifierSet | str) -> bool:
    try:
        return SpecifierSet(str(specifier)).contains(Version(version), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return str(specifier) in ("", f"=={version}")


def has_digest(path: str, digest: str) -> bool:
    algorithm, _, expected = digest.partition("=")
    hasher = hashlib.new(algorithm)
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    # Some vendors' packaging writes hexadecimal, or pads the base64.
    spellings = base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("="), hasher.hexdigest()
    return expected.rstrip("=") in spellings
