"""What changed between two self-test reports. Pure: no engine and no files.

A verdict can stay the same while what it rests on changes. A check that was always skipped may begin to
run after an upgrade, and one that used to run may quietly stop, so both are called out.
"""

from typing import Literal, get_args

from msgspec import Struct

from kiln.formats.reports import Report

Kind = Literal[
    "broke", "lost", "stopped-running", "started-running", "gained", "recovered", "added", "removed", "changed"
]

_RAN = ("passed", "warned", "failed")  # best first
_TITLES: dict[Kind, str] = {
    "broke": "Got worse",
    "lost": "Capabilities lost",
    "stopped-running": "No longer run, so they prove nothing now",
    "started-running": "Run now, and did not before",
    "gained": "Capabilities gained",
    "recovered": "Got better",
    "added": "New checks",
    "removed": "Gone, and did not run before either",
    "changed": "Not run, for another reason",
}


class CheckChange(Struct, frozen=True):
    id: str
    kind: Kind
    old: str | None  # an outcome; None if the report has no such check
    new: str | None
    detail: str  # the first line of the newer detail


class FactChange(Struct, frozen=True):
    name: str
    old: str | None
    new: str | None


class Comparison(Struct, frozen=True):
    old_verdict: str
    new_verdict: str
    checks: list[CheckChange]  # the most worrying first
    environment: list[FactChange]

    @property
    def differs(self) -> bool:
        return bool(self.checks or self.environment) or self.old_verdict != self.new_verdict


def compare(old: Report, new: Report) -> Comparison:
    before, after = ({check.id: check for check in report.checks} for report in (old, new))
    checks = []
    for check_id in sorted({*before, *after}):
        was, now = (each[check_id].outcome if check_id in each else None for each in (before, after))
        if was != now:
            detail = after[check_id].detail.partition("\n")[0] if now else ""
            kind = _kind(was, now)
            if was == "passed" and check_id in new.capabilities.missing:
                kind = "lost"
            elif now == "passed" and check_id in old.capabilities.missing:
                kind = "gained"
            checks.append(CheckChange(check_id, kind, was, now, detail))
    checks.sort(key=lambda change: get_args(Kind).index(change.kind))
    old_facts, new_facts = _facts(old), _facts(new)
    facts = [
        FactChange(name, old_facts.get(name), new_facts.get(name))
        for name in sorted({*old_facts, *new_facts})
        if old_facts.get(name) != new_facts.get(name)
    ]
    return Comparison(old.verdict, new.verdict, checks, facts)


def _kind(old: str | None, new: str | None) -> Kind:
    if old in _RAN and new in _RAN:
        return "broke" if _RAN.index(new) > _RAN.index(old) else "recovered"
    if old in _RAN:
        return "stopped-running"
    if old is None:
        return "broke" if new == "failed" else "added"
    if new in _RAN:
        return "started-running"
    return "removed" if new is None else "changed"


def _facts(report: Report) -> dict[str, str]:
    environment = report.environment
    facts = {
        "python": environment.python,
        "platform": environment.platform,
        "cards": ", ".join(environment.cards),
        "driver": report.host.driver,
        **{f"package {name}": version for name, version in environment.packages.items()},
        **{f"patch {patch.name}": patch.state for patch in environment.compat or []},
        **{f"heuristic {key}": state for state, keys in environment.heuristics.items() for key in keys},
    }
    return {name: value for name, value in facts.items() if value}


def describe(comparison: Comparison) -> str:
    if not comparison.differs:
        return f"No difference: both are {comparison.new_verdict}."
    lines = [f"Verdict: {comparison.old_verdict} -> {comparison.new_verdict}"]
    for kind, title in _TITLES.items():
        if changes := [change for change in comparison.checks if change.kind == kind]:
            lines += ["", f"{title}:"]
            lines += [
                f"  {change.id}: {change.old or 'absent'} -> {change.new or 'absent'}"
                + (f" ({change.detail})" if change.detail else "")
                for change in changes
            ]
    if comparison.environment:
        lines += ["", "Environment:"]
        lines += [f"  {fact.name}: {fact.old or 'absent'} -> {fact.new or 'absent'}" for fact in comparison.environment]
    return "\n".join(lines)
