"""A stack's models: locked by revision and by each file's hash, and brought into the store."""

from pathlib import Path

from kiln.formats import lockfile
from kiln.formats.lockfile import ModelFile, Target
from kiln.site.config import Site
from kiln.stack import user_files
from kiln.stack.model import Stack
from kiln.stack.service import Model
from kiln.util import progress
from kiln.util.digests import sha256_of
from kiln.util.errors import BadInput, Refused
from kiln.util.files import short_hash
from kiln.util.parallel import in_parallel


def input_of(stack: Stack, name: str, model: Model) -> str:
    """What its entry in the lock depends on."""
    if model.is_folder:
        return f"{name} from a folder, {short_hash(*map(repr, _in_folder(stack, model)))}"
    return " ".join([name, "from", model.source, "at", model.revision or "main", *model.files])


def lock(stack: Stack, site: Site, previous: Target | None) -> list[lockfile.Model]:
    """A model that is asked for as before stays at its revision."""
    earlier = {each.name: each for each in previous.models} if previous else {}
    unchanged = previous.inputs.get("models", []) if previous else []
    return [
        earlier[name]
        if name in earlier and input_of(stack, name, model) in unchanged
        else _locked(stack, name, model, site)
        for name, model in stack.service.models.items()
    ]


def fetch(stack: Stack, target: Target, site: Site) -> None:
    from kiln.store import download, hub  # slow to import

    def one(model: lockfile.Model, file: ModelFile) -> None:
        if not (model.hub_name and model.revision):
            path = Path(stack.service.models[model.name].source, file.path)
            download.fetch(download.Source(file.file, path.as_uri(), file.sha256), site)
        elif hub.fetch(model.hub_name, model.revision, file.path, site, as_file=file.file).parent.name != file.sha256:
            message = f"the hub serves other bytes for {file.path} of {model.hub_name} than the lock has"
            raise Refused(
                "fetch.hash", message, "Use another HF_ENDPOINT; if the change is meant, run `kiln lock --upgrade`."
            )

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
    from kiln.store import hub

    def fetched(path: str) -> ModelFile:
        stored = hub.fetch(model.source, commit, path, site, as_file=ModelFile.file)
        return ModelFile(path, stored.parent.name, stored.stat().st_size)

    if model.is_folder:
        found = lockfile.Model(name, _in_folder(stack, model))
    else:
        with progress.step(f"fetch the model {model.source}"):
            commit, paths = hub.listing(model.source, model.revision, site)
            found = lockfile.Model(
                name, in_parallel(fetched, sorted(hub.wanted(paths, model.files))), model.source, commit
            )
    if not found.files:
        raise BadInput("model.empty", f"the model {name} has no file to take", "Check its folder, or its `files`.")
    return found


def _in_folder(stack: Stack, model: Model) -> list[ModelFile]:
    found = sorted(user_files.of_model(stack, model).items())
    return [ModelFile(name, sha256_of(path), path.stat().st_size) for name, path in found]
