"""Building the stages of an image in turn, each with the network and the secrets that its steps ask for."""

import os
from collections.abc import Callable
from dataclasses import replace

from kiln.build.plan import Plan
from kiln.build.service import CA_SECRET, Stage
from kiln.engine.base import BuildRequest
from kiln.site.config import Site
from kiln.util import progress
from kiln.util.errors import BadInput, Unavailable


def build_in_turn(plan: Plan, whole: BuildRequest, site: Site, build: Callable[[BuildRequest, str, bool], str]) -> None:
    """`build` takes a request, its title and whether it is the last, and returns a name for the next one's FROM."""
    stages, arguments = plan.service.stages, dict(whole.arguments)
    secrets = [_secrets(stage, site) for stage in stages]  # a missing one is told before anything is built
    for stage, its_secrets in zip(stages, secrets, strict=True):
        request = replace(whole, target=stage.name, arguments=arguments, network=stage.network, secrets=its_secrets)
        title = (
            f"build {plan.stack.id}"
            if stage is stages[0]
            else f"run its {'networked' if stage.network else 'offline'} steps"
        )
        arguments = arguments | {stage.argument: build(request, title, stage is stages[-1])}


def _secrets(stage: Stage, site: Site) -> dict[str, bytes]:
    if stage.network and site.offline:
        message = "a step has network = true, and --offline was given"
        raise Unavailable("offline", message, "Build without it, or bring what the step fetches in through [files].")
    secrets = {CA_SECRET: site.ca_bundle.read_bytes()} if stage.network else {}
    for name in (name for step in stage.steps for name in step.secrets):
        if not (value := os.environ.get(name)):
            raise BadInput("step.secret", f"a step takes the secret {name}, which is not set", f"Export {name}.")
        progress.hide(value)
        secrets[f"step-{name}"] = os.fsencode(value)
    return secrets
