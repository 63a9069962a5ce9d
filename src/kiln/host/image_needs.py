"""What an image is for. Ours say so in their labels; any other is asked, in a container with no network."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.formats.manifest import INIT, MANIFEST_PATH
from kiln.formats.names import LABEL
from kiln.host.allocate import DeviceRequest
from kiln.host.fit import Needs
from kiln.host.probe import Host
from kiln.stack import devices, manifest
from kiln.stack import vendor as vendors
from kiln.stack.devices import Clue
from kiln.util.errors import BadInput

OLDEST_PYTHON = (3, 10)
# Any one of these will do to start with: it then looks for the one that has torch.
_FIRST_TRIES = ("python3", "python", *(f"{folder}/bin/python3" for folder in ("/usr", "/opt/conda", "/opt/venv")))
_MARK = b"kiln-probe "


class Python(msgspec.Struct):
    """One Python of an image, as image_probe.py describes it."""

    python: str
    version: tuple[int, int]
    has_torch: bool
    site_packages: str
    packages: dict[str, str]
    files: dict[str, str]

    @property
    def release(self) -> str:
        return "{}.{}".format(*self.version)


def is_ours(image: Image) -> bool:
    return all(image.labels.get(f"{LABEL}.{key}") for key in ("vendor", "name", "chip"))


def needs_on(host: Host, engine: Engine, image: Image, request: DeviceRequest) -> Needs:
    """What the image needs. A foreign one is not asked where the answer could not matter."""
    if is_ours(image):
        return Needs.of_labels(image.labels, image.platform)
    matters = (
        request.required
        or request.ids
        or any(data.runtime.variable in image.env for data in devices.by_vendor().values())
    )
    return needs_of(image, find_python(engine, image) if matters or (request.use and host.vendors()) else None)


def needs_of(image: Image, python: Python | None) -> Needs:
    if is_ours(image):
        return Needs.of_labels(image.labels, image.platform)
    for name, data in devices.by_clue_order().items():
        if _first(data.image.vendor, python, image.env):
            chip = devices.chip_of(vendors.load(name), data, _first(data.image.chip, python, image.env))
            return Needs(name, chip, _first(data.image.sdk, python, image.env), image.platform.name)
    return Needs(vendors.WITHOUT_CARDS, platform=image.platform.name)


def _first(clues: Iterable[Clue], python: Python | None, env: Mapping[str, str]) -> str | None:
    def text(clue: Clue) -> str | None:
        if clue.variable:
            return env.get(clue.variable)
        if python is None:
            return None
        return python.packages.get(clue.package) if clue.package else python.files.get(clue.file or "")

    return next(filter(None, (clue.answer(text(clue)) for clue in clues)), None)


def find_python(engine: Engine, image: Image, named: str | None = None) -> Python | None:
    """The first Python that has torch, else the newest."""
    source = Path(__file__).with_name("image_probe.py").read_text()
    clues = [data.image for data in devices.by_vendor().values()]
    files = sorted({clue.file for each in clues for clue in (*each.vendor, *each.sdk, *each.chip) if clue.file})
    env = {"KILN_PROBE": source} | {data.runtime.variable: "" for data in devices.by_vendor().values()}
    for program in [named] if named else _FIRST_TRIES:
        command = [program, "-B", "-c", source, "describe" if named else "search", *files]
        try:
            outcome = container.capture(engine, container.Container(image.id, command, env=env))
        except container.CannotStart:
            continue
        lines = [line.removeprefix(_MARK) for line in outcome.stdout.splitlines() if line.startswith(_MARK)]
        if found := [msgspec.json.decode(line, type=Python) for line in lines]:
            return next((each for each in found if each.has_torch), None) or max(found, key=lambda each: each.version)
    return None


def require_python(engine: Engine, image: Image, name: str, named: str | None = None) -> Python:
    python = find_python(engine, image, named)
    if python is None:
        raise BadInput(
            "image.python",
            f"{named} does not run in {name}" if named else f"no Python 3 runs in {name} ({image.platform})",
            "The self-test needs Python 3.10 or newer. If the image has one, give its path with --python.",
        )
    if python.version < OLDEST_PYTHON:
        raise BadInput(
            "image.python",
            f"{name} has Python {python.release} at {python.python}, and the self-test needs 3.10 or newer",
            "Use a newer image. If it has another Python, give its path with --python.",
        )
    return python


def is_server(image: Image) -> bool:
    """Its stack says `default = true` in [serve]."""
    return is_ours(image) and (image.config.get("Entrypoint") or [])[:1] == [INIT]


def manifest_of(engine: Engine, image: Image) -> manifest.Manifest | None:
    data = container.read_file(engine, image, MANIFEST_PATH)
    return None if data is None else manifest.parse(data, f"{MANIFEST_PATH} in {image.id}")
