"""The `kiln-selftest` command."""

import argparse
import io
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

from kiln_selftest import keywords, manifest, output, parent_watchdog
from kiln_selftest.report import ALL_TIERS, TIERS, Report
from kiln_selftest.runner.session import Selection, Session
from kiln_selftest.serve import options as serve_options
from kiln_selftest.usage import UsageError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kiln-selftest", description="Test the image this runs in.")
    add = parser.add_argument
    add("--tier", action="append", choices=ALL_TIERS, help="run only this tier; may be repeated")
    add("-k", dest="keyword", metavar="EXPR", help="run only matching checks, as in: -k 'matmul or pins'")
    add("--json", action="store_true", help="print the report as JSON, and progress on stderr")
    add("--junit", type=Path, metavar="FILE", help="also write the report as JUnit XML")
    add("--manifest", type=Path, metavar="FILE", help=f"default: {manifest.DEFAULT_PATH}")
    add("--require-device", action="store_true", help="fail unless the stack's chip is present")
    add("--fragile", action="store_true", help="also run the canaries that may fault the card")
    serve_options.add(parser)
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    _divert_banners()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that no worker is left
    try:
        parent_watchdog.start()
        tempfile.tempdir = os.environ.pop("KILN_SELFTEST_SCRATCH", None)  # leaves /tmp to a server
        report = _run(options)
    except UsageError as error:
        print(f"kiln-selftest: {error}\nFix: {error.fix}", file=sys.stderr)
        if options.json:
            finding = {"severity": "error", "rule": "selftest.usage", "message": str(error), "fix": error.fix}
            print(json.dumps({"findings": [finding]}))
        return 2
    except KeyboardInterrupt:
        print("kiln-selftest: interrupted", file=sys.stderr)
        return 130
    print(json.dumps(report.to_json(), indent=1) if options.json else output.summary(report))
    return 1 if report.verdict == "failed" else 0


def _run(options: argparse.Namespace) -> Report:
    tiers = frozenset(options.tier or TIERS)
    progress = output.Progress(sys.stderr if options.json else sys.stdout)
    try:
        stack = manifest.load(options.manifest)
        for name, value in stack.serve.get("test_env", {}).items():  # for a run that kiln did not start
            os.environ.setdefault(name, value)
        serve = serve_options.configure(options, stack, tiers)
        selection = Selection(tiers, options.keyword, options.require_device, options.fragile, serve)
        _check_usage(selection, options.junit)
        session = Session(stack, options.manifest, selection, progress)
    except manifest.ManifestError as error:
        raise UsageError(str(error), "rebuild the image, or name another file with --manifest") from error
    report = session.run()
    progress.finish()
    if not report.checks:
        raise UsageError(f"no check matches -k {options.keyword!r}", "use part of an id, such as -k matmul")
    if options.junit:
        options.junit.write_bytes(output.junit(report))
    return report


def _check_usage(selection: Selection, junit: Path | None) -> None:
    """Refuse now what would otherwise spoil the end of a long run."""
    if selection.require_device and "device" not in selection.tiers:
        raise UsageError("--require-device needs the device tier", "add --tier device")
    try:
        tempfile.gettempdir()
    except OSError as error:
        raise UsageError("there is no writable temporary folder", "run with --tmpfs /tmp:exec") from error
    if selection.keyword:
        _check_keyword(selection.keyword)
    if junit:
        try:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.open("ab").close()
        except OSError as error:
            raise UsageError(f"cannot write {junit}: {error.strerror}", "give --junit another path") from error


def _check_keyword(keyword: str) -> None:
    try:
        keywords.selects(keyword, "")
    except Exception as error:
        fix = "join parts of ids with and, or, not and parentheses"
        raise UsageError(f"-k {keyword!r} is not an expression: {error}", fix) from error


def _divert_banners() -> None:
    """Send to stderr what the image's start-up hooks have printed, so that stdout holds the report alone."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    sys.stdout.flush()
    os.dup2(stdout, 1)
    os.close(stdout)
