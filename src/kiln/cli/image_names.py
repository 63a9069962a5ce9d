"""Where a verb takes an image, a stack may stand for the one that it last tagged."""

from functools import partial

from kiln.engine.session import Session
from kiln.host import chip
from kiln.release import resolve, tags
from kiln.stack.load import load
from kiln.util import progress
from kiln.util.errors import BadInput

HELP = "an image; or a stack, for the image that it last tagged"


def of(name: str, session: Session) -> str:
    """The name itself, or for a stack the alias that it moved last."""
    if resolve.kind_of(name) != "stack" or (not name.endswith(".toml") and session.engine().image(name)):
        return name
    named, engine = load(name, host_chip=partial(chip.of_engine_host, session)), session.engine()
    if alias := tags.newest_alias(engine, named.names):
        progress.say(f"image: {alias}")
        return alias
    message = f"{engine} has no tagged image of {named.id} for {named.chip}"
    raise BadInput("image.unknown", message, f"Run `kiln build {name}`, or name an image.")
