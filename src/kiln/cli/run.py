"""kiln run"""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace

from kiln.cli.result import Result
from kiln.engine import container
from kiln.pipeline.session import open_session


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE")


def run(args: Namespace) -> Result:
    with open_session() as session:
        engine = session.engine()
        image = engine.require_image(args.image)
        spec = container.Container(image.id, args.command or image.config["Cmd"], None, stdin=sys.stdin.fileno())
        status = container.run(engine, spec, lambda data: os.write(1, data), lambda data: os.write(2, data))
    return Result({"status": status}, status=status)
