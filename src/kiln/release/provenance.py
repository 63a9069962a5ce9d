"""What an image was built from, as an in-toto statement with a SLSA provenance predicate.

It restates the manifest that the build left in the image, so it stays true when another machine pushes.
"""

from typing import Any

import msgspec

from kiln.formats.artifact import Artifact
from kiln.formats.lockfile import Base
from kiln.formats.reports import Checkout
from kiln.release.contents import Contents

MEDIA_TYPE = "application/vnd.in-toto+json"


def statement(contents: Contents, checkout: Checkout | None, name: str, digest: str) -> dict[str, Any]:
    manifest, target = contents.manifest, contents.target
    patches = [
        {"name": file, "digest": {"sha256": sha256}, "annotations": {"patches": package}}
        for package, files in manifest.stack.patches.items()
        for file, sha256 in files.items()
    ]
    unlocked = [step.run for step in manifest.stack.steps if step.network]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": name, "digest": _digest_set(digest)}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:torchkiln:build:1",
                "externalParameters": {"stack": msgspec.to_builtins(manifest.stack), "platform": manifest.platform},
                **({"internalParameters": {"unlockedSteps": unlocked}} if unlocked else {}),
                "resolvedDependencies": [
                    *_source(checkout),
                    _base(manifest.base),
                    *map(_dependency, target.artifacts()),
                    *patches,
                ],
            },
            "runDetails": {
                "builder": {"id": "urn:torchkiln", "version": {"torchkiln": manifest.kiln}},
                "metadata": {"finishedOn": contents.created},  # its lock's date
                "byproducts": [{"name": "config", "digest": _digest_set(contents.digest)}],
            },
        },
    }


def _dependency(artifact: Artifact) -> dict[str, Any]:
    described = {
        "name": artifact.path or artifact.file,
        "uri": artifact.url or artifact.purl,
        "digest": {"sha256": artifact.sha256, **({"gitCommit": artifact.commit} if artifact.commit else {})},
        "annotations": artifact.annotations,
    }
    return {key: value for key, value in described.items() if value}


def _source(checkout: Checkout | None) -> list[dict[str, Any]]:
    if checkout is None:
        return []
    annotations = {"clean": checkout.clean, "stack": checkout.stack}
    return [{"name": "source", "digest": {"gitCommit": checkout.commit}, "annotations": annotations}]


def _base(base: Base) -> dict[str, Any]:
    described = {"name": "base", "annotations": {"kind": base.kind}}
    if base.kind == "bootstrap":
        return described | {"uri": f"urn:torchkiln:bootstrap:debian:{base.suite}"}
    return described | {"uri": f"docker://{base.ref}", "digest": _digest_set(base.digest or "")}


def _digest_set(digest: str) -> dict[str, str]:
    algorithm, _, value = digest.partition(":")
    return {algorithm: value}
