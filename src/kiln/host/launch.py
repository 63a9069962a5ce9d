"""The container of `kiln run`: a command, or the image's server as it is deployed."""

import re
from dataclasses import dataclass, field, replace

import msgspec

from kiln.engine.base import Engine, Image
from kiln.engine.container import Container
from kiln.formats.lockfile import MODELS
from kiln.host import image_needs, models, run_options, service_runtime
from kiln.host.allocate import Allocation
from kiln.host.probe import Host
from kiln.host.run_options import Port
from kiln.host.service_runtime import ALL_ADDRESSES, ServiceRuntime
from kiln.stack.service import TCP, Serve
from kiln.util import progress
from kiln.util.errors import BadInput

_LOOPBACK = "127.0.0.1"
_BLANK = re.compile(r"(?<![^\s=:])\{(model|host|port)\}(?![^\s:/])")  # not the braces of a script's own


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    name: str  # of the image
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    volumes: list[str] = field(default_factory=list)
    ports: list[Port] = field(default_factory=list)
    network: str | None = None
    user: str | None = None
    workdir: str | None = None
    model: str | None = None
    cpus: float | None = None
    memory: str | None = None
    is_tested: bool = False  # the self-test will start the server, in the same container


def container_of(engine: Engine, host: Host, image: Image, allocation: Allocation, request: Request) -> Container:
    request = replace(request, network=request.network or (None if engine.has_bridge else "host"))
    runtime = service_runtime.of(engine, image, request.name, request.user).with_limits(request.cpus, request.memory)
    is_service = image_needs.is_server(image)
    if request.command:
        runtime = replace(runtime, server=msgspec.structs.replace(runtime.server, command=request.command))
    blanks = {blank for word in request.command for blank in _BLANK.findall(word)}
    is_serving = request.is_tested or (blanks & {"host", "port"} if request.command else is_service or request.model)

    binds, workdir = [run_options.volume(entry, remote=host.is_remote) for entry in request.volumes], request.workdir
    binds += models.unbaked_binds(engine, image, binds, remote=host.is_remote)
    model = runtime.model
    if request.model:
        if not request.command:
            require_model_blank(runtime.server, request.name)
        mounted = models.mount(request.model, remote=host.is_remote)
        binds, workdir = binds + mounted.binds, workdir or (None if is_service else MODELS)
        model = mounted.name if workdir == MODELS else f"{MODELS}/{mounted.name}"
    elif "model" in blanks and not model:
        raise BadInput("usage", f"{request.name} has no model for the command's {{model}}", "Add --model.")

    # Without an init, a command that sets no handler would not end on Ctrl-C.
    config = allocation.with_binds(binds) | runtime.limits | ({"init": True} if host.has_init else {})
    own = [*(image.config.get("Entrypoint") or []), *(image.config.get("Cmd") or [])]
    command = request.command or own
    if request.model or "model" in blanks:
        command = [word.replace("{model}", model) for word in command]
    env = request.env | allocation.env
    spec = Container(image.id, command, request.network, env, request.user, workdir, host_config=config)
    if is_serving:
        return _serving(spec, engine, image, runtime, model, request)
    if not command:
        raise BadInput("usage", f"{request.name} has no command of its own", "Give one after `--`.")
    return _with_ports(spec, request.ports)


def require_model_blank(server: Serve, name: str) -> None:
    if not server.command:
        raise BadInput("usage", f"{name} declares no server", "Add [serve] to its stack, or give a command.")
    if not server.has_blank("model"):
        message = f"the server of {name} has no {{model}} in its command, so it would not serve the one from --model"
        raise BadInput("usage", message, "Leave out --model, or give a command with {model} after `--`.")


def _serving(
    spec: Container, engine: Engine, image: Image, runtime: ServiceRuntime, model: str, request: Request
) -> Container:
    server, ports = runtime.server, request.ports
    asked = next((port for port in ports if (port.inside, port.protocol) == (server.port, "tcp")), None)
    door = asked or Port(_LOOPBACK, server.port, server.port)
    ports = [port for port in ports if port != asked or spec.network == "none"]
    address, port = ALL_ADDRESSES, server.port
    if spec.network == "host":
        door = _on_host_network(server, door, is_asked=asked is not None)
        address, port = door.address or ALL_ADDRESSES, door.outside
    elif spec.network != "none":
        ports.append(door)

    entrypoint = image.config["Entrypoint"][: 1 if request.command else None] if image_needs.is_server(image) else []
    command = [*entrypoint, *server.words(model=model, host=address, port=port)]
    spec = replace(spec, command=command, stop_signal=server.stop_signal, stop_grace=server.stop_grace)
    if entrypoint or (runtime.is_deployable and not request.command):
        config = runtime.confined(spec.host_config, engine.kind, for_selftest=request.is_tested)
        if spec.network == "host":  # whose settings are not the container's to change
            config.pop("sysctls", None)
        spec = replace(spec, host_config=config)
    spec = _with_ports(spec, ports)
    progress.report(*runtime.unset_variables({*image.env, *spec.env}, "If it needs them, add --env or --env-file."))
    if spec.network == "none":
        return service_runtime.with_host_name(spec)
    shown = f"[{door.address}]" if ":" in door.address else door.address or ALL_ADDRESSES
    url = f"{'tcp' if server.health == TCP else 'http'}://{shown}:{door.outside}"
    is_model_served = request.model and server.has_blank("model")
    progress.say(f"{model} will be served at {url}/v1" if is_model_served else f"the server will be at {url}")
    return spec


def _on_host_network(server: Serve, door: Port, *, is_asked: bool) -> Port:
    """Where the server will listen. No engine stands in between, so only its command's blanks can move it."""
    wanted = {"host": door.address not in ("", ALL_ADDRESSES), "port": door.outside != door.inside}
    lacking = [f"{{{blank}}}" for blank, is_wanted in wanted.items() if is_wanted and not server.has_blank(blank)]
    if lacking and is_asked:
        message = f"on the host's network only the server's command can choose its address, and it has no {lacking[0]}"
        raise BadInput("usage", message, f"Put {' and '.join(lacking)} in the command, or leave out --publish.")
    if lacking:
        message = "the server is on the host's network and its command has no {host}, so other machines may reach it"
        fix = "To keep it to this machine, put {host} in the command, as in --host {host} or --bind {host}:{port}."
        progress.warn("run.exposed", message, fix)
    return door._replace(address="") if lacking else door


def _with_ports(spec: Container, ports: list[Port]) -> Container:
    if ports and spec.network == "none":
        raise BadInput("usage", "a container with no network has no ports", "Leave out --publish or --network.")
    if ports and spec.network != "host":
        return replace(spec, host_config={**spec.host_config, "port_bindings": run_options.bindings(ports)})
    if any(port.address or port.outside != port.inside for port in ports):
        message = "the container is on the host's network, where a port cannot be moved or bound to one address"
        raise BadInput("usage", message, "Leave out --publish, and tell the command itself where to listen.")
    return spec
