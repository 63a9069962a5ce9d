"""kiln diff"""

from argparse import ArgumentParser, Namespace

import msgspec

from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.diff import images, reports
from kiln.diff.inputs import gather
from kiln.engine.session import open_session
from kiln.formats.reports import Report
from kiln.release import resolve
from kiln.util.errors import BadInput


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="A", help="an image here or in a registry, a stack, a .lock, or a report's .json"
    )
    parser.add_argument("new", metavar="B")
    parser.add_argument("--chip", help="for stacks and locks")
    parser.add_argument("--platform", help="for stacks, locks and aliases; default: this host's")


def run(args: Namespace) -> Result:
    platform = stack_options.platform(args)
    if [resolve.kind_of(name) for name in (args.old, args.new)].count("report") == 1:
        raise BadInput("usage", "a report can be compared only with another", "`kiln test IMAGE --json` writes one.")
    with open_session() as session:
        old, new = (gather(name, session, args.chip, platform) for name in (args.old, args.new))
    if isinstance(old, Report) and isinstance(new, Report):
        comparison = reports.compare(old, new)
        return Result({"differs": comparison.differs, **msgspec.to_builtins(comparison)}, reports.describe(comparison))
    assert isinstance(old, images.Facts) and isinstance(new, images.Facts)
    difference = images.between(old, new)
    return Result({"differs": difference.differs, **msgspec.to_builtins(difference)}, images.describe(difference))
