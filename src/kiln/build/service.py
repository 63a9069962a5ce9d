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


class Stage(NamedTuple):
    """Docker 20.10 gives a network to a whole build or to none of it, so each of these is a build of its own."""

    name: str
    network: bool
    steps: list[Step]

    @property
    def argument(self) -> str:
        """The ARG by which the next stage is given this one."""
        return self.name.upper().replace("-", "_")


@dataclass(frozen=True)
class Service:
    stack: Stack

    @property
    def server(self) -> Serve | None:
        """The server that the image starts."""
        serve = self.stack.service.serve
        return serve if serve and serve.default else None

    @property
    def entrypoint(self) -> list[str]:
        return [INIT] * bool(self.server) + self.stack.service.image.entrypoint

    @property
    def command(self) -> list[str]:
        image = self.stack.service.image
        if server := self.server:
            return server.words(model=only_model(self.stack.service.models) or "", host="0.0.0.0", port=server.port)
        return ([] if image.entrypoint else ["python"]) if image.command is None else image.command

    @property
    def ports(self) -> list[str]:
        ports = [*self.stack.service.image.ports, *([self.server.port] if self.server else [])]
        return list(dict.fromkeys(str(port).removesuffix("/tcp") for port in ports))

    @property
    def health_check(self) -> list[str]:
        return [HEALTH_CHECK, str(self.server.port), self.server.health] if self.server else []

    @property
    def setup_arguments(self) -> list[str]:
        """For templates/service/set_up.py, which need not run if there are none."""
        image = self.stack.service.image
        valued = [f"--{name}={value}" for name, value in (("user", image.user), ("workdir", image.workdir)) if value]
        return valued + ["--server"] * bool(self.server)

    @property
    def stages(self) -> list[Stage]:
        """The image itself, then one for each change between offline and networked steps."""
        runs = [
            (network, list(steps))
            for network, steps in itertools.groupby(self.stack.service.steps, lambda s: s.network)
        ]
        first = runs.pop(0)[1] if runs and not runs[0][0] else []
        return [Stage("image", False, first), *(Stage(f"steps-{number}", *run) for number, run in enumerate(runs, 1))]

    def secrets_of(self, step: Step) -> list[str]:
        return [f"step-{name}" for name in step.secrets] + [CA_SECRET] * step.network

    def script_of(self, step: Step) -> str:
        lines = []
        for name in step.secrets:  # the dot keeps the shell from cutting line ends off the value
            lines.append(f'{name}="$(cat /run/secrets/step-{name} && echo .)"; export {name}="${{{name}%.}}"')
        if step.network:
            lines.append("export " + " ".join(f"{name}=/run/secrets/{CA_SECRET}" for name in _CA_VARIABLES))
        if stubs := self.stack.checks.selftest.driver_stubs:  # so that torch imports with no driver
            lines.append(
                f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}"{shlex.quote(":".join(stubs))}'
            )
        return "\n".join([*lines, step.run if isinstance(step.run, str) else shlex.join(step.run)])
