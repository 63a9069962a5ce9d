"""The secrets that a stage's [[steps]] ask for, from the host."""

import os

from kiln.build.service import CA_SECRET, Stage
from kiln.site.config import Site
from kiln.util import progress
from kiln.util.errors import BadInput, Unavailable


def secrets_of(stage: Stage, site: Site) -> dict[str, bytes]:
    if stage.network and site.offline:
        message = "a step has network = true, and --offline was given"
        raise Unavailable("offline", message, "Build without it, or bring what the step fetches in through [files].")
    secrets = {CA_SECRET: site.ca_bundle.read_bytes()} if stage.network else {}
    for name in (name for step in stage.steps for name in step.variables):
        if not (value := os.environ.get(name)):
            raise BadInput("step.secret", f"a step takes the secret {name}, which is not set", f"Export {name}.")
        progress.hide(value)
        secrets[f"step-{name}"] = os.fsencode(value)
    return secrets
