"""kiln diff"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import msgspec

from kiln.cli.result import Result
from kiln.diff import images, reports
from kiln.diff.inputs import gather
from kiln.engine.session import open_session
from kiln.util import platforms
from kiln.util.errors import BadInput


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="A", help="an image here or in a registry, a stack, a .lock, or a report's .json"
    )
    parser.add_argument("new", metavar="B")
    parser.add_argument("--chip", help="for stacks and locks")
    parser.add_argument("--platform", help="for stacks, locks and aliases; default: this host's")


def run(args: Namespace) -> Result:
    platform = platforms.parse(args.platform) if args.platform else None
    if args.old.endswith(".json") != args.new.endswith(".json"):
        raise BadInput("usage", "a report can be compared only with another", "`kiln test IMAGE --json` writes one.")
    with open_session() as session:
        old, new = (gather(name, session, args.chip, platform) for name in (args.old, args.new))
    if isinstance(old, dict) and isinstance(new, dict):
        comparison = reports.compare(old, new)
        return Result({"differs": comparison.differs, **msgspec.to_builtins(comparison)}, reports.describe(comparison))
    assert isinstance(old, images.Facts) and isinstance(new, images.Facts)
    difference = images.between(old, new)
    return Result({"differs": difference.differs, **msgspec.to_builtins(difference)}, images.describe(difference))
