"""A stack's models: locked by revision and by each file's hash, and brought into the store."""

import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from pathlib import Path

from msgspec.structs import replace

from kiln.dockerfile import model_layers
from kiln.engine.session import Session
from kiln.formats import lockfile
from kiln.formats.lockfile import MODELS, ModelFile, Target
from kiln.inputs.job import Job, Request, differing
from kiln.site.config import Site
from kiln.stack import user_files
from kiln.stack.direct_urls import DirectUrl
from kiln.stack.model import Stack
from kiln.stack.service import Model
from kiln.store import by_url, hub, layout, weights
from kiln.store import models as stored_models
from kiln.util import progress
from kiln.util.digests import sha256_of
from kiln.util.errors import BadInput, Finding
from kiln.util.files import MIB, Files, human_size, short_hash
from kiln.util.parallel import in_parallel

_LEAST_ENTRY = 95  # bytes in the lock for one file, less its path


def request(stack: Stack) -> Request:
    return {"models": [_request_of(stack, name, model) for name, model in sorted(stack.service.models.items())]}


def changes(stack: Stack, target: Target, site: Site | None) -> list[str]:
    return differing(request(stack), target) or ["models"] * any(each != _placed(stack, each) for each in target.models)


def resolve(job: Job, target: Target) -> Target:
    """A model that is asked for as before stays at its revision."""

    def locked(name: str, model: Model) -> lockfile.Model:
        for earlier in job.kept_from(name, "models", _request_of(job.stack, name, model)):
            return next(each for each in earlier.models if each.name == name)
        return _locked(job.stack, name, model, job.session.site)

    return replace(target, models=[_placed(job.stack, locked(*each)) for each in job.stack.service.models.items()])


def fetch(stack: Stack, target: Target, session: Session) -> None:
    for model in target.models:
        stored_models.fetch(model, session.site, stack.service.models[model.name].source)


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    return {
        f"{layer.folder}/{each.path}": layout.path_of(each.sha256, each.file)
        for layer in model_layers.of(target.models)
        for each in layer.files
    }


def _request_of(stack: Stack, name: str, model: Model) -> str:
    if model.is_local:
        return f"{name} from a folder, {short_hash(*map(repr, _in_folder(stack, model)))}"
    if model.direct_url:
        return " ".join([name, "from", by_url.request_of(model.direct_url), *["unpacked"] * model.unpack, *model.files])
    return " ".join([name, "from", model.source, "at", model.revision or "main", *model.files])


def _placed(stack: Stack, locked: lockfile.Model) -> lockfile.Model:
    """Where a model goes does not move its revision."""
    model = stack.service.models[locked.name]
    location = model.location(locked.name)
    files = [replace(locked.files[0], path=Path(location).name)] if model.file else locked.files
    path = None if location == f"{MODELS}/{locked.name}" else location
    return replace(locked, files=files, path=path, is_file=bool(model.file), baked=model.bake)


def _locked(stack: Stack, name: str, model: Model, site: Site) -> lockfile.Model:
    if model.is_local:
        found = lockfile.Model(name, _in_folder(stack, model))
    else:
        found = _from_url(name, model, model.direct_url, site) if model.direct_url else _from_hub(name, model, site)
    if not found.files:
        raise BadInput("model.empty", f"the model {name} has no file to take", "Check its folder, or its `files`.")
    if model.bake and (large := next((each for each in found.files if each.size > model_layers.REGISTRY_LIMIT), None)):
        message = f"{large.path} of {name} has {human_size(large.size)}, and some registries take no layer over 10 GB"
        progress.warn("model.layer", message, f"Set bake = false in [models.{name}], or take a copy in shards.")
    progress.report(*_unlisted_repositories(stack, model, found))
    return found


def _from_url(name: str, model: Model, direct_url: DirectUrl, site: Site) -> lockfile.Model:
    with progress.step(f"fetch the model {name}"):
        stored = by_url.fetch_file(direct_url, site, "archive" if model.unpack else ModelFile.file)
        if model.file:
            files = [ModelFile(model.file, stored.parent.name, stored.stat().st_size)]
        else:
            files = stored_models.unpack(stored, direct_url.url)
    files = [each for each in files if not model.files or any(fnmatch(each.path, pattern) for pattern in model.files)]
    weights.require_whole({each.path: layout.path_of(each.sha256, each.file) for each in files}, direct_url.url)
    return lockfile.Model(name, files, url=direct_url.url, archive=stored.parent.name if model.unpack else None)


def _unlisted_repositories(stack: Stack, model: Model, found: lockfile.Model) -> Iterator[Finding]:
    """A model's `auto_map` may take its code from another repository, as "owner/name--module.Class"."""
    configs = [each for each in found.files if each.path.endswith("config.json") and each.size < MIB]
    paths = [
        Path(model.source, each.path) if model.is_local else layout.path_of(each.sha256, each.file) for each in configs
    ]
    texts = b"".join(path.read_bytes() for path in paths if path.is_file())
    named = {each.decode() for each in re.findall(rb'"([\w.-]+/[\w.-]+?)--\w+\.\w+"', texts)}
    for other in sorted(named - {each.source for each in stack.service.models.values()}):
        fix = f'For trust_remote_code, add under [models]: code = {{ source = "{other}", files = ["*.py"] }}'
        yield Finding("warning", "model.repository", f"the model {found.name} takes its code from {other}", fix)


def _from_hub(name: str, model: Model, site: Site) -> lockfile.Model:
    def fetched(file: hub.HubFile) -> ModelFile:
        stored = hub.fetch(model.source, commit, file, site)
        return ModelFile(file.path, stored.parent.name, stored.stat().st_size)

    commit, listed = hub.listing(model.source, model.revision, site)
    paths = set(weights.wanted([each.path for each in listed], model.files))
    _require_room_in_lock(model, paths)
    chosen = sorted(each for each in listed if each.path in paths)
    progress.say(f"{model.source} has {len(chosen)} files to take, of {human_size(sum(each.size for each in chosen))}")
    if not model.files:
        _report_default_choice(name, paths, [each.path for each in listed])
    missing = [each for each in chosen if not (each.sha256 and layout.path_of(each.sha256, ModelFile.file).exists())]
    stored_models.require_room(layout.root(), sum(each.size for each in missing), model.source)
    with progress.step(f"fetch the model {model.source}"):
        return lockfile.Model(name, in_parallel(fetched, chosen), model.source, commit)


def _report_default_choice(name: str, taken: set[str], listed: list[str]) -> None:
    fix = f"To choose, set `files` in [models.{name}]."
    if left := sorted(path for path in listed if path not in taken and not path.startswith(".git")):
        shown = ", ".join(left[:20]) + f" and {len(left) - 20} more" * (len(left) > 20)
        progress.report(
            Finding("note", "model.files", f"{name} comes without second copies of its weights: {shown}", fix)
        )
    if (count := len(weights.quantizations(taken))) > 1:
        progress.warn("model.files", f"{name} comes with {count} GGUF models, and a server loads only one", fix)


def _in_folder(stack: Stack, model: Model) -> list[ModelFile]:
    found = user_files.of_model(stack, model)
    _require_room_in_lock(model, found)
    weights.require_whole(found)
    return [ModelFile(name, sha256_of(path), path.stat().st_size) for name, path in sorted(found.items())]


def _require_room_in_lock(model: Model, paths: Collection[str]) -> None:
    """Before any of them is read. `lockfile.write` has the last word."""
    if sum(len(path) + _LEAST_ENTRY for path in paths) > lockfile.MAX_SIZE:
        message = f"{model.source} has {len(paths)} files, more than a lock of {lockfile.MAX_SIZE // MIB} MiB can list"
        raise BadInput("lock.too-large", message, "Choose some with `files`, or put the folder under [files].")
