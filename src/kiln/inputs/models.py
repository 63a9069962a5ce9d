"""A stack's models: locked by revision and by each file's hash, and brought into the store."""

from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from kiln.engine.session import Session
from kiln.formats import lockfile
from kiln.formats.lockfile import ModelFile, Target
from kiln.inputs.job import Job, Request, differing
from kiln.site.config import Site
from kiln.stack import user_files
from kiln.stack.model import Stack
from kiln.stack.service import Model
from kiln.store import layout, weights
from kiln.util import progress
from kiln.util.digests import sha256_of
from kiln.util.errors import BadInput, Finding
from kiln.util.files import MIB, Files, human_size, short_hash
from kiln.util.parallel import in_parallel

_LEAST_ENTRY = 95  # bytes in the lock for one file, less its path


def request(stack: Stack) -> Request:
    return {"models": [_request_of(stack, name, model) for name, model in sorted(stack.service.models.items())]}


def changes(stack: Stack, target: Target, site: Site | None) -> list[str]:
    return differing(request(stack), target)


def resolve(job: Job, target: Target) -> Target:
    """A model that is asked for as before stays at its revision."""
    stack, previous = job.stack, job.previous.models if job.previous else []
    earlier = {each.name: each for each in previous if each.name not in job.upgraded}
    unchanged = job.previous.inputs.get("models", []) if job.previous else []
    models = [
        earlier[name]
        if name in earlier and _request_of(stack, name, model) in unchanged
        else _locked(stack, name, model, job.session.site)
        for name, model in stack.service.models.items()
    ]
    return replace(target, models=models)


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    return {
        f"models/{model.name}/{each.path}": layout.path_of(each.sha256, each.file)
        for model in target.models
        for each in model.files
    }


def _request_of(stack: Stack, name: str, model: Model) -> str:
    if model.is_folder:
        return f"{name} from a folder, {short_hash(*map(repr, _in_folder(stack, model)))}"
    return " ".join([name, "from", model.source, "at", model.revision or "main", *model.files])


def fetch(stack: Stack, target: Target, session: Session) -> None:
    from kiln.store import download, hub  # slow to import

    site = session.site

    def one(model: lockfile.Model, file: ModelFile) -> None:
        if model.hub_name and model.revision:
            locked = hub.HubFile(file.path, file.size, file.sha256)
            hub.fetch(model.hub_name, model.revision, locked, site, as_file=file.file)
        else:
            path = Path(stack.service.models[model.name].source, file.path)
            download.fetch(download.Source(file.file, path.as_uri(), file.sha256), site)

    missing = [
        (model, file)
        for model in target.models
        for file in model.files
        if not download.is_stored(file.sha256, file.file)
    ]
    if missing:
        with progress.step(f"fetch {len(missing)} files of models"):
            in_parallel(lambda pair: one(*pair), missing)


def _locked(stack: Stack, name: str, model: Model, site: Site) -> lockfile.Model:
    found = lockfile.Model(name, _in_folder(stack, model)) if model.is_folder else _from_hub(name, model, site)
    if not found.files:
        raise BadInput("model.empty", f"the model {name} has no file to take", "Check its folder, or its `files`.")
    return found


def _from_hub(name: str, model: Model, site: Site) -> lockfile.Model:
    from kiln.store import hub

    def fetched(file: hub.HubFile) -> ModelFile:
        stored = hub.fetch(model.source, commit, file, site, as_file=ModelFile.file)
        return ModelFile(file.path, stored.parent.name, stored.stat().st_size)

    commit, listed = hub.listing(model.source, model.revision, site)
    paths = set(weights.wanted([each.path for each in listed], model.files))
    _require_room_in_lock(model, paths)
    chosen = sorted(each for each in listed if each.path in paths)
    progress.say(f"{model.source} has {len(chosen)} files to take, of {human_size(sum(each.size for each in chosen))}")
    if not model.files:
        _report_default_choice(name, paths, [each.path for each in listed])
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
