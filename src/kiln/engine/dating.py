"""Giving an image a fixed date, which engines take from the clock. Its layers are neither read nor copied."""

import calendar
import datetime
import io
import json
import re
from functools import partial
from typing import Any

from kiln.engine import archive
from kiln.engine.base import Engine, Image
from kiln.formats.names import HOME_LABEL

_MAKES_A_LAYER = re.compile(r"(/bin/sh -c #\(nop\) +)?(RUN|COPY|ADD)\b|\|\d+ |/bin/sh -c (?!#\(nop\))")
_KEYS = ("User", "ExposedPorts", "Env", "Entrypoint", "Cmd", "Volumes", "WorkingDir", "Labels")
_RARER_KEYS = ("StopSignal", "Healthcheck", "Shell", "OnBuild")


def steps_with_layers(steps: list[tuple[str, int]], layers: int) -> list[bool] | None:
    """An engine's history does not say which of its empty steps made a layer. None if the count does not tell."""
    filled = [bool(size) for _, size in steps]
    likely = [bool(size or _MAKES_A_LAYER.match(command)) for command, size in steps]
    also_folders = [made or command.startswith("WORKDIR ") for made, (command, _) in zip(likely, steps, strict=True)]
    return next((marks for marks in (filled, likely, also_folders) if sum(marks) == layers), None)


def seconds(date: str) -> int:
    return calendar.timegm(datetime.date.fromisoformat(date).timetuple())


def set_created(engine: Engine, image: Image, date: str) -> Image:
    """Docker 20.10's BuildKit knows no SOURCE_DATE_EPOCH, and Podman's image names the home that built it."""
    if engine.config_digest(image) != image.id:  # Docker's containerd store, whose BuildKit has taken the date
        return image
    created, steps = f"{date}T00:00:00Z", engine.history(image)
    marks = steps_with_layers(steps, len(image.layers)) or []
    # Podman hands on the label by which a home knows its intermediate images.
    labels = {name: value for name, value in image.labels.items() if name != HOME_LABEL}
    settings = engine.whole_config(image) | {"Labels": labels}
    config: dict[str, Any] = {
        "architecture": image.details["Architecture"],
        "os": "linux",
        "created": created,
        "config": {key: settings[key] for key in (*_KEYS, *_RARER_KEYS) if settings.get(key)},
        "rootfs": {"type": "layers", "diff_ids": image.layers},
        "history": [
            {"created": created, "created_by": command, "empty_layer": not made}
            for (command, _), made in zip(steps, marks, strict=False)
        ],
    }
    # The engine has every layer, and so opens none of these.
    layers = [f"{layer.removeprefix('sha256:')}.tar" for layer in image.layers]
    files = {"config.json": json.dumps(config, sort_keys=True).encode(), **dict.fromkeys(layers, bytes(1024))}
    openers = {name: (len(data), partial(io.BytesIO, data)) for name, data in files.items()}
    return archive.load(engine, [("config.json", layers)], dict(openers))[0]
