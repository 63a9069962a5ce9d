"""kiln run"""

import os
import shlex
import signal
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import replace

from kiln.cli import device_options, image_names
from kiln.cli.result import Result
from kiln.engine import command_line, container, foreground
from kiln.engine.session import Session
from kiln.host import allocate, image_needs, launch, probe, run_options
from kiln.host.probe import Host
from kiln.selftest import report_store
from kiln.site.config import Site
from kiln.util import home, progress
from kiln.util.errors import BadInput, Finding


def configure(parser: ArgumentParser) -> None:
    parser.usage = "kiln run [options] IMAGE [-- COMMAND...]"
    add = parser.add_argument
    add("image", metavar="IMAGE", help=image_names.HELP)
    add("command", metavar="COMMAND", nargs="*", help="default: the image's own; with --model, the stack's server")
    add_options(parser)
    add("--dry-run", action="store_true", help="print the plain `docker run` line, and start nothing")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    device_options.add_devices(parser)
    device_options.add_sharing(parser)
    add("-p", "--publish", action="append", default=[], metavar="[[IP:]HOST:]PORT", help="publish a port")
    add("--network", metavar="NAME", help="host, none, or one of the engine's")
    add("-u", "--user", metavar="UID[:GID]", help="default: the image's")
    add("-w", "--workdir", metavar="FOLDER", help="default: the image's")
    device_options.add_limits(parser)


def requests(args: Namespace, name: str) -> tuple[allocate.DeviceRequest, launch.Request]:
    if args.workdir and not args.workdir.startswith("/"):
        raise BadInput("usage", f"--workdir {args.workdir} is not an absolute path", "Name a folder in the container.")
    return replace(device_options.options(args).request, idle_only=False, strict=True), launch.Request(
        name,
        command=args.command,
        env=device_options.variables(args),
        volumes=args.volume,
        ports=[run_options.port(entry) for entry in args.publish],
        network=args.network,
        user=args.user,
        workdir=args.workdir,
        model=args.model,
        cpus=args.cpus,
        memory=args.memory,
    )


def run(args: Namespace) -> Result:
    cards, request = requests(args, args.image)
    with ExitStack() as cleanup:
        with home.in_use():  # not for longer: a server must not keep `kiln clean` waiting
            session = Session(Site.load(), cleanup)
            name, engine = image_names.of(args.image, session), session.engine()
            image, host = engine.require_image(name), probe.of_engine(engine)
            if image_needs.is_ours(image) and report_store.has_failed(digest := engine.config_digest(image)):
                progress.report(report_store.failed_here(digest, name))
            needs = image_needs.needs_on(host, engine, image, cards)
            allocation = allocate.decide(host, needs, cards, image.env, request.env)
            spec = _with_terminal(launch.container_of(engine, host, image, allocation, request), as_json=args.json)
            if args.dry_run:
                shown = replace(spec, image=name, host_config=engine.with_readable_mounts(spec.host_config))
                typed = {entry.partition("=")[0] for entry in args.env if "=" in entry}
                words = command_line.words(engine.client_command, shown, {*request.env} - typed - {*allocation.env})
                note = Finding("note", "run.env-file", "the line names the variables of --env-file: export them first")
                return Result({"command": words}, shlex.join(words), allocation.findings + [note] * bool(args.env_file))
            container_id = cleanup.enter_context(container.created(engine, spec))
        progress.report(*allocation.findings)
        status = foreground.run(engine, container_id, spec, stdout=2 if args.json else 1)
        findings = [_illegal_instruction(host)] if status == 128 + signal.SIGILL else []
    return Result({"status": status}, findings=findings, status=status)


def _with_terminal(spec: container.Container, *, as_json: bool) -> container.Container:
    stdin = foreground.stdin()
    return replace(spec, stdin=stdin, tty=stdin is not None and os.isatty(stdin) and os.isatty(1) and not as_json)


def _illegal_instruction(host: Host) -> Finding:
    lacking = [flag for flag, present in host.cpu_flags.items() if not present]
    cause = f"; this host's CPU lacks {', '.join(lacking)}" if lacking else ""
    return Finding(
        "error",
        "image.illegal-instruction",
        f"the command died of SIGILL, an illegal instruction{cause}",
        "A binary was probably built with -march=native on another CPU. `kiln test` shows which import it is.",
    )
