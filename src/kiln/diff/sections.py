"""A manifest and a lock as sections of `kiln diff`. A key that has no section of its own is compared all the same."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from kiln.formats.lockfile import Target

# Shown under Stack, Environment, or the packages. A stack's name only says where its tags go.
_ELSEWHERE = {"id", "name", "vendor", "chip", "base", "sdk", "python", "apt", "env", "pins", "starts"}
_REQUESTS_ELSEWHERE = (
    "base",
    "pins",
    "requirements",
    "URLs",
    "models",
    "projects",
    "downloads",
    "overrides",
    "exclude",
    "provides",
    "overlays",
    "packages",
)


def of_record(stack: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Of a manifest's `stack`."""
    rest = {key: value for key, value in stack.items() if key not in _ELSEWHERE}
    hashes, steps, patches = (
        rest.pop("files", {}) | rest.pop("sources", {}),
        rest.pop("steps", []),
        rest.pop("patches", {}),
    )
    contents = rest.pop("contents", None)
    return {
        **({} if contents is None else {"contents": {path: f"sha256 {digest}" for path, digest in contents.items()}}),
        "files": {target: f"sha256 {digest[:12]}" for target, digest in hashes.items()},
        "source_patches": {
            f"{package} {file}": f"sha256 {sha256[:12]}"
            for package, files in patches.items()
            for file, sha256 in files.items()
        },
        "steps": {str(number): _step(step) for number, step in enumerate(steps, 1)},
        "settings": dict(_flattened("", rest)),
    }


def of_lock(target: Target) -> dict[str, str]:
    """What its builds take and are told, and the image does not get; and the parts of an added Python."""
    requests = {key: " ".join(lines) for key, lines in target.inputs.items() if not key.endswith(_REQUESTS_ELSEWHERE)}
    return requests | {
        f"{each.name} ({each.annotations.get('layer', each.kind)})": f"{each.release} (sha256 {each.sha256[:12]})"
        for each in target.artifacts()
        if each.scope == "build" or each.kind in ("conda", "download")
    }


def _step(step: Mapping[str, Any]) -> str:
    secrets = f" (with {', '.join(step['secrets'])})" if step.get("secrets") else ""
    return f"{step['run']}{' (unlocked)' * step.get('network', False)}{secrets}"


def _flattened(prefix: str, table: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(f"{prefix}{key}.", value)
        elif value not in (None, "", []):
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value)
