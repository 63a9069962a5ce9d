"""kiln build"""

import os
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kiln.build import pipeline, remote
from kiln.cli import device_options, stack_options
from kiln.cli.result import Result, table
from kiln.engine.base import Engine
from kiln.engine.remote_builder import Builder, Cache
from kiln.engine.session import Session, open_session
from kiln.formats.reports import Report
from kiln.host import image_needs
from kiln.maintenance import size
from kiln.release import resolve
from kiln.selftest import junit, report_store
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.stack.service import ImageConfig
from kiln.util import progress, secrets
from kiln.util.errors import BadInput, Finding, KilnError, Refused
from kiln.util.files import human_size

_NOTHING_BUILT: dict[str, object] = {"image": None, "tags": [], "verdict": "failed", "report": None}


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser, optional=True)
    add = parser.add_argument
    add("--all", action="store_true", help="every shipped stack on every chip; STACK and --chip narrow it")
    add("--locked", action="store_true", help="refuse a lock that is missing or stale, and missing answers")
    add("--offline", action="store_true", help="use only the store, local folders and the engine")
    add("--no-cache", action="store_true", help="rebuild every layer, the OS stage too")
    add("--label", action="append", default=[], metavar="NAME=VALUE", help="add a label; it changes no layer")
    add("--junit", type=Path, metavar="FILE", help="also write the result as JUnit XML")
    device_options.add(parser)
    add = parser.add_argument_group("on another machine's BuildKit").add_argument
    add("--builder", metavar="NAME", help="a builder from `docker buildx ls`")
    add("--registry", metavar="HOST[/PATH]", help="where its staging repository is; default: `registry` in kiln.toml")
    add("--cache-from", metavar="REPOSITORY", help="read BuildKit's cache there")
    add("--cache-to", metavar="REPOSITORY", help="write it there")


def run(args: Namespace) -> Result:
    try:
        _check_usage(args)
        options = pipeline.Options(
            locked=args.locked,
            use_cache=not args.no_cache,
            labels=_labels(args.label),
            selftest=device_options.options(args),
        )
        with junit.written_to(args.junit) as reports, open_session(offline=args.offline) as session:
            stacks = stack_options.stacks(args, session)
            if args.builder:
                options = replace(options, builder=_on_builder(args, session.site))
            result = _build_all(stacks, session, options) if args.all else _build_one(stacks[0], session, options)
            reports.update(_reports_in(result, stacks))
            return result
    except KilnError as error:
        error.fields = _NOTHING_BUILT | error.fields
        raise


def _check_usage(args: Namespace) -> None:
    if (args.registry or args.cache_from or args.cache_to) and not args.builder:
        raise BadInput("usage", "--registry, --cache-from and --cache-to go with --builder", "Name a builder too.")
    if args.builder and args.offline:
        raise BadInput("usage", "--builder needs a registry, and --offline forbids one", "Give one of them.")


def _labels(entries: list[str]) -> dict[str, str]:
    labels = dict(entry.partition("=")[::2] for entry in entries)
    try:
        if not all("=" in entry for entry in entries):
            raise ValueError("it takes NAME=VALUE")
        ImageConfig(labels=labels)
    except ValueError as error:
        raise BadInput("usage", f"--label: {error}", "Write it as in --label team=search.") from error
    if secret := next((name for name, value in labels.items() if secrets.is_secret(name, value)), None):
        raise Refused("stack.secret", f"the label {secret} looks as if it holds a secret", "Leave it out.")
    return labels


def _on_builder(args: Namespace, site: Site) -> remote.RemoteBuilder:
    staging = remote.staging(resolve.prefix(site, args.registry), site)
    cache = remote.checked(Cache(args.cache_from, args.cache_to))
    return remote.RemoteBuilder(Builder.named(args.builder, site), staging, cache)


def _build_all(stacks: list[Stack], session: Session, options: pipeline.Options) -> Result:
    """One stack's failure does not stop the others."""
    session.engine()  # but without an engine they would all fail alike
    builds, findings, rows, statuses = [], [], [("STACK", "CHIP", "VERDICT", "")], set()
    for stack in stacks:
        name = _name_of(stack)
        try:
            with progress.about(name):
                result = _build_one(stack, session, options)
        except KilnError as error:
            progress.say(f"{name} is not built: {str(error).splitlines()[0]}")
            result = Result(_NOTHING_BUILT, findings=error.findings, status=error.exit_status)
        findings += [Finding(each.severity, each.rule, f"{name}: {each.message}", each.fix) for each in result.findings]
        builds.append({"stack": stack.id, "chip": stack.chip, "platform": stack.platform.name, **result.fields})
        errors = [each.rule for each in result.findings if each.severity == "error"]
        rows.append((stack.id, stack.chip, result.fields["verdict"], (result.fields["tags"] or errors or [""])[-1]))
        statuses.add(result.status)
    # A refusal needs a change, where a missing source may only need another try.
    return Result({"builds": builds}, table(rows), findings, min(statuses - {0}, default=0))


def _build_one(stack: Stack, session: Session, options: pipeline.Options) -> Result:
    return result_of(stack, pipeline.build(stack, session, options), session.engine())


def _name_of(stack: Stack) -> str:
    return f"{stack.id} for {stack.chip}"


def _reports_in(result: Result, stacks: list[Stack]) -> Iterator[tuple[str, Report]]:
    """A stack of --all that never reached its self-test gets a report of its errors."""
    for name, built in zip(map(_name_of, stacks), result.fields.get("builds", [result.fields]), strict=True):
        errors = "\n".join(each.message for each in result.findings if each.message.startswith(f"{name}: "))
        yield name, Report.of(built["report"]) if built["report"] else Report.of_failure(errors)


def result_of(stack: Stack, built: pipeline.Built, engine: Engine) -> Result:
    unpacked = size.of_layers(engine, built.image)
    fields = {
        "image": built.image.id,
        "tags": built.tags,
        "verdict": built.report.verdict,
        "bytes": unpacked,
        "report": built.report.document,
        "engine": {"kind": engine.kind, "version": engine.version, "command": engine.client_command},
    }
    record = shlex.join(["kiln", "record", os.path.relpath(stack.path)])  # a name that the self-test does not know
    findings = [
        Finding(
            each.severity, each.rule, *(text.replace("kiln record STACK", record) for text in (each.message, each.fix))
        )
        for each in built.report.findings
    ]
    return Result(fields, _describe(built, unpacked, engine), findings, status=0 if built.tags else 1)


def _describe(built: pipeline.Built, unpacked: int, engine: Engine) -> str:
    name = built.tags[-1] if built.tags else built.image.id.removeprefix("sha256:")[:12]
    is_server = image_needs.is_server(built.image)
    command = " -- bash" if not built.tags else "" if is_server else " -- kiln-selftest"
    ports = built.image.config.get("ExposedPorts") or {} if is_server else {}
    published = [f"--publish=127.0.0.1:{port.partition('/')[0]}:{port.removesuffix('/tcp')}" for port in ports]
    rows = [
        ("verdict", built.report.summary),
        ("tags", "  ".join(built.tags) or "none"),
        *([("commit", str(built.report.source))] if built.report.source else []),
        ("size", f"{human_size(unpacked)} unpacked; see `kiln size {name}`"),
        ("report", str(report_store.path_of(built.report.image))),
        ("run it" if built.tags else "debug it", f"kiln run {name}{command}"),
        ("or", shlex.join([*engine.client_command, "run", "--rm", "-it", *published, name])),
    ]
    return "\n".join(f"{label:<9}{text}" for label, text in rows)
