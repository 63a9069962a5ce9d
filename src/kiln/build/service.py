"""What a stack's [image], [serve] and [[steps]] come to in a Dockerfile."""

import itertools
import json
import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from kiln.dockerfile import model_layers
from kiln.formats.lockfile import Model, ModelFile, Target
from kiln.formats.manifest import HEALTH_CHECK, INIT, ROOT
from kiln.stack.model import Stack
from kiln.stack.service import Serve, Step, only_model

CA_SECRET = "kiln-ca"
MOUNTED_MODELS = "KILN_MOUNTED_MODELS"  # kiln-init looks for them
_HUB_CACHE = f"{ROOT}/hub"
_MOST_FILE_LAYERS = 16
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")


class Copy(NamedTuple):
    source: str  # in the build context
    target: str


class Run(NamedTuple):
    script: str
    secrets: list[str]  # their ids
    variables: list[str]  # those of the host that fill them


class Stage(NamedTuple):
    """Docker 20.10 gives a network to a whole build or to none of it, so each of these is a build of its own."""

    name: str
    network: bool
    steps: list[Run]

    @property
    def argument(self) -> str:
        """The ARG by which the next stage is given this one."""
        return self.name.upper().replace("-", "_")


@dataclass(frozen=True)
class ServicePlan:
    server: Serve | None  # the one that the image starts
    entrypoint: list[str]
    command: list[str]
    ports: list[str]
    health_check: list[str]
    workdir: str | None
    setup_arguments: list[str]  # for templates/service/set_up.py, which need not run if there are none
    models: list[Copy]  # a layer each
    hub_links: list[str]  # for templates/service/link_models.py
    files: list[list[Copy]]  # by layer
    env: dict[str, str]
    stages: list[Stage]  # the image itself, then one for each change between offline and networked steps


def plan(stack: Stack, target: Target | None) -> ServicePlan:
    service, image = stack.service, stack.service.image
    server = service.serve if service.serve and service.serve.default else None
    command = ([] if image.entrypoint else ["python"]) if image.command is None else image.command
    if server:
        command = server.words(model=only_model(service.model_locations.values()), host="0.0.0.0", port=server.port)
    ports = [*image.ports, *([server.port] if server else [])]
    setup = [f"--{name}={value}" for name, value in (("user", image.user), ("workdir", image.workdir)) if value]
    if image.workdir:  # a model's layer may make it before its user exists
        inside = (PurePosixPath(each) for each in service.model_locations.values())
        setup += [
            f"--model={each.relative_to(image.workdir).parts[0]}"
            for each in inside
            if PurePosixPath(image.workdir) in each.parents
        ]
    models, cache = target.models if target else _unlocked_models(stack), _hub_cache(stack)
    mounted = ":".join(each.location for each in models if not each.baked)
    return ServicePlan(
        server=server,
        entrypoint=[INIT] * bool(server) + image.entrypoint,
        command=command,
        ports=list(dict.fromkeys(str(port).removesuffix("/tcp") for port in ports)),
        health_check=[HEALTH_CHECK, str(server.port), server.health] if server else [],
        workdir=image.workdir,
        setup_arguments=setup + ["--server"] * bool(server),
        models=[Copy(layer.folder, layer.target) for layer in model_layers.of(models)],
        hub_links=[cache, *_hub_links(stack, models)] if cache else [],
        files=_file_layers(stack),
        env=({"HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": "1"} if cache else {})
        | ({MOUNTED_MODELS: mounted} if mounted else {}),
        stages=_stages(service.steps, stack.checks.selftest.driver_stubs),
    )


def _unlocked_models(stack: Stack) -> list[Model]:
    one = [ModelFile("file", "0" * 64, 0)]
    return [
        Model(name, one, path=each.location(name), is_file=bool(each.file), baked=each.bake)
        for name, each in stack.service.models.items()
    ]


def _hub_cache(stack: Stack) -> str | None:
    """Where the hub's client will look for the models that have a name there. None if it is left to go online."""
    env = stack.base.env | stack.service.env
    is_online = env.get("HF_HUB_OFFLINE", "1").lower() in ("", "0", "false", "no", "off")
    if is_online or all(each.is_local or each.direct_url for each in stack.service.models.values()):
        return None
    own = f"{env['HF_HOME']}/hub" if not env.get("HF_HOME", "/tmp").startswith("/tmp") else _HUB_CACHE
    return env.get("HF_HUB_CACHE", own)


def _hub_links(stack: Stack, models: list[Model]) -> Iterator[str]:
    for model in (each for each in models if each.hub_name):
        yield json.dumps([model.hub_name, model.revision, stack.service.models[model.name].revision, model.location])


def _file_layers(stack: Stack) -> list[list[Copy]]:
    """Each entry has a layer of its own, until there are too many. What comes by URL changes least."""
    listed = {"downloads": list(stack.service.downloads), "files": list(stack.service.files)}
    copies = [Copy(f"{kind}/{number}", target) for kind in listed for number, target in enumerate(listed[kind])]
    size = math.ceil(len(copies) / _MOST_FILE_LAYERS) or 1
    return [copies[start : start + size] for start in range(0, len(copies), size)]


def _stages(steps: list[Step], stubs: list[str]) -> list[Stage]:
    groups = itertools.groupby(steps, lambda step: step.network)
    runs = [(network, [_run(step, stubs) for step in group]) for network, group in groups]
    first = runs.pop(0)[1] if runs and not runs[0][0] else []
    return [Stage("image", False, first), *(Stage(f"steps-{number}", *run) for number, run in enumerate(runs, 1))]


def _run(step: Step, stubs: list[str]) -> Run:
    lines = []
    for name in step.secrets:  # the dot keeps the shell from cutting line ends off the value
        lines.append(f'{name}="$(cat /run/secrets/step-{name} && echo .)"; export {name}="${{{name}%.}}"')
    if step.network:
        lines.append("export " + " ".join(f"{name}=/run/secrets/{CA_SECRET}" for name in _CA_VARIABLES))
    if stubs:  # so that torch imports with no driver
        lines.append(f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}"{shlex.quote(":".join(stubs))}')
    script = "\n".join([*lines, step.run if isinstance(step.run, str) else shlex.join(step.run)])
    return Run(script, [f"step-{name}" for name in step.secrets] + [CA_SECRET] * step.network, step.secrets)
