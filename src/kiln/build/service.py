"""What a stack's [image], [serve] and [[steps]] come to in a Dockerfile."""

import itertools
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from kiln.formats.manifest import HEALTH_CHECK, INIT
from kiln.stack.model import Stack
from kiln.stack.service import Serve, Step, only_model

CA_SECRET = "kiln-ca"
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")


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
    models: list[str]
    files: list[str]
    stages: list[Stage]  # the image itself, then one for each change between offline and networked steps


def plan(stack: Stack) -> ServicePlan:
    service, image = stack.service, stack.service.image
    server = service.serve if service.serve and service.serve.default else None
    command = ([] if image.entrypoint else ["python"]) if image.command is None else image.command
    if server:
        command = server.words(model=only_model(service.models) or "", host="0.0.0.0", port=server.port)
    ports = [*image.ports, *([server.port] if server else [])]
    setup = [f"--{name}={value}" for name, value in (("user", image.user), ("workdir", image.workdir)) if value]
    return ServicePlan(
        server=server,
        entrypoint=[INIT] * bool(server) + image.entrypoint,
        command=command,
        ports=list(dict.fromkeys(str(port).removesuffix("/tcp") for port in ports)),
        health_check=[HEALTH_CHECK, str(server.port), server.health] if server else [],
        workdir=image.workdir,
        setup_arguments=setup + ["--server"] * bool(server),
        models=list(service.models),
        files=list(service.files),
        stages=_stages(service.steps, stack.checks.selftest.driver_stubs),
    )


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
