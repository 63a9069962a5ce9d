"""kiln build"""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from kiln.build import pipeline
from kiln.cli import device_options, stack_options
from kiln.cli.result import Result, table
from kiln.engine.client import Engine
from kiln.engine.session import Session, open_session
from kiln.formats import reports
from kiln.site.config import Site
from kiln.stack.schema import Stack
from kiln.util import platforms, progress
from kiln.util.errors import BadInput, Finding, KilnError

_NOTHING_BUILT: dict[str, object] = {"image": None, "tags": [], "verdict": "failed", "report": None}


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser, optional=True)
    add = parser.add_argument
    add("--all", action="store_true", help="every shipped stack on every chip; STACK and --chip narrow it")
    add("--locked", action="store_true", help="refuse a lock that is missing or stale")
    add("--offline", action="store_true", help="use only the store, local folders and the engine")
    add("--no-cache", action="store_true", help="rebuild every layer, the OS stage too")
    device_options.add(parser)
    add = parser.add_argument_group("on another machine's BuildKit").add_argument
    add("--builder", metavar="NAME", help="a builder from `docker buildx ls`")
    add("--registry", metavar="HOST[/PATH]", help="where its staging repository is; default: `registry` in kiln.toml")
    add("--cache-from", metavar="REPOSITORY", help="read BuildKit's cache there")
    add("--cache-to", metavar="REPOSITORY", help="write it there")


def run(args: Namespace) -> Result:
    try:
        _check_usage(args)
        options = pipeline.Options(locked=args.locked, use_cache=not args.no_cache, gate=device_options.options(args))
        stacks = _matrix(args) if args.all else [stack_options.stack(args, ask_engine=True)]
        with open_session(offline=args.offline) as session:
            if args.builder:
                options = replace(options, make=_on_builder(args, session.site))
            return _build_all(stacks, session, options) if args.all else _build_one(stacks[0], session, options)
    except KilnError as error:
        error.fields = _NOTHING_BUILT | error.fields
        raise


def _check_usage(args: Namespace) -> None:
    if not (args.stack or args.all):
        raise BadInput("usage", "name a STACK, or give --all", "`kiln list` shows the stacks.")
    if (args.registry or args.cache_from or args.cache_to) and not args.builder:
        raise BadInput("usage", "--registry, --cache-from and --cache-to go with --builder", "Name a builder too.")
    if args.builder and args.offline:
        raise BadInput("usage", "--builder needs a registry, and --offline forbids one", "Give one of them.")


def _matrix(args: Namespace) -> list[Stack]:
    from kiln.build import matrix

    return matrix.stacks(args.stack, args.chip, platforms.parse(args.platform) if args.platform else platforms.native())


def _on_builder(args: Namespace, site: Site) -> pipeline.Maker:
    from kiln.build import remote
    from kiln.engine.remote_builder import Builder, Cache
    from kiln.registry import oras

    staging = remote.staging(oras.prefix(site, args.registry), site)
    cache = remote.checked(Cache(args.cache_from, args.cache_to))
    return remote.Isolated(Builder.named(args.builder, site), staging, cache)


def _build_all(stacks: list[Stack], session: Session, options: pipeline.Options) -> Result:
    """One stack's failure does not stop the others."""
    session.engine()  # but without an engine they would all fail alike
    builds, findings, rows, statuses = [], [], [("STACK", "CHIP", "VERDICT", "")], set()
    for stack in stacks:
        try:
            result = _build_one(stack, session, options)
        except KilnError as error:
            progress.say(f"{stack.id} for {stack.chip} is not built: {str(error).splitlines()[0]}")
            result = Result(_NOTHING_BUILT, findings=error.findings, status=error.exit_status)
        name = f"{stack.id} for {stack.chip}"
        findings += [Finding(each.severity, each.rule, f"{name}: {each.message}", each.fix) for each in result.findings]
        builds.append({"stack": stack.id, "chip": stack.chip, "platform": stack.platform.name, **result.fields})
        errors = [each.rule for each in result.findings if each.severity == "error"]
        rows.append((stack.id, stack.chip, result.fields["verdict"], (result.fields["tags"] or errors or [""])[-1]))
        statuses.add(result.status)
    # A refusal needs a change, where a missing source may only need another try.
    return Result({"builds": builds}, table(rows), findings, min(statuses - {0}, default=0))


def _build_one(stack: Stack, session: Session, options: pipeline.Options) -> Result:
    built = pipeline.build(stack, session, options)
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


def _describe(built: pipeline.Built, engine: Engine) -> str:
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
