"""The verbs, and the parser that leads to them."""

import importlib
import re
from argparse import SUPPRESS, ArgumentParser
from typing import Any, NoReturn

from kiln import __version__
from kiln.util.errors import BadInput, nearest

# Summaries stand here so that only the chosen verb is imported.
VERBS = {
    "list": "show the stacks, with their pins and chips and how far each has been tested",
    "init": "write a first stack file from a project, and from its Dockerfile",
    "check": "apply the rules to a stack; needs no network or engine",
    "lock": "resolve a stack and write its lock",
    "upgrade": "move a lock to the newest releases that still pass, and name those that do not",
    "render": "print a stack's Dockerfile",
    "build": "build a stack, self-test the image, and tag it by the verdict",
    "record": "build a stack, and make its server's answers the reference",
    "test": "self-test any image, ours or not",
    "audit": "list the known vulnerabilities of any image, or of a stack's lock",
    "run": "run a command in an image, with this host's devices",
    "dev": "serve a stack from its real image, and restart and retest it on each save",
    "doctor": "examine this host and say which stacks fit it",
    "push": "upload a tested image with its evidence",
    "pull": "download the prebuilt image that fits this host",
    "promote": "verify a candidate on this host's card, or roll an alias back",
    "save": "write images and their evidence to one bundle",
    "load": "read a bundle",
    "diff": "compare two images, stacks, locks or reports",
    "size": "show what takes the room in an image, and what required it",
    "bench": "time an image's kernels, or one image against another",
    "export": "write files for Compose, Kubernetes or buildx bake",
    "clean": "free what kiln made and no tag needs",
    "explain": "say what the id of an error, warning, rule or check means, and what to do",
    "schema": "print the JSON Schema of a stack file or of kiln.toml",
    "completion": "print a completion script for your shell",
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"argument COMMAND: invalid choice: '(.*?)' ", message):
            raise BadInput("usage", f"`{unknown[1]}` is not a command", nearest(unknown[1], VERBS))
        raise BadInput("usage", message, f"See `{self.prog} --help`.")


class _VerbParser(_Parser):
    def load(self) -> None:
        module = importlib.import_module(f"kiln.cli.{self.prog.split()[-1]}")
        module.configure(self)
        self.set_defaults(run=module.run)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.get_default("run"):
            return super().parse_known_args(args, namespace)
        self.load()
        return self.parse_intermixed_args(args, namespace), []  # options may stand between a verb's arguments


def build(*, whole: bool = False) -> ArgumentParser:
    """Unless `whole`, a verb is imported only once it is chosen."""
    common = _VerbParser(add_help=False, argument_default=SUPPRESS)
    common.add_argument("--json", action="store_true", help="put one JSON object on stdout")
    common.add_argument("--verbose", action="store_true", help="show every check, and the engine's own output")
    common.add_argument("--debug", action="store_true", help="show tracebacks")
    parser = _Parser("kiln", description="Builds inference images, and tags only what it has tested.", parents=[common])
    parser.add_argument("--version", action="version", version=f"kiln {__version__}")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, parser_class=_VerbParser)
    for name, summary in VERBS.items():
        verb = verbs.add_parser(name, help=summary, description=summary, parents=[common], allow_abbrev=False)
        if whole:
            verb.load()
    return parser
