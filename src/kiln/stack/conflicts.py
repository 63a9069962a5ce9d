"""Keys that are each valid and do not go together. Only the merged files can show that."""

from pathlib import Path

from kiln.formats.lockfile import MODELS
from kiln.stack.schema import Settings
from kiln.stack.service import Model
from kiln.util.errors import BadInput


def require_none(settings: Settings, models: dict[str, Model], path: Path) -> None:
    _require_one_server(settings, models, path)
    _require_separate_paths(settings, models, path)


def _require_one_server(settings: Settings, models: dict[str, Model], path: Path) -> None:
    serve = settings.serve
    if serve and serve.default and settings.image.command is not None:
        message = "`image.command` and `serve.default` both say what the image starts"
        raise BadInput("stack.value", f"{path}: {message}", "Keep one; a server's command goes in [serve].")
    if serve and serve.default and not serve.command:
        raise BadInput("stack.value", f"{path}: `serve.default` is set, and there is no `serve.command`", "Add it.")
    if serve and serve.default and "{model}" in "".join(serve.command) and len(models) != 1:
        message = f"`serve.command` has {{model}}, and [models] has {len(models)} entries"
        raise BadInput("stack.value", f"{path}: {message}", f"List one model, or write {MODELS}/NAME in its place.")
    if settings.answers and not (serve and serve.default):
        raise BadInput("stack.value", f"{path}: [answers] has no server to ask", "Set default = true in [serve].")
    if settings.warm and not settings.warm.command and not (serve and serve.default):
        fix = "Give `warm.command`, or set default = true in [serve]."
        raise BadInput("stack.value", f"{path}: [warm] has nothing to run", fix)


def _require_separate_paths(settings: Settings, models: dict[str, Model], path: Path) -> None:
    owners = {target: "[files]" for target, source in settings.files.items() if source}
    for name, model in models.items():
        location = model.location(name)
        # A mount would hide what lies under it, and two models in one folder would overwrite each other.
        exclusive = [target for target, owner in owners.items() if owner != "[files]" or not model.bake]
        inside = [target for target in exclusive if target.startswith(f"{location}/")]
        around = [
            target for target, owner in owners.items() if owner != "[files]" and location.startswith(f"{target}/")
        ]
        if clash := next(iter([*owners.keys() & {location}, *inside, *around]), None):
            message = f"{owners[clash]} and the model {name} both go to {min(clash, location)}"
            raise BadInput("stack.value", f"{path}: {message}", "Keep one, or give the model another `path`.")
        owners[location] = f"the model {name}"
