"""kiln explain"""

import shutil
import textwrap
from argparse import ArgumentParser, Namespace

from kiln.cli.result import Result
from kiln.explain import entries
from kiln.explain.entries import Entry

_KINDS = {"finding": "an error, warning or note", "rule": "a rule on versions", "check": "a check of the self-test"}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="what a message has in brackets, such as lock.stale; default: list all")


def run(args: Namespace) -> Result:
    if args.id is None:
        known = entries.everything()
        return Result({"entries": known}, "\n".join(sorted({entry.id for entry in known})))
    found = entries.look_up(args.id)
    return Result({"entries": found}, _text(found))


def _text(found: list[Entry]) -> str:
    lines = [f"{found[0].id}: {_KINDS[found[0].kind]}"]
    for entry, following in zip(found, [*found[1:], None], strict=True):
        lines.append(_wrapped(entry.means))
        if following is None or following.fix != entry.fix:
            lines.append(_wrapped(f"fix: {entry.fix}"))
    return "\n".join(lines)


def _wrapped(text: str) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    return textwrap.fill(text, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
