"""Compose services: a self-test for each vendor, each stack's server, and a registry."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kiln.export import workloads
from kiln.export.workloads import Workload
from kiln.formats.manifest import HEALTH_CHECK, PAYLOAD
from kiln.host import allocate
from kiln.host.allocate import Allocation
from kiln.stack import devices
from kiln.stack import vendor as vendors
from kiln.stack.service import MODELS, TCP, Serve

REGISTRY_IMAGE = "docker.io/library/registry:2"

Service = dict[str, Any]

_USAGE = """\
  docker compose --profile {vendor} run --rm selftest-{vendor}
  MODEL=/path/to/model docker compose up {server}      # clients ask for the model "model"
  docker compose up registry

{variables}"""
_SERVICE_USAGE = """\
Written by `kiln export compose`.

  docker compose up
  docker compose run --rm selftest-{vendor}

{cards}PORT moves the published port."""
_VARIABLES = "PORT and REGISTRY_PORT move the published ports."


def of_shipped_stacks(registry_image: str = REGISTRY_IMAGE) -> str:
    """The file for every shipped stack. It does not depend on this host's cards."""
    services = {}
    for vendor in vendors.names():
        stacks = list(workloads.shipped(vendor))
        services[f"selftest-{vendor}"] = _selftest(stacks[0], None, None, f"${{IMAGE:-{stacks[0].image}}}")
        for each in filter(lambda workload: workload.server, stacks):
            services[_server_name(each)] = _server(each, None, f"${{IMAGE:-{each.image}}}")
    variables = f"IMAGE names another image that the engine has. DEVICES chooses cards (0).\n{_VARIABLES}"
    usage = _USAGE.format(vendor="cpu", server="serve-cpu-transformers", variables=variables)
    comment = f"Written by `kiln export compose`.\n\n{usage}"
    return _file(comment, services, f"${{REGISTRY_IMAGE:-{registry_image}}}")


def of_image(workload: Workload, allocation: Allocation | None, kit: Path | None, registry_image: str) -> str:
    """With a allocation, cards are passed as on this host. `kit` holds the self-test for an image that lacks it."""
    vendor = workload.needs.vendor
    services = {f"selftest-{vendor}": _selftest(workload, allocation, kit, workload.image)}
    cards = "DEVICES chooses cards (0). " if devices.load(vendor) and not allocation else ""
    if (server := workload.server) and (server.default or workload.model):
        services = {_server_name(workload): _whole_service(workload, server, allocation)} | services
        return workloads.as_yaml(_SERVICE_USAGE.format(vendor=vendor, cards=cards), {"services": services})
    if server:
        services[_server_name(workload)] = _server(workload, allocation, workload.image)
    usage = _USAGE.format(vendor=vendor, server=_server_name(workload), variables=cards + _VARIABLES)
    lines = [line for line in usage.splitlines() if workload.server or "MODEL=" not in line]
    return _file("\n".join(["Written by `kiln export compose`.", "", *lines]), services, registry_image)


def _file(comment: str, services: dict[str, Service], registry_image: str) -> str:
    registry = {
        "profiles": ["registry"],
        "image": registry_image,
        "ports": ["127.0.0.1:${REGISTRY_PORT:-5000}:5000"],
        "volumes": ["registry:/var/lib/registry"],
    }
    return workloads.as_yaml(comment, {"services": services | {"registry": registry}, "volumes": {"registry": {}}})


def _server_name(workload: Workload) -> str:
    return f"serve-{workload.needs.vendor}-{workload.stack}"


def _selftest(workload: Workload, allocation: Allocation | None, kit: Path | None, image: str) -> Service:
    program = ["kiln-selftest"]
    if workload.python:
        program = [workload.python, f"{PAYLOAD}/kiln_selftest/__main__.py", f"--manifest={PAYLOAD}/manifest.json"]
    service = _service(workload, allocation, workload.needs.vendor, image, [f"{kit}:{PAYLOAD}:ro"] if kit else [])
    # As a command, the flag gives way to the user's own, such as `--tier image`.
    return service | {"network_mode": "none", "entrypoint": _literal(program), "command": ["--require-device"]}


def _server(workload: Workload, allocation: Allocation | None, image: str) -> Service:
    server = workload.server
    assert server
    service = _service(workload, allocation, _server_name(workload), image, [])
    model = {"type": "bind", "source": "${MODEL:-./model}", "target": f"{MODELS}/model", "read_only": True}
    return service | {
        "working_dir": MODELS,
        "command": _literal(server.words(model="model", host="0.0.0.0", port=server.port)),
        "volumes": [*service.get("volumes", []), model | {"bind": {"create_host_path": False}}],
        **_port_and_health(server),
    }


def _whole_service(workload: Workload, server: Serve, allocation: Allocation | None) -> Service:
    """For an image that needs no model from outside. With no profile, so that a bare `up` starts it."""
    service = _service(workload, allocation, None, workload.image, [])
    if server.default:  # its /tmp is a volume. A tmpfs would be noexec, and Inductor loads what it compiles there.
        return service | {"read_only": server.read_only} | _port_and_health(server)
    command = server.words(model=workload.model, host="0.0.0.0", port=server.port)
    return service | {"command": _literal(command)} | _port_and_health(server)


def _port_and_health(server: Serve) -> Service:
    url = f"http://127.0.0.1:{server.port}{server.health}"
    script = f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open({json.dumps(url)})"
    if server.health == TCP:
        script = f"import socket; socket.create_connection(('127.0.0.1', {server.port}))"
    probe = [HEALTH_CHECK, str(server.port), server.health] if server.default else ["python3", "-c", script]
    return {
        "ports": [f"127.0.0.1:${{PORT:-{server.port}}}:{server.port}"],
        "healthcheck": {"test": _literal(["CMD", *probe]), "start_period": f"{server.timeout:g}s"},
    }


def _service(
    workload: Workload, allocation: Allocation | None, profile: str | None, image: str, binds: list[str]
) -> Service:
    if allocation:
        env, config = (
            dict(zip(allocation.env, _literal(list(allocation.env.values())), strict=True)),
            allocation.host_config,
        )
    elif data := devices.load(workload.needs.vendor):
        env, config = allocate.through_runtime(data, "${DEVICES:-0}", workload.env)
    else:
        env, config = {}, Allocation().host_config
    service = {
        "profiles": profile and [profile],
        "image": image,
        "pull_policy": "never" if workload.is_local else None,
        **{key: config.get(key) for key in ("runtime", "shm_size", "group_add", "devices")},
        "deploy": _reservations(config),
        "environment": env,
        "volumes": _literal([*config.get("binds", []), *binds]),
    }
    return {key: value for key, value in service.items() if value}


def _reservations(config: Mapping[str, Any]) -> dict[str, Any] | None:
    requests = [
        {"device_ids": request["DeviceIDs"], "capabilities": ["gpu"]}
        | ({"driver": request["Driver"]} if request["Driver"] else {})
        for request in config.get("device_requests", [])
    ]
    return {"resources": {"reservations": {"devices": requests}}} if requests else None


def _literal(words: list[str]) -> list[str]:
    """Compose would read a dollar sign as the start of a variable."""
    return [word.replace("$", "$$") for word in words]
