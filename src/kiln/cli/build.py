"""kiln build"""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace

from kiln.cli import gate_options, stack_options
from kiln.cli.result import Result
from kiln.engine.client import Engine
from kiln.findings import KilnError
from kiln.gate import reports
from kiln.pipeline import build
from kiln.pipeline.session import Session, open_session
from kiln.stack.model import Stack

_NOTHING_BUILT = {"image": None, "tags": [], "verdict": "failed", "report": None}


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)
    parser.add_argument("--locked", action="store_true", help="refuse a lock that is missing or stale")
    parser.add_argument("--offline", action="store_true", help="use only the store, local folders and the engine")
    parser.add_argument("--no-cache", action="store_true", help="rebuild every layer, the OS stage too")
    gate_options.add(parser)


def run(args: Namespace) -> Result:
    options = build.Options(locked=args.locked, use_cache=not args.no_cache, gate=gate_options.options(args))
    try:
        stack = stack_options.stack(args)
        with open_session(offline=args.offline) as session:
            return build_one(stack, session, options)
    except KilnError as error:
        error.fields = _NOTHING_BUILT | error.fields
        raise


def build_one(stack: Stack, session: Session, options: build.Options) -> Result:
    built = build.build(stack, session, options)
    engine = session.engine()
    fields = {
        "image": built.image.id,
        "tags": built.tags,
        "verdict": built.report["verdict"],
        "report": built.report,
        "engine": {"kind": engine.kind, "version": engine.version, "command": engine.client_command},
    }
    findings = [*built.findings, *reports.findings(built.report)]
    return Result(fields, _describe(built, engine), findings, status=0 if built.tags else 1)


def _describe(built: build.Built, engine: Engine) -> str:
    name = built.tags[-1] if built.tags else built.image.id.removeprefix("sha256:")[:12]
    rows = [
        ("verdict", reports.summary(built.report)),
        ("tags", "  ".join(built.tags) or "none; earlier tags stay where they were"),
        ("report", str(reports.path_of(built.report["image"]))),
        ("engine", str(engine)),
        (
            "run it" if built.tags else "debug it",
            f"kiln run {name} -- {'kiln-selftest' if built.tags else 'bash'}",
        ),
        ("or", shlex.join([*engine.client_command, "run", "--rm", "-it", name])),
    ]
    return "\n".join(f"{label:<9}{text}" for label, text in rows)
