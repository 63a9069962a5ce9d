"""From the words of a command to its verb, and from whatever that raises to a result."""

from __future__ import annotations

import argparse
import errno
import importlib
from typing import NoReturn

from kiln import __version__
from kiln.cli import signals
from kiln.cli.result import Result
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, KilnError, Refused, Unavailable, nearest

# Summaries stand here so that only the chosen verb is imported.
VERBS = {
    "list": "show the stacks, with their pins and chips and how far each has been tested",
    "check": "apply the rules to a stack; needs no network or engine",
    "lock": "resolve a stack and write its lock",
    "render": "print a stack's Dockerfile",
    "build": "build a stack, self-test the image, and tag it by the verdict",
    "test": "self-test any image, ours or not",
    "run": "run a command in an image, with this host's devices",
    "doctor": "examine this host and say which stacks fit it",
    "push": "upload a tested image with its evidence",
    "pull": "download the prebuilt image that fits this host",
    "promote": "verify a candidate on this host's card, or roll an alias back",
    "save": "write images and their evidence to one bundle",
    "load": "read a bundle",
    "diff": "compare two images, stacks, locks or reports",
    "bench": "time an image's kernels, or one image against another",
    "export": "write files for Compose, Kubernetes or buildx bake",
    "clean": "free what kiln made and no tag needs",
}
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput("usage", message, f"See `{self.prog} --help`.")


def answer(words: list[str]) -> tuple[str, str, int]:
    """Run the command. Returns what is left to say on stderr, what to print on stdout, and the exit status."""
    own = words[: words.index("--")] if "--" in words else words
    signals.install()
    try:
        result = _dispatch(own, words[len(own) + 1 :])
    except (Exception, KeyboardInterrupt) as error:
        if "--debug" in own:
            raise
        result = _failure(error)
    return result.remarks(), result.output(as_json="--json" in own), result.status


def _dispatch(typed: list[str], command: list[str]) -> Result:
    words = list(typed)
    verb = _first_word(words)
    if not verb:
        overview = _overview()
        overview.parse_args(words)
        overview.error("name a command")
    if verb not in VERBS:
        raise BadInput("usage", f"`{verb}` is not a command", nearest(verb, VERBS))
    words.remove(verb)
    module, name = importlib.import_module(f"kiln.cli.{verb}"), f"kiln {verb}"
    # A form of a verb that has arguments of its own, such as `export bake`.
    if delegate := getattr(module, "SUBVERBS", {}).get(second := _first_word(words)):
        module, name = importlib.import_module(delegate), f"{name} {second}"
        words.remove(second)
    parser = _with_common_options(_Parser(prog=name, description=VERBS[verb], allow_abbrev=False))
    module.configure(parser)
    args = parser.parse_intermixed_args(words)
    args.command = [*getattr(args, "command", []), *command]  # what follows `--`
    progress.verbose = args.verbose
    result: Result = module.run(args)
    return result


def _first_word(words: list[str]) -> str:
    return next((word for word in words if not word.startswith("-")), "")


def _overview() -> _Parser:
    commands = "".join(f"\n  {verb:<9}{summary}" for verb, summary in VERBS.items())
    parser = _Parser(
        prog="kiln",
        usage="kiln COMMAND [options]",
        description=f"Builds inference images, and tags only what it has tested.\n\ncommands:{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"kiln {__version__}")
    return _with_common_options(parser)


def _with_common_options(parser: _Parser) -> _Parser:
    parser.add_argument("--json", action="store_true", help="put one JSON object on stdout")
    parser.add_argument("--verbose", action="store_true", help="show the engine's own output")
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    return parser


def _failure(error: BaseException) -> Result:
    if isinstance(error, KeyboardInterrupt):
        finding = Finding("error", "interrupted", "interrupted", "Run it again; finished steps are kept.")
        return Result(findings=[finding], status=_INTERRUPTED)
    if not isinstance(error, KilnError):
        error = _explained(error)
    return Result(error.fields, findings=error.findings, status=error.exit_status)


def _explained(error: BaseException) -> KilnError:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Unavailable(
            "disk.full", f"the disk is full: {error}", "Run `kiln clean`, or set KILN_HOME to a larger disk."
        )
    if isinstance(error, OSError) and error.filename:
        return BadInput("file.access", f"{error.filename}: {error.strerror}", "Check the path and its permissions.")
    return Refused("internal", f"{type(error).__name__}: {error}", "This is a bug in kiln; --debug shows where.")
