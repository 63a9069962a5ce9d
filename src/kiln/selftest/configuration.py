"""`test_env` and `test_secrets`: the variables that a self-test gets, and that the image does not hold."""

import mmap
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kiln.formats.reports import Report
from kiln.stack.service import Serve
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Refused

# A secret may be any word, and a report must keep its shape.
_STRUCTURE = ("id", "tier", "outcome", "verdict", "format", "capabilities")
_SHORTEST_SOUGHT = 8  # a shorter value turns up in compiled code by chance


def variables(serve: Serve, given: Mapping[str, str] = {}) -> dict[str, str]:
    """`given` are the user's own, from the command line."""
    return {**serve.test_env, **secrets(serve, given), **given}


def secrets(serve: Serve | None, given: Mapping[str, str] = {}) -> dict[str, str]:
    """The host's values, which kiln's output hides from now on."""
    values = {name: given.get(name) or os.environ.get(name, "") for name in (serve.test_secrets if serve else [])}
    if missing := [name for name, value in values.items() if not value]:
        raise BadInput.of(
            Finding(
                "error", "serve.secret", f"the self-test takes the secret {name}, which is not set", f"Export {name}."
            )
            for name in missing
        )
    for value in values.values():
        progress.hide(value)
    return values


def require_no_secret(layer: Path, serve: Serve) -> None:
    """A compiler's cache may record the environment."""
    with layer.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for name, value in secrets(serve).items():
            if len(value) >= _SHORTEST_SOUGHT and data.find(os.fsencode(value)) >= 0:
                message = f"the caches that [warm] made hold the value of {name}, which would then be in the image"
                raise Refused("warm.secret", message, f"Keep {name} from what is compiled, or remove [warm].")


def recorded_in(report: Report, serve: Serve) -> Report:
    """The report with the variables' names, and none of the secrets' values."""
    names = {"test_env": sorted(serve.test_env), "test_secrets": sorted(set(serve.test_secrets))}
    document = _without_secrets(report.document) if serve.test_secrets else report.document
    return Report.of(document | {key: listed for key, listed in names.items() if listed})


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    if not isinstance(value, dict):
        return progress.redact(value) if isinstance(value, str) else value
    hidden = {key: each if key in _STRUCTURE else _without_secrets(each) for key, each in value.items()}
    if isinstance(check_id := value.get("id"), str):  # a test may have a secret for a parameter
        family, bracket, parameters = check_id.partition("[")
        hidden["id"] = family + bracket + progress.redact(parameters)
    return hidden
