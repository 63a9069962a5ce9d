"""Moving an alias in a registry, one platform at a time, and the record of where it has been.

What an alias holds depends only on its images: the one manifest, or an index of one for each platform. So a
promotion keeps the candidate's digest, and a rollback brings back the very digest that was there.
"""

from __future__ import annotations

import json

import msgspec

from kiln import home, progress
from kiln.files import short_hash
from kiln.findings import BadInput, Unavailable
from kiln.gate.tags import History, Move
from kiln.platforms import Platform
from kiln.ship import published, signing
from kiln.ship.published import Published
from kiln.ship.repository import INDEX, Artifact, Descriptor, Manifest, Repository

_HISTORY = "application/vnd.torchkiln.history.v1+json"
_ATTEMPTS = 5


def move(image: Published, alias: str, action: str) -> str:
    """Give the alias this image for its platform. Returns the digest that the alias then holds."""
    repository, arch = image.repository, image.platform.arch
    with home.locked(f"alias-{short_hash(repository.reference(alias))}", waiting_for=f"another kiln to move {alias}"):
        for _ in range(_ATTEMPTS):
            before = repository.manifest(alias)
            held = _held(repository, before)
            others = {name: entry for name, entry in held.items() if name != arch}
            after = _index(others | {arch: image.descriptor}) if others else image.manifest
            if others:
                repository.put_manifest(after)
                signing.sign_index(repository, after.digest, [entry["digest"] for entry in others.values()])
            if after == before:
                return after.digest
            _record(image, alias, action, held.get(arch, {}).get("digest"))
            # Registries cannot compare and swap. Looking again leaves another machine the least time to be lost in.
            if repository.manifest(alias) == before:
                repository.put_manifest(after, alias)
                if _held(repository, repository.manifest(alias)).get(arch) == image.descriptor:
                    return after.digest
            progress.say(f"another machine moved {alias} meanwhile; trying again")
    raise Unavailable("alias.busy", f"{repository.reference(alias)} keeps moving", "Run it again.")


def history(repository: Repository, alias: str, platform: Platform) -> list[Move]:
    """The alias's moves on one platform, oldest first."""
    current = _held(repository, repository.manifest(alias)).get(platform.arch, {}).get("digest")
    return _moves(repository, alias, platform, current)


def _held(repository: Repository, manifest: Manifest | None) -> dict[str, Descriptor]:
    if manifest and manifest.is_index:
        return published.members(manifest)
    image = published.of_manifest(repository, manifest) if manifest else None
    return {image.platform.arch: image.descriptor} if image else {}


def _index(images: dict[str, Descriptor]) -> Manifest:
    content = {"schemaVersion": 2, "mediaType": INDEX, "manifests": [images[arch] for arch in sorted(images)]}
    return Manifest(json.dumps(content, sort_keys=True).encode())


def _history_tag(alias: str, platform: Platform) -> str:
    return f"_history.{alias}.{platform.arch}"


def _moves(repository: Repository, alias: str, platform: Platform, current: str | None) -> list[Move]:
    tag = _history_tag(alias, platform)
    manifest = repository.manifest(tag)
    if manifest is None:
        return []
    try:
        moves = History.parse(repository.blob(manifest.content["layers"][0]), repository.reference(tag)).moves
    except LookupError as error:
        raise BadInput("history.invalid", f"{repository.reference(tag)} holds no history", "Delete it.") from error
    # A move is written down before it is made, so a kill can leave one that never happened.
    return moves[:-1] if moves and moves[-1].previous == current else moves


def _record(image: Published, alias: str, action: str, previous: str | None) -> None:
    if previous != image.manifest.digest:
        moves = _moves(image.repository, alias, image.platform, previous)
        log = History([*moves, Move.now(action, image.immutable_tag, image.manifest.digest, previous)])
        artifact = Artifact(_HISTORY, "history.json", msgspec.json.encode(log))
        image.repository.put_artifact(artifact, _history_tag(alias, image.platform))
