"""Which report counts, when one image has several."""

from kiln.formats.reports import Report, Verdict

PASSING: tuple[Verdict, ...] = ("verified", "candidate")
# A pass on a card stands, whatever another host found. Short of that, a failure outweighs a run with no card.
RANK: dict[Verdict, int] = {"candidate": 1, "failed": 2, "verified": 3}


def own_run_replaces(stored: Report | None, new: Report) -> bool:
    """The latest run here counts, except that a day with no free card takes nothing from what a card has shown."""
    return stored is None or (stored.verdict, new.verdict) != ("verified", "candidate")


def import_replaces(stored: Report | None, imported: Report) -> bool:
    """Another host's report counts where it shows more, but never over a failure that was seen here."""
    return stored is None or (stored.verdict != "failed" and RANK[imported.verdict] > RANK[stored.verdict])
