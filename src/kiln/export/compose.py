"""Compose services: a self-test for each vendor, each stack's server, and a registry."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kiln.export import workloads
from kiln.export.configuration import Configuration
from kiln.export.workloads import Workload
from kiln.export.yaml_text import as_yaml
from kiln.formats.lockfile import MODELS
from kiln.formats.manifest import HEALTH_CHECK, PAYLOAD
from kiln.host import allocate, run_options
from kiln.host.allocate import Allocation
from kiln.host.service_runtime import ALL_ADDRESSES, HOST_ADDRESS, HOST_NAME
from kiln.stack import devices
from kiln.stack import vendor as vendors
from kiln.stack.service import TCP, Serve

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
        services[f"selftest-{vendor}"] = _selftest(
            stacks[0], None, None, f"${{IMAGE:-{stacks[0].image}}}", Configuration()
        )
        for each in filter(lambda workload: workload.runtime.server.command, stacks):
            services[_server_name(each)] = _server(each, None, f"${{IMAGE:-{each.image}}}", Configuration())
    variables = f"IMAGE names another image that the engine has. DEVICES chooses cards (0).\n{_VARIABLES}"
    usage = _USAGE.format(vendor="cpu", server="serve-cpu-transformers", variables=variables)
    comment = f"Written by `kiln export compose`.\n\n{usage}"
    return _file(comment, services, f"${{REGISTRY_IMAGE:-{registry_image}}}")


def of_image(
    workload: Workload,
    allocation: Allocation | None,
    payload: Path | None,
    registry_image: str,
    given: Configuration | None = None,
) -> str:
    """With an allocation, cards are passed as on this host. `payload` is the self-test, for an image that lacks it."""
    vendor, runtime, given = workload.needs.vendor, workload.runtime, given or Configuration()
    # The server's volumes and keys are not for a test to use, unless there is nothing else.
    tested_with = Configuration() if runtime.server.command else given
    services = {f"selftest-{vendor}": _selftest(workload, allocation, payload, workload.image, tested_with)}
    cards = "DEVICES chooses cards (0). " if devices.load(vendor) and not allocation else ""
    server = (
        {_server_name(workload): _server(workload, allocation, workload.image, given)} if runtime.server.command else {}
    )
    if runtime.is_deployable:
        return _file(_SERVICE_USAGE.format(vendor=vendor, cards=cards), server | services)
    usage = _USAGE.format(vendor=vendor, server=_server_name(workload), variables=cards + _VARIABLES)
    lines = [line for line in usage.splitlines() if server or "MODEL=" not in line]
    return _file("\n".join(["Written by `kiln export compose`.", "", *lines]), services | server, registry_image)


def _file(comment: str, services: dict[str, Service], registry_image: str | None = None) -> str:
    registry = {
        "profiles": ["registry"],
        "image": registry_image,
        "ports": ["127.0.0.1:${REGISTRY_PORT:-5000}:5000"],
        "volumes": ["registry:/var/lib/registry"],
    }
    services = services | ({"registry": registry} if registry_image else {})
    mounts = [mount for service in services.values() for mount in service.get("volumes", []) if isinstance(mount, str)]
    named: dict[str, Any] = {mount.partition(":")[0]: {} for mount in mounts if not mount.startswith("/")}
    return as_yaml(comment, {"services": services} | ({"volumes": named} if named else {}))


def _server_name(workload: Workload) -> str:
    return f"serve-{workload.needs.vendor}-{workload.stack}"


def _selftest(
    workload: Workload, allocation: Allocation | None, payload: Path | None, image: str, given: Configuration
) -> Service:
    runtime, program = workload.runtime, ["kiln-selftest"]
    if workload.python:
        program = [workload.python, f"{PAYLOAD}/kiln_selftest/__main__.py", f"--manifest={PAYLOAD}/manifest.json"]
    given = replace(given, volumes=[*given.volumes, *([f"{payload}:{PAYLOAD}:ro"] if payload else [])])
    if runtime.server.default:
        given = replace(given, env=runtime.server.test_env | runtime.selftest_env)
    service = _service(workload, allocation, workload.needs.vendor, image, given)
    if secrets := dict.fromkeys(runtime.server.test_secrets):  # optional, or `docker compose up` would ask for them
        service["environment"] = service.get("environment", {}) | secrets
    if runtime.server.default:
        service |= _confinement(workload, given, for_selftest=True)
        service |= {"hostname": HOST_NAME, "extra_hosts": {HOST_NAME: HOST_ADDRESS}}
    # As a command, the flag gives way to the user's own, such as `--tier image`.
    return service | {"network_mode": "none", "entrypoint": _literal(program), "command": ["--require-device"]}


def _server(workload: Workload, allocation: Allocation | None, image: str, given: Configuration) -> Service:
    """One that needs no model from outside has no profile, so that a bare `up` starts it."""
    runtime, server = workload.runtime, workload.runtime.server
    service = _service(workload, allocation, None if runtime.is_deployable else _server_name(workload), image, given)
    if not server.default:
        words = server.words(model=runtime.model or "model", host=ALL_ADDRESSES, port=server.port)
        service["command"] = _literal(words)
    if runtime.is_deployable:
        service |= _confinement(workload, given)
    else:
        model = {"type": "bind", "source": "${MODEL:-./model}", "target": f"{MODELS}/model", "read_only": True}
        volumes = [*service.get("volumes", []), model | {"bind": {"create_host_path": False}}]
        service |= {"working_dir": MODELS, "volumes": volumes}
    stopping = {"stop_signal": server.stop_signal, "stop_grace_period": f"{server.stop_grace}s"}
    return service | runtime.limits | stopping | _port_and_health(server)


def _confinement(workload: Workload, given: Configuration, *, for_selftest: bool = False) -> Service:
    settings = workload.runtime.confined({"binds": given.volumes}, for_selftest=for_selftest)
    del settings["binds"]
    return settings | ({"tmpfs": list(map(":".join, settings["tmpfs"].items()))} if "tmpfs" in settings else {})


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
    workload: Workload, allocation: Allocation | None, profile: str | None, image: str, given: Configuration
) -> Service:
    if allocation:
        env, config = _literal_values(allocation.env), allocation.host_config
    elif data := devices.load(workload.needs.vendor):
        env, config = allocate.through_runtime(data, "${DEVICES:-0}", workload.env)
        if data.groups and workload.runtime.is_unprivileged:  # or it would find no card, and might fall back to the CPU
            unless_set = f"-{data.default_gid}" if data.default_gid else f"?the output of stat -c %g {data.cards}"
            config = {**config, "group_add": [f"${{CARD_GROUP:{unless_set}}}"]}
    else:
        env, config = {}, Allocation().host_config
    service = {
        "profiles": profile and [profile],
        "image": image,
        "pull_policy": "never" if workload.is_local else None,
        **{key: config.get(key) for key in ("runtime", "shm_size", "group_add", "devices")},
        "deploy": _reservations(config),
        "env_file": _literal([str(file) for file in given.env_files]),
        "environment": _literal_values(given.env) | {name: f"${{{name}?}}" for name in given.passed_on} | env,
        "volumes": [*_literal([*config.get("binds", []), *given.volumes]), *_unbaked_models(workload, given)],
    }
    return {key: value for key, value in service.items() if value}


def _unbaked_models(workload: Workload, given: Configuration) -> list[dict[str, Any]]:
    """From the folder that `kiln export models` fills. Compose would make an absent one, and mount it empty."""
    options = {"type": "bind", "read_only": True, "bind": {"create_host_path": False}}
    return [
        {"source": f"${{MODELS:-./models}}/{source}", "target": target, **options}
        for location, in_volume in workload.runtime.unbaked.items()
        if not any(run_options.covers(volume, location) for volume in given.volumes)
        for source, target in [_literal([in_volume, location])]
    ]


def _reservations(config: Mapping[str, Any]) -> dict[str, Any] | None:
    requests = [
        {"device_ids": request["DeviceIDs"], "capabilities": ["gpu"]}
        | ({"driver": request["Driver"]} if request["Driver"] else {})
        for request in config.get("device_requests", [])
    ]
    return {"resources": {"reservations": {"devices": requests}}} if requests else None


def _literal_values(env: Mapping[str, str]) -> dict[str, str]:
    return dict(zip(env, _literal(list(env.values())), strict=True))


def _literal(words: list[str]) -> list[str]:
    """Compose would read a dollar sign as the start of a variable."""
    return [word.replace("$", "$$") for word in words]
