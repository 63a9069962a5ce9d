"""The models that an image does not bake, as a folder to fill a volume from."""

from pathlib import Path

from kiln.engine.session import Session
from kiln.formats.lockfile import Model
from kiln.lock.update import LockOptions, update
from kiln.stack.model import Stack
from kiln.store import models
from kiln.util import progress
from kiln.util.errors import BadInput


def export(stack: Stack, session: Session, folder: Path) -> list[Model]:
    """As the lock has them, so that they are those of the image."""
    if all(each.bake for each in stack.service.models.values()):
        raise BadInput("usage", f"{stack.id} has no model to mount", "Set bake = false on an entry of [models].")
    target = update(stack, session, LockOptions(locked=True, with_debs=False))
    unbaked = [each for each in target.models if not each.baked]
    for model in unbaked:
        own, names = folder / model.name, {each.path for each in model.files}
        if other := next(
            (p for p in sorted(own.rglob("*")) if not p.is_dir() and str(p.relative_to(own)) not in names), None
        ):
            raise BadInput("usage", f"{other} is not of the model {model.name}", f"Move it away, or empty {own}.")
        models.fetch(model, session.site, stack.service.models[model.name].source)
        absent = [each for each in model.files if not (own / each.path).exists()]
        models.require_room(folder.absolute(), sum(each.size for each in absent), f"the model {model.name}")
        with progress.step(f"write {own}"):
            models.place(model.files, own)
    return unbaked
