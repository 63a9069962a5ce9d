"""A vendor's rules at work on a set of versions: what is broken, what is unlisted, and what to move."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from kiln.stack.rule_schema import KnownSet, Pairing, Rule, RuleBook, Subjects, minor_of, same_version
from kiln.stack.vendor import Vendor
from kiln.util import resources, toml
from kiln.util.errors import Finding


@dataclass(frozen=True)
class RuleSet:
    vendor: str
    known: list[KnownSet]
    pairings: list[Pairing]
    rules: list[Rule]

    @classmethod
    def of(cls, vendor: Vendor, own_rules: Sequence[Rule] = ()) -> RuleSet:
        """The vendor's book, then the one that all vendors share. Ids in both get the vendor's name in front."""
        paths = (vendor.folder / "rules.toml", resources.IMAGES / "rules.toml")
        books = [toml.convert(toml.read_toml(path), RuleBook, path) for path in paths if path.exists()]
        return cls(
            vendor.name,
            [known for book in books for known in book.known],
            [replace(each, id=f"{vendor.name}.{each.id}") for book in books for each in book.pairings],
            [*(replace(each, id=f"{vendor.name}.{each.id}") for book in books for each in book.rules), *own_rules],
        )

    @property
    def ids(self) -> set[str]:
        return {self.unlisted_id, *(each.id for each in self.rules), *(each.id for each in self.pairings)}

    @property
    def unlisted_id(self) -> str:
        return f"{self.vendor}.unlisted"

    def findings(self, subjects: Subjects) -> list[Finding]:
        findings = []
        for rule in self._broken(subjects):
            involved = {name: subjects[name] for name in rule.about if name in subjects}
            fix = rule.fix or self._ways_out(subjects, list(involved)) or "Change one of these, or waive the rule."
            source = f" (source: {rule.evidence})" if rule.evidence else ""
            findings.append(Finding(rule.severity, rule.id, f"{_spell(involved)}: {rule.message}{source}", fix))
        if self.known and not self._is_refused(subjects) and not any(self._lists(k, subjects) for k in self.known):
            findings.append(self._unlisted(subjects))
        return findings

    def version_beside(self, subjects: Subjects, package: str) -> str | None:
        """The release of a package that the tables list with this torch."""
        torch = subjects.get("torch", "")
        sets = [known for known in self._by_nearness(subjects) if same_version(torch, known.versions.get("torch", ""))]
        return (self._whole(sets[0]) if sets else self._paired_with(torch)).get(package)

    def _broken(self, subjects: Subjects) -> Iterator[Rule]:
        yield from (rule for rule in self.rules if rule.is_broken_by(subjects))
        for pairing in self.pairings:
            if severity := pairing.severity_for(subjects):
                about: dict[str, str | list[str]] = {"torch": ["*"], pairing.package: ["*"]}
                fix = "" if severity == "error" else f"Pin the {pairing.package} that was released with this torch."
                yield Rule(pairing.id, pairing.message, fix, pairing.evidence, severity, when=about)

    def _is_refused(self, subjects: Subjects) -> bool:
        return any(rule.severity == "error" for rule in self._broken(subjects))

    def _paired_with(self, torch: str | None) -> dict[str, str]:
        found = {each.package: each.release_for(torch) for each in self.pairings} if torch else {}
        return {name: version for name, version in found.items() if version}

    def _whole(self, known: KnownSet) -> dict[str, str]:
        paired = self._paired_with(known.versions.get("torch"))
        return known.versions | {name: version for name, version in paired.items() if name not in known.versions}

    def _tracked(self, subjects: Subjects) -> dict[str, str]:
        """The subjects that some known set has a version for."""
        names = dict.fromkeys(name for known in self.known for name in self._whole(known))
        return {name: subjects[name] for name in names if name in subjects}

    def _differences(self, known: KnownSet, subjects: Subjects) -> list[str]:
        """A set that is silent about a subject does not vouch for it."""
        listed = self._whole(known)

        def agrees(name: str) -> bool:
            if name in known.versions:
                return same_version(subjects[name], listed[name])
            return name in listed and minor_of(subjects[name]) == minor_of(listed[name])

        return [name for name in self._tracked(subjects) if not agrees(name)]

    def _lists(self, known: KnownSet, subjects: Subjects) -> bool:
        return not self._differences(known, subjects)

    def _by_nearness(self, subjects: Subjects) -> list[KnownSet]:
        def distance(known: KnownSet) -> tuple[bool, int]:
            differences = self._differences(known, subjects)
            return "torch" in differences, len(differences)

        return sorted(self.known, key=distance)

    def _unlisted(self, subjects: Subjects) -> Finding:
        nearest = self._by_nearness(subjects)[0]
        listed = {name: version for name, version in self._whole(nearest).items() if name in subjects}
        return Finding(
            "warning",
            self.unlisted_id,
            f"{_spell(self._tracked(subjects))}: no source lists these versions together, so the self-test decides",
            f"The nearest listed set is {_spell(listed)} (source: {nearest.evidence}).",
        )

    def _ways_out(self, subjects: Subjects, involved: list[str]) -> str:
        """For each side of a conflict, everything that must move if that side is to stay."""
        ways = {name: next(self._moves_keeping(name, subjects), None) for name in involved}
        return " ".join(
            f"To keep {name} {subjects[name]}, set {_spell(moves)}." for name, moves in ways.items() if moves
        )

    def _moves_keeping(self, kept: str, subjects: Subjects) -> Iterator[dict[str, str]]:
        """Changes after which nothing is refused: to a known set if one has `kept`, else as the rules dictate."""
        sets = [self._whole(known) for known in self._by_nearness(subjects)]
        proposals = [each for each in sets if same_version(subjects[kept], each.get(kept, ""))]
        if kept == "torch":
            demands = [rule.exact_demands(subjects) for rule in self.rules if rule.is_broken_by(subjects)]
            proposals.append(self._paired_with(subjects[kept]) | {k: v for each in demands for k, v in each.items()})
        for proposal in proposals:
            moves = {
                name: proposal[name]
                for name in subjects
                if name != kept and name in proposal and not same_version(subjects[name], proposal[name])
            }
            if moves and not self._is_refused({**subjects, **moves}):
                yield moves


def _spell(versions: Subjects) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
