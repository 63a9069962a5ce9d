"""kiln schema"""

import json
from argparse import ArgumentParser, Namespace

import msgspec

from kiln.cli.result import Result
from kiln.site.schema import SiteFile
from kiln.stack.schema import StackFile

FILES = {"stack": StackFile, "site": SiteFile}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", choices=FILES, default="stack", help="default: stack")


def run(args: Namespace) -> Result:
    _, tables = msgspec.json.schema_components([FILES[args.file]])
    top = tables.pop(FILES[args.file].__name__)
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": tables}
    return Result(schema, json.dumps(schema, indent=2))
