"""An entry for each id: findings from findings.toml, rules from the vendors' folders, and checks from the manual."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kiln.stack import vendor as vendors
from kiln.stack.rule_schema import Condition, Rule
from kiln.stack.ruleset import RuleSet
from kiln.util import resources, toml
from kiln.util.errors import BadInput, did_you_mean

FINDINGS = Path(__file__).with_name("findings.toml")
CHECKS = resources.REFERENCE / "checks.md"

_VULNERABILITY = re.compile(r"(CVE|GHSA|PYSEC|MAL|OSV|USN|DSA|DLA|DEBIAN|UBUNTU)-", re.IGNORECASE)
_CHECK_TABLE = re.compile(r"^\| Id \| (.*?) \|\n\|[-|]+\n((?:\|.*\n)+)", re.MULTILINE)
_LINK = re.compile(r"\[([^\]]*)\]\([^)]*\)")
_CHECK_FIX = "The failure names its cause. To accept it, give the id and your reason under `[waive]` in the stack."
_RULE_FIX = "`kiln check STACK` lists the versions to change. To keep yours, give your reason under `[waive]`."


class Entry(Struct, frozen=True):
    id: str
    kind: Literal["finding", "rule", "check"]
    means: str
    fix: str


def look_up(text: str) -> list[Entry]:
    """Takes an id as kiln prints it, such as `[host.import[numpy]]`. A rule with several cases has several entries."""
    typed = text.strip().removeprefix("[")
    if _VULNERABILITY.match(typed):
        name = typed.removesuffix("]")
        fix = "`kiln audit` gives the command that takes the fix. To accept the risk, waive it under `[audit.waive]`."
        return [Entry(name, "finding", "A known vulnerability, from the advisories that kiln.toml names.", fix)]
    name = _bare(typed.lower())
    for source in (findings, checks, rules):  # rules last, since they need a valid kiln.toml
        if found := [entry for entry in source() if entry.id == name]:
            return found
    guess = did_you_mean(name, {entry.id for entry in everything()})
    fix = guess or "`kiln explain` lists the ids. A rule of your own is described in the stack that has it."
    raise BadInput("usage", f"kiln has no error, rule or check `{name}`", fix)


def everything() -> list[Entry]:
    return [*findings(), *checks(), *rules()]


def findings() -> Iterator[Entry]:
    for name, texts in toml.read_toml(FINDINGS).items():
        yield Entry(name, "finding", texts["means"], texts["fix"])


def checks() -> Iterator[Entry]:
    """From each table of the page whose first column is `Id`. The second column's heading starts the sentence."""
    for heading, rows in _CHECK_TABLE.findall(CHECKS.read_text()):
        for names, text in re.findall(r"^\| (.*?) \| (.*) \|$", rows, re.MULTILINE):
            means = f"{heading}: {_LINK.sub(lambda link: link[1], text).rstrip('.')}."
            yield from (Entry(_bare(name), "check", means, _CHECK_FIX) for name in re.findall("`(.*?)`", names))


def rules() -> Iterator[Entry]:
    for vendor in vendors.names():
        book = RuleSet.of(vendors.load(vendor))
        for rule in book.rules:
            yield Entry(
                rule.id, "rule", _sourced(f"{_case(rule)}: {rule.message}", rule.evidence), rule.fix or _RULE_FIX
            )
        for pairing in book.pairings:
            yield Entry(pairing.id, "rule", _sourced(pairing.message, pairing.evidence), _RULE_FIX)
        if book.known:
            means = "No source lists these versions together, and no rule refuses them."
            yield Entry(book.unlisted_id, "rule", means, "Build it, and the self-test decides. Or use a listed set.")


def _case(rule: Rule) -> str:
    def spelt(conditions: dict[str, Condition]) -> str:
        values = {name: each if isinstance(each, str) else " or ".join(each) for name, each in conditions.items()}
        return " and ".join(f"`{name} {value}`".replace(" *`", "`") for name, value in values.items())

    if rule.when and rule.require:
        return f"With {spelt(rule.when)}, it requires {spelt(rule.require)}"
    return f"It requires {spelt(rule.require)}" if rule.require else f"It objects to {spelt(rule.when)}"


def _bare(name: str) -> str:
    """Without a check's parameter, or the name of a user's test."""
    return re.sub(r"(?<=\.user)\..*|[\[\]].*", "", name)


def _sourced(message: str, evidence: str) -> str:
    return f"{message} (source: {evidence})." if evidence else f"{message}."
