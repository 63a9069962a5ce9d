"""Stacks as a folder that `docker buildx bake` builds with no kiln and no network."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from kiln.build import pipeline, remote
from kiln.build.image import build_context
from kiln.engine.session import Session
from kiln.registry.oras import Repository
from kiln.stack.model import Stack
from kiln.util.errors import BadInput
from kiln.util.files import write_atomically

FILE = "docker-bake.json"
# Outside kiln/, where a tag is a claim.
_UNTESTED = "kiln-untested"


def export(
    stacks: list[Stack], session: Session, folder: Path, staging: Repository | None, *, locked: bool
) -> dict[str, Any]:
    """Write a context for each stack and the file that lists them. Returns its targets."""
    if folder.exists() and not (folder / FILE).is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput("usage", f"{folder} holds other things, and its contexts/ would be replaced", "Name a new one.")
    if not (folder / FILE).exists():
        write_atomically(folder / FILE, b"{}\n")  # marks the folder as ours, should this be interrupted
    targets = dict(_target(stack, session, folder, staging, locked) for stack in stacks)
    document = {"group": {"default": {"targets": list(targets)}}, "target": targets}
    write_atomically(folder / FILE, json.dumps(document, indent=2).encode() + b"\n")
    return targets


def _target(
    stack: Stack, session: Session, folder: Path, staging: Repository | None, locked: bool
) -> tuple[str, dict[str, Any]]:
    if any(step.network for step in stack.service.steps):
        message = f"{stack.id} has a step with network = true, and bake would give the network to every step or to none"
        raise BadInput("usage", message, "Use `kiln build --builder` for this stack.")
    if stack.service.warm:
        message = f"{stack.id} has [warm], which takes a container, and bake runs none"
        raise BadInput("usage", message, "Use `kiln build --builder` for this stack.")
    inputs = pipeline.prepare(stack, session, pipeline.Options(locked))
    if staging:
        inputs = replace(
            inputs, os_stage=remote.staged_os(stack, inputs.target, session.engine(), staging, use_cache=True)
        )
    tag = f"{stack.slug}-{stack.chip}-{stack.platform.arch}"
    name = re.sub(r"[^\w-]", "_", f"{stack.vendor.name}-{tag}")
    with build_context(inputs) as source:
        shutil.rmtree(folder / "contexts" / name, ignore_errors=True)
        shutil.copytree(source, folder / "contexts" / name, copy_function=_link_or_copy)
    secrets = sorted({f"id=step-{each},env={each}" for step in stack.service.steps for each in step.secrets})
    return name, {
        "context": f"contexts/{name}",
        "platforms": [stack.platform.name],
        "args": inputs.arguments,
        "network": "none",
        **({"secret": secrets} if secrets else {}),
        "attest": ["type=provenance,disabled=true"],
        "tags": [f"{_UNTESTED}/{stack.vendor.name}:{tag}"],
    }


def _link_or_copy(source: str, destination: str) -> None:
    """The store's files are large, and nobody edits them. Others are copied, so that an edit stays in its folder."""
    try:
        os.link(source, destination) if os.stat(source).st_nlink > 1 else shutil.copy2(source, destination)
    except OSError:  # another file system
        shutil.copy2(source, destination)
