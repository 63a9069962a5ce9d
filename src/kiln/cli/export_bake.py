"""kiln export bake"""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kiln.build import matrix, remote
from kiln.cli import stack_options
from kiln.cli.result import Result, table
from kiln.engine.session import open_session
from kiln.export import bake
from kiln.registry import oras
from kiln.util import platforms
from kiln.util.errors import BadInput


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser, optional=True)
    add = parser.add_argument
    add("--all", action="store_true", help="every shipped stack on every chip; STACK and --chip narrow it")
    add("-o", "--output", type=Path, default=Path("kiln-bake"), metavar="FOLDER", help="default: kiln-bake")
    add("--locked", action="store_true", help="refuse a lock that is missing or stale")
    add("--registry", metavar="HOST[/PATH]", help="stage the OS there, for a builder that cannot see the engine")


def run(args: Namespace) -> Result:
    if args.all:
        platform = platforms.parse(args.platform) if args.platform else platforms.native()
        stacks = matrix.stacks(args.stack, args.chip, platform)
    elif args.stack:
        stacks = [stack_options.stack(args, ask_engine=True)]
    else:
        raise BadInput("usage", "name a STACK, or give --all", "See `kiln export bake --help`.")
    with open_session() as session:
        site = session.site
        staging = remote.staging(oras.prefix(site, args.registry), site) if args.registry else None
        targets = bake.export(stacks, session, args.output, staging, locked=args.locked)
    images = [target["tags"][0] for target in targets.values()]
    rows = [
        ("wrote", str(args.output / bake.FILE)),
        ("build", f"cd {shlex.quote(str(args.output))} && docker buildx bake --load"),
        *(("then", f"kiln test {image} && kiln push {image}") for image in images),
    ]
    return Result({"file": str(args.output / bake.FILE), "targets": list(targets), "images": images}, table(rows))
