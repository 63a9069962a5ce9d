"""kiln completion"""

from argparse import ArgumentParser, Namespace

import shtab

from kiln.cli import parser as parsers
from kiln.cli.result import Result


def configure(parser: ArgumentParser) -> None:
    parser.epilog = 'For bash, add this to ~/.bashrc: eval "$(kiln completion bash)"'
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="the shell that will read it")


def run(args: Namespace) -> Result:
    script = shtab.complete(parsers.build(whole=True), args.shell)
    return Result({"script": script}, script)
