"""kiln test"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from kiln.cli.result import Result
from kiln.gate import reports
from kiln.gate import run as gate
from kiln.pipeline.session import open_session


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("--tier", action="append", default=[], choices=("image", "host", "device"))


def run(args: Namespace) -> Result:
    with open_session() as session:
        engine = session.engine()
        report = gate.judge(engine, engine.require_image(args.image), gate.Options(tiers=args.tier))
    return Result(report, reports.summary(report), reports.findings(report), int(report["verdict"] == "failed"))
