"""What an upgrade did, as data, as text, and as Markdown for a pull request."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from kiln.audit.vulnerabilities import Vulnerability
from kiln.upgrade.search import Hold, Mix, Move

Releases = Mapping[Move, str]


class Change(Struct, frozen=True):
    name: str
    kind: str
    old: str | None = field(name="from")
    new: str | None = field(name="to")


class Held(Change, frozen=True):
    reason: str
    checks: list[str]


class Outcome(Struct, frozen=True):
    lock: str
    moved: list[Change]
    held: list[Held]
    trials: int  # the locks that were built and tested
    waiting: dict[str, str]  # by name, the newest release that is too young
    undated: list[str]
    flaky: list[str]
    verdicts: dict[str, str | None]  # by the lock's entries; None for one that was not tested
    closed: list[Vulnerability] | None  # None without advisories


def changes(before: Releases, after: Releases) -> list[Change]:
    every = (Change(key[1], key[0], before.get(key), after.get(key)) for key in sorted({*before, *after}))
    return [each for each in every if each.old != each.new]


def held(holds: list[Hold], before: Releases, after: Releases) -> list[Held]:
    def named(mix: Mix) -> str:
        return " and ".join(f"{move[1]} {after[move]}" for move in sorted(mix))

    listed = []
    for hold in holds:
        cause = "cannot be resolved with the rest of the lock, so it was not tested"
        if hold.failures:
            together = f" together with {named(hold.partners)}" if hold.partners else ""
            detail = " ".join(next(iter(hold.failures.values())).split())[:300]
            cause = f"fails {', '.join(hold.failures)}{together}: {detail}"
        for move in (*sorted(hold.culprits), *sorted(hold.dependents)):
            reason = cause if move in hold.culprits else f"needs {named(hold.culprits)}, which {cause}"
            listed.append(Held(move[1], move[0], before[move], after[move], reason, list(hold.failures)))
    return listed


def headline(outcome: Outcome) -> str:
    trials = f"{outcome.trials} trial{'s' * (outcome.trials != 1)}"
    return f"{len(outcome.moved)} moved and {len(outcome.held)} held, in {trials}"


def remarks(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """What a reader would otherwise take for granted, each with its id."""
    verdicts = outcome.verdicts.items()
    for rule, text, names in (
        ("upgrade.flaky", "Flaky, as they both passed and failed on one image", outcome.flaky),
        (
            "upgrade.untested",
            "Moved too, but could not be tested here",
            [entry for entry, verdict in verdicts if not verdict],
        ),
        ("upgrade.no-card", "Tested without a card", [entry for entry, verdict in verdicts if verdict == "candidate"]),
        (
            "upgrade.cooldown",
            "Younger than the cooldown",
            [f"{name} {release}" for name, release in outcome.waiting.items()],
        ),
        ("upgrade.no-dates", "Moved with no cooldown, as their index has no dates", outcome.undated),
    ):
        if names:
            yield rule, f"{text}: {', '.join(names)}"


def markdown(outcome: Outcome) -> str:
    def cells(change: Change) -> list[str]:
        return [change.name, change.kind, change.old or "absent", change.new or "absent"]

    columns = ["Name", "Kind", "From", "To"]
    closed = [[each.id, each.package, each.severity] for each in outcome.closed or ()]
    parts = [
        f"{headline(outcome)}. The lock has passed the whole self-test.",
        *(f"{text}." for _, text in remarks(outcome)),
        *_section("Held", [*columns, "Why"], [[*cells(each), each.reason] for each in outcome.held]),
        *_section("Moved", columns, [*map(cells, outcome.moved)]),
        *_section("Advisories closed", ["Advisory", "Package", "Severity"], closed),
        *["The lock was not audited, for lack of advisories."] * (outcome.closed is None),
    ]
    return "\n\n".join(parts) + "\n"


def _section(title: str, columns: list[str], rows: Sequence[list[str]]) -> list[str]:
    """A check's detail is any package's output, so it goes in as code."""
    body = [[f"`{re.sub('[`|]', ' ', cell)}`" for cell in row] for row in rows]
    lines = (f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *body))
    return [f"## {title}", "\n".join(lines)] if rows else []
