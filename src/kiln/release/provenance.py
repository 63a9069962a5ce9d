"""What an image was built from, as an in-toto statement with a SLSA provenance predicate.

It restates the manifest that the build left in the image, so it stays true when another machine pushes.
"""

from typing import Any

import msgspec

from kiln.formats.lockfile import Base
from kiln.release.contents import Contents
from kiln.release.sbom import model_url, package_url
from kiln.stack.service import MODELS

MEDIA_TYPE = "application/vnd.in-toto+json"


def statement(contents: Contents, name: str, digest: str) -> dict[str, Any]:
    manifest, target = contents.manifest, contents.target
    wheels = [
        {
            "name": package.file,
            "uri": package.url or package_url(package),
            "digest": {"sha256": package.sha256, **({"gitCommit": package.commit} if package.commit else {})},
            "annotations": {"index": package.index, "layer": package.layer},
        }
        for package in (*target.packages, *target.tools, *target.source_inputs, *target.python)
    ]
    patches = [
        {"name": file, "digest": {"sha256": sha256}, "annotations": {"patches": package}}
        for package, files in manifest.stack.patches.items()
        for file, sha256 in files.items()
    ]
    models = [
        {"name": f"{MODELS}/{model.name}/{each.path}", "digest": {"sha256": each.sha256}}
        | ({"uri": model_url(model)} if model.hub_name else {})
        for model in target.models
        for each in model.files
    ]
    debs = [
        {
            "name": deb.file,
            "digest": {"sha256": deb.sha256},
            "annotations": {"archive": deb.archive, "layer": deb.layer},
        }
        for deb in (target.os.debs if target.os else [])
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
                "resolvedDependencies": [_base(manifest.base), *debs, *wheels, *patches, *models],
            },
            "runDetails": {
                "builder": {"id": "urn:torchkiln", "version": {"torchkiln": manifest.kiln}},
                "metadata": {"finishedOn": contents.created},  # its lock's date, if that names its debs
                "byproducts": [{"name": "config", "digest": _digest_set(contents.digest)}],
            },
        },
    }


def _base(base: Base) -> dict[str, Any]:
    described = {"name": "base", "annotations": {"kind": base.kind}}
    if base.kind == "bootstrap":
        return described | {"uri": f"urn:torchkiln:bootstrap:debian:{base.suite}"}
    return described | {"uri": f"docker://{base.ref}", "digest": _digest_set(base.digest or "")}


def _digest_set(digest: str) -> dict[str, str]:
    algorithm, _, value = digest.partition(":")
    return {algorithm: value}
