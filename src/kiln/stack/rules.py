"""What can be known before a build: known good, unlisted (a warning) or known bad (an error)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kiln import decode
from kiln.findings import BadInput, Finding
from kiln.stack.model import Stack
from kiln.stack.rule_model import KnownSet, Rule, RuleBook
from kiln.stack.vendor import Vendor


def check(stack: Stack, resolved: Mapping[str, str] = {}) -> list[Finding]:
    """The stack's findings. With a lock's `resolved` versions, the rules see unpinned packages too."""
    subjects = {**resolved, **stack.pins, "python": stack.python, "chip": stack.chip}
    subjects |= {
        "platform": stack.platform.name,
        **({"sdk": stack.settings.sdk} if stack.settings.sdk else {}),
    }
    findings = [*_coherence(stack), *judge(stack.vendor, subjects, stack.settings.rules)]
    return [_waived(finding, stack.settings.waive) for finding in findings]


def judge(vendor: Vendor, subjects: Mapping[str, str], extra: list[Rule] | None = None) -> list[Finding]:
    """Apply a vendor's rules to versions by name, from a stack or from what an image has installed."""
    path = vendor.folder / "rules.toml"
    book = decode.convert(decode.read_toml(path), RuleBook, path)
    findings = [
        _broken(rule, subjects, book.known) for rule in [*book.rules, *(extra or [])] if _breaks(rule, subjects)
    ]
    if not findings and book.known and not any(_is_within(known, subjects) for known in book.known):
        findings.append(
            Finding(
                "warning",
                f"{vendor.name}.unlisted",
                "no source lists these versions together; the self-test will judge them",
                f"The nearest known set is {_spell(_nearest_set(book.known, subjects).versions)}.",
            )
        )
    return findings


def _coherence(stack: Stack) -> Iterator[Finding]:
    for noun, value, supported in (
        ("chip", stack.chip, stack.chips),
        ("platform", stack.platform.name, stack.platforms),
    ):
        if value not in supported:
            yield Finding(
                "error",
                f"stack.{noun}",
                f"{stack.id} does not support the {noun} {value}",
                f"Choose from {', '.join(supported)}, or see `kiln list` for another stack.",
            )
    bootstrap = stack.bootstrap
    if bootstrap and bootstrap.python != stack.python:
        yield Finding(
            "error",
            "stack.python",
            f"Debian {bootstrap.suite} has Python {bootstrap.python}, and the stack asks for {stack.python}",
            f"Set `base` to an image that has python{stack.python}, or remove `python`.",
        )


def _breaks(rule: Rule, subjects: Mapping[str, str]) -> bool:
    def outcomes(conditions: Mapping[str, str | list[str]]) -> list[bool | None]:
        return [_holds(rule, subjects.get(canonicalize_name(key)), wanted) for key, wanted in conditions.items()]

    return all(outcomes(rule.when)) and (not rule.require or False in outcomes(rule.require))


def _holds(rule: Rule, value: str | None, wanted: str | list[str]) -> bool | None:
    """None where the subject is absent or its version cannot be ordered."""
    if value is None:
        return None
    if isinstance(wanted, list):
        return value in wanted
    try:
        return SpecifierSet(wanted).contains(Version(value), prereleases=True)
    except InvalidVersion:
        return None
    except InvalidSpecifier as error:
        raise BadInput(
            "stack.rule",
            f"rule {rule.id}: {wanted!r} is not a version specifier",
            'Write it as in ">=2.9,<3".',
        ) from error


def _broken(rule: Rule, subjects: Mapping[str, str], known: list[KnownSet]) -> Finding:
    keys = [canonicalize_name(key) for key in (*rule.when, *rule.require)]
    involved = {str(key): subjects[key] for key in keys if key in subjects}
    fix = rule.fix or (f"A known set is {_spell(_nearest_set(known, subjects).versions)}." if known else "")
    return Finding(rule.severity, rule.id, f"{_spell(involved)}: {rule.message}", fix)


def _agreements(known: KnownSet, subjects: Mapping[str, str]) -> list[bool]:
    return [subjects[name] == version for name, version in known.versions.items() if name in subjects]


def _is_within(known: KnownSet, subjects: Mapping[str, str]) -> bool:
    return all(_agreements(known, subjects))


def _nearest_set(known: list[KnownSet], subjects: Mapping[str, str]) -> KnownSet:
    return max(known, key=lambda each: sum(_agreements(each, subjects)))


def _spell(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _waived(finding: Finding, waivers: Mapping[str, str]) -> Finding:
    if finding.rule not in waivers:
        return finding
    return Finding("note", finding.rule, f"{finding.message} (waived: {waivers[finding.rule]})")
