"""Which releases are too young to take. Most bad ones, malicious or not, are withdrawn within days."""

import datetime
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kiln.audit.vulnerabilities import Vulnerability
from kiln.formats.lockfile import Package
from kiln.resolver.wheel_tags import version_of
from kiln.store import by_url, git
from kiln.store.indexes import Indexes
from kiln.util import processes


class Cooldown:
    def __init__(self, days: int, vulnerabilities: Iterable[Vulnerability]) -> None:
        self.days = days
        self.waiting: dict[str, list[str]] = {}  # the releases that were passed over, by name
        self.undated: set[str] = set()  # the names that moved, though their source gives no dates
        self._cutoff = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(days)
        self._fixable = [each for each in vulnerabilities if each.is_fixable]

    def allows(self, name: str, release: str, published: datetime.datetime | None) -> bool:
        if self.days and published is None:
            self.undated.add(name)
        elif self.days and published and published > self._cutoff:
            self.waiting.setdefault(name, []).append(release)
            return False
        return True

    def allows_package(self, package: Package, indexes: Indexes) -> bool:
        if not self.days or self._mends_more(package, indexes):
            return True
        pages = indexes.on_index(
            package.index, package.name, sdists=not package.is_wheel, version=Version(package.version)
        )
        published = next((each.uploaded for page in pages for each in page if each.file == package.file), None)
        return self.allows(package.name, package.version, published)

    def on_branch(self, package: Package, indexes: Indexes) -> Package:
        """At its branch's last commit that is old enough. A tag or a commit that the stack names is a pin."""
        direct_url = by_url.direct_url_of(package, indexes.stack)
        with git.checked_out(direct_url, indexes.site) as head:

            def first(*words: str) -> str:
                return processes.run(["git", "rev-list", "-1", *words, "--"], cwd=head.folder).stdout.strip()

            if head.commit == package.commit or not first(f"refs/remotes/origin/{direct_url.revision or 'HEAD'}"):
                return package
            before = [f"--before={self._cutoff:%Y-%m-%dT%H:%M:%S}Z"] * bool(self.days)
            # A branch that was rewritten may no longer have the locked commit.
            commit = first("--first-parent", *before, "--ignore-missing", head.commit, f"^{package.commit}")
        if commit != head.commit:
            self.waiting[package.name] = [head.commit[:12]]
        if not commit:
            return package
        with git.checked_out(direct_url, indexes.site, commit) as checkout:
            moved = replace(package, commit=commit, sha256=checkout.store().parent.name)
            return moved if package.owner else replace(moved, version=checkout.last_release(), tag_version=None)

    def _mends_more(self, package: Package, indexes: Indexes) -> bool:
        """Whether it fixes a vulnerability that no earlier release does."""
        fixes = [
            SpecifierSet(f">={each.fixed}" if each.fixed else f">{each.last_affected}")
            for each in self._fixable
            if (each.ecosystem, each.package) == ("PyPI", package.name)
        ]
        if not fixes:
            return False
        own, pages = Version(package.version), indexes.on_index(package.index, package.name)
        others = {version_of(each.file) for page in pages for each in page if not each.yanked}
        earlier = [each for each in others if each < own and not each.is_prerelease]
        return any(own in fix and not any(each in fix for each in earlier) for fix in fixes)
