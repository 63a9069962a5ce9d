"""Leaving a receipt: noting a build's inputs before it reads them, and writing them down once it has passed."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from kiln import home, resources
from kiln.engine import podman
from kiln.engine.client import Engine
from kiln.files import tree, write_atomically
from kiln.gate import kit
from kiln.host import devices, hardware, survey
from kiln.lock import projects, state
from kiln.receipt import seen, stored
from kiln.stack.model import Stack


def begin() -> None:
    """From here on `read_text` and `tree` note what they read."""
    seen.start()
    for folder in resources.EVERYTHING:
        tree(folder)
    seen.note(*kit.library_folders())


def note_inputs(stack: Stack) -> None:
    settings = stack.settings
    seen.note(state.beside(stack.path), state.writable_path(stack.path))
    for folder in map(Path, settings.wheels):
        seen.note(folder)
        seen.note(*folder.iterdir())
    for path in map(Path, (*settings.projects, *settings.tests, *settings.kernels)):
        seen.note(path)
        projects.source_files(path)


def note_host(stack: Stack, engine: Engine) -> None:
    """A receipt can tell that there is still no card, but not that one is still idle or still busy."""
    if data := devices.load(stack.vendor.name):
        root = survey.root_folder() or ""
        seen.note(Path(f"{root}{data.cards}").parent, f"{root}{hardware.PCI_FOLDER}")
        host = survey.of_engine(engine)
        if host.is_remote or stack.vendor.name in host.vendors():
            seen.give_up()


def leave(words: list[str], engine: Engine, *, said: str, text: str, as_json: str) -> None:
    """`said`, `text` and `as_json` are the answer of the same command if nothing changes."""
    if seen.marks() is None:
        return
    images = {name: known for name, known in engine.known_images.items() if name != known}  # a tag implies its id
    docker = None
    if engine.kind == "docker" and engine.address.startswith("unix://"):
        docker = {"address": engine.address, "version": engine.version, "images": images}
    elif engine.kind == "embedded":  # it runs only while kiln does, but its storage is ours to read
        seen.note(podman.image_list())
        if any((found.id if (found := engine.image(name)) else None) != known for name, known in images.items()):
            return
    else:
        return
    occasion = stored.occasion(words)
    receipt = {"occasion": occasion, "files": seen.marks(), "docker": docker}
    answer = {"said": said, "text": text, "json": as_json}
    with suppress(OSError):  # the build has passed, even if the disk is now full
        home.folder(stored.FOLDER)
        write_atomically(Path(stored.path_of(occasion)), json.dumps(receipt | answer).encode())
