"""The arguments that steer the gate, shared by every verb that runs it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from kiln.gate.run import Options


def add(parser: ArgumentParser) -> None:
    parser.add_argument("--retest", action="store_true", help="run the self-test even if this image has passed here")


def options(args: Namespace) -> Options:
    return Options(reuse=not args.retest)
