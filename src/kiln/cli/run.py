"""kiln run"""

import os
import shlex
import signal
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import replace

from kiln.cli import device_options
from kiln.cli.result import Result
from kiln.engine import command_line, container, foreground
from kiln.engine.base import Engine, Image
from kiln.engine.connect import connect
from kiln.formats.manifest import INIT
from kiln.host import allocate, image_needs, models, probe, run_options
from kiln.host.probe import Host
from kiln.host.run_options import Port
from kiln.selftest import report_store
from kiln.site.config import Site
from kiln.stack.service import MODELS
from kiln.util import home, progress
from kiln.util.errors import BadInput, Finding

_LOOPBACK, _EVERYWHERE = "127.0.0.1", "0.0.0.0"


def configure(parser: ArgumentParser) -> None:
    parser.usage = "kiln run [options] IMAGE [-- COMMAND...]"
    add = parser.add_argument
    add("image", metavar="IMAGE")
    add("command", metavar="COMMAND", nargs="*", help="default: the image's own; with --model, the stack's server")
    device_options.add_devices(parser)
    device_options.add_sharing(parser)
    add("-p", "--publish", action="append", default=[], metavar="[[IP:]HOST:]PORT", help="publish a port")
    add("--network", metavar="NAME", help="host, none, or one of the engine's")
    add("-u", "--user", metavar="UID[:GID]", help="default: the image's")
    add("-w", "--workdir", metavar="FOLDER", help="default: the image's")
    add("--dry-run", action="store_true", help="print the plain `docker run` line, and start nothing")


def run(args: Namespace) -> Result:
    request = replace(device_options.options(args).request, idle_only=False, strict=True)
    env, ports = run_options.variables(args.env), [run_options.port(entry) for entry in args.publish]
    if args.workdir and not args.workdir.startswith("/"):
        raise BadInput("usage", f"--workdir {args.workdir} is not an absolute path", "Name a folder in the container.")
    with ExitStack() as cleanup:
        with home.in_use():  # not for longer: a server must not keep `kiln clean` waiting
            engine = cleanup.enter_context(connect(Site.load()))
            image, host = engine.require_image(args.image), probe.of_engine(engine)
            if image_needs.is_ours(image) and report_store.has_failed(digest := engine.config_digest(image)):
                progress.report(report_store.failed_here(digest, args.image))
            allocation = allocate.decide(
                host, image_needs.needs_on(host, engine, image, request), request, image.env, env
            )
            spec = _container(args, engine, host, image, replace(allocation, env=env | allocation.env), ports)
            if args.dry_run:
                inherited = [entry for entry in args.env if entry in env and entry not in allocation.env]
                shown = replace(spec, image=args.image, host_config=engine.with_readable_mounts(spec.host_config))
                words = command_line.words(engine.client_command, shown, inherited)
                return Result({"command": words}, shlex.join(words), allocation.findings)
            container_id = cleanup.enter_context(container.created(engine, spec))
        progress.report(*allocation.findings)
        status = foreground.run(engine, container_id, spec, stdout=2 if args.json else 1)
        findings = [_illegal_instruction(host)] if status == 128 + signal.SIGILL else []
    return Result({"status": status}, findings=findings, status=status)


def _container(
    args: Namespace, engine: Engine, host: Host, image: Image, allocation: allocate.Allocation, ports: list[Port]
) -> container.Container:
    network = args.network or (None if engine.has_bridge else "host")
    command = args.command or [*(image.config.get("Entrypoint") or []), *(image.config.get("Cmd") or [])]
    binds, workdir = [run_options.volume(entry, remote=host.is_remote) for entry in args.volume], args.workdir
    is_service = command[:1] == [INIT]
    server = image_needs.server_of(engine, image) if (args.model or is_service) and not args.command else None
    name = image_needs.baked_model(engine, image) if server and not args.model else ""
    if args.model and not (args.command or server):
        raise BadInput("usage", f"{args.image} declares no server", "Add [serve] to its stack, or give a command.")
    if args.model:
        model = models.mount(args.model, remote=host.is_remote)
        binds, workdir = binds + model.binds, workdir or (None if is_service else MODELS)
        name = model.name if workdir == MODELS else f"{MODELS}/{model.name}"
        command = [word.replace("{model}", name) for word in command]
    if server:
        door = next((port for port in ports if port.inside == server.port), Port(_LOOPBACK, server.port, server.port))
        ports = [port for port in ports if port != door] + ([] if network in ("host", "none") else [door])
        listening = (door.address or _EVERYWHERE, door.outside) if network == "host" else (_EVERYWHERE, door.inside)
        entrypoint = image.config["Entrypoint"] if is_service else []
        command = [*entrypoint, *server.words(model=name, host=listening[0], port=listening[1])]
        url = f"http://{door.address or _EVERYWHERE}:{door.outside}"
        progress.say(f"{name} will be served at {url}/v1" if args.model else f"the server will be at {url}")
    if not command:
        raise BadInput("usage", f"{args.image} has no command of its own", "Give one after `--`.")

    # Without an init, a command that sets no handler would not end on Ctrl-C.
    host_config = allocation.with_binds(binds) | ({"init": True} if host.has_init else {})
    if published := _published(ports, network):
        host_config["port_bindings"] = run_options.bindings(published)
    stdin = foreground.stdin()
    tty = stdin is not None and os.isatty(stdin) and os.isatty(1) and not args.json
    return container.Container(
        image.id, command, network, allocation.env, args.user, workdir, host_config=host_config, stdin=stdin, tty=tty
    )


def _published(ports: list[Port], network: str | None) -> list[Port]:
    if ports and network == "none":
        raise BadInput("usage", "a container with no network has no ports", "Leave out --publish or --network.")
    if network != "host":
        return ports
    if any(port.address or port.outside != port.inside for port in ports):
        message = "the container is on the host's network, where a port cannot be moved or bound to one address"
        raise BadInput("usage", message, "Leave out --publish, and tell the command itself where to listen.")
    return []


def _illegal_instruction(host: Host) -> Finding:
    lacking = [flag for flag, present in host.cpu_flags.items() if not present]
    cause = f"; this host's CPU lacks {', '.join(lacking)}" if lacking else ""
    return Finding(
        "error",
        "image.illegal-instruction",
        f"the command died of SIGILL, an illegal instruction{cause}",
        "A binary was probably built with -march=native on another CPU. `kiln test` shows which import it is.",
    )
