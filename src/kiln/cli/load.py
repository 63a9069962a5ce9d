"""kiln load"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kiln.bundle.load import load
from kiln.cli.result import Result, table
from kiln.engine.session import open_session


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="FILE", type=Path, help="a bundle from `kiln save`")


def run(args: Namespace) -> Result:
    with open_session() as session:
        loaded, with_inputs = load(session, args.bundle)
    images = [{"image": each.image.id, "tags": each.tags, "verdict": each.report.verdict} for each in loaded]
    rows: list[tuple[str, str]] = [(each.report.verdict, "  ".join(each.tags)) for each in loaded]
    if with_inputs:
        rows.append(("rebuild", "kiln build STACK --offline"))
    return Result({"images": images, "inputs": with_inputs}, table(rows))
