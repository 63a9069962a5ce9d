"""From the words of a command to its verb, and from whatever that raises to a result."""

import errno
import os
import shutil
import sys

from kiln.cli import parser, signals
from kiln.cli.result import Result
from kiln.util import home, progress
from kiln.util.errors import BadInput, Finding, KilnError, Refused, Unavailable

_INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    if argv is None and sys.getfilesystemencoding() != "utf-8":  # stacks and locks are UTF-8 in any locale
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    words = sys.argv[1:] if argv is None else argv
    own = words[: words.index("--")] if "--" in words else words
    signals.install()
    try:
        args = parser.build().parse_args(own)
        args.command = [*getattr(args, "command", []), *words[len(own) + 1 :]]
        args.json, progress.verbose = "--json" in own, "--verbose" in own
        result: Result = args.run(args)
    except (Exception, KeyboardInterrupt) as error:
        if "--debug" in own:
            raise
        result = _failure(error)
    result.show(as_json="--json" in own)
    return result.status


def _failure(error: BaseException) -> Result:
    if isinstance(error, KeyboardInterrupt):
        finding = Finding("error", "interrupted", "interrupted", "Run it again; finished steps are kept.")
        return Result(findings=[finding], status=_INTERRUPTED)
    if not isinstance(error, KilnError):
        error = _explained(error)
    return Result(error.fields, findings=error.findings, status=error.exit_status)


def _explained(error: BaseException) -> KilnError:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return _disk_full(error)
    if isinstance(error, OSError) and error.filename:
        return BadInput("file.access", f"{error.filename}: {error.strerror}", "Check the path and its permissions.")
    return Refused("internal", f"{type(error).__name__}: {error}", "This is a bug in kiln; --debug shows where.")


def _disk_full(error: OSError) -> KilnError:
    """A failed write does not say which file it was, so the fullest of the places that kiln writes to is named."""
    fixes = {
        str(home.root()): "Run `kiln clean --store`, or set KILN_HOME to a larger disk.",
        os.environ.get("TMPDIR", "/tmp"): "Free some space there, or set TMPDIR to a larger disk.",
    }
    fixes.setdefault(os.path.dirname(os.path.abspath(error.filename2 or error.filename or "x")), "Free some space.")
    fullest = min(filter(os.path.isdir, fixes), key=lambda folder: shutil.disk_usage(folder).free)
    return Unavailable("disk.full", f"the disk that holds {fullest} is full: {error.strerror}", fixes[fullest])
