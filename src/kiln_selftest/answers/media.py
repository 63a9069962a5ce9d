"""Bytes in a reply, as a few numbers that rounding in the model does not move."""

import io
import math
import operator
import struct
import wave
from array import array
from contextlib import suppress
from itertools import pairwise
from typing import Any

SOUND, PICTURE, FLOATS, OPAQUE = "$sound", "$picture", "$floats", "$not_compared"

_SLICES = 24
_SIDE = 8
_FORMATS = {
    b"RIFF": "WAV or WebP",
    b"\x89PNG": "PNG",
    b"\xff\xd8\xff": "JPEG",
    b"GIF8": "GIF",
    b"ID3": "MP3",
    b"\xff\xfb": "MP3",
    b"\xff\xf3": "MP3",
    b"OggS": "Ogg",
    b"fLaC": "FLAC",
}


def format_of(data: bytes) -> str | None:
    return next((name for magic, name in _FORMATS.items() if data.startswith(magic)), None)


def describe(data: bytes) -> dict[str, Any] | None:
    """None for bytes of no known kind."""
    if name := format_of(data):
        return _sound(data) or _picture(data) or _floats(data) or {OPAQUE: name}
    return _floats(data)


def _floats(data: bytes) -> dict[str, Any] | None:
    """Other bytes, read as floats, soon give an absurdly large one. float16, read as float32, gives many tiny ones."""
    for code, fewest, largest, most_tiny in (("f", 4, 1e6, 0.1), ("e", 64, 1e3, 0.1), ("f", 64, 1e6, 1)):
        count, rest = divmod(len(data), struct.calcsize(code))
        if count >= fewest and not rest:
            values = struct.unpack(f"<{count}{code}", data)
            sizes = [abs(value) for value in values if value and math.isfinite(value)]
            top = max(sizes, default=1)
            if 1e-6 < top < largest and sum(size < top * 1e-5 for size in sizes) <= most_tiny * count:
                return {FLOATS: list(values)}
    return None


def _sound(data: bytes) -> dict[str, Any] | None:
    """The loudness of each slice, and that of its changes, which follows the pitch. Neither depends on phase."""
    with suppress(wave.Error, EOFError), wave.open(io.BytesIO(data)) as file:
        if file.getsampwidth() == 2 and file.getframerate():
            frames = file.readframes(len(data))
            samples = array("h", frames[: len(frames) // 2 * 2])[:: file.getnchannels()]
            edges = [len(samples) * number // _SLICES for number in range(_SLICES + 1)]
            slices = [samples[start:end] for start, end in pairwise(edges)]
            measures = {
                "rate": file.getframerate(),
                "channels": file.getnchannels(),
                "seconds": len(samples) / file.getframerate(),
                "loudness": [_rms(list(each)) for each in slices],
                "brightness": [_rms(list(map(operator.sub, each[1:], each))) for each in slices],
            }
            return {SOUND: measures}
    return None


def _rms(samples: list[int]) -> float:
    return math.hypot(*samples) / math.sqrt(len(samples) or 1)


def _picture(data: bytes) -> dict[str, Any] | None:
    """A thumbnail, if the image under test has Pillow. Nearly every server that makes pictures does."""
    with suppress(ImportError, OSError):
        from PIL import Image

        with Image.open(io.BytesIO(data)) as picture:
            small = picture.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BOX)
            return {PICTURE: {"size": list(picture.size), "thumbnail": [float(each) for each in small.tobytes()]}}
    return None
