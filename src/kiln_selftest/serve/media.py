"""Pictures to show a model, and what can be told of a recording without one."""

import io
import math
import struct
import wave
import zlib
from array import array
from dataclasses import dataclass
from pathlib import Path

from kiln_selftest.serve.client import ServerError, quoted

# Synthesised with Flite: flite -voice slt -t "The weather is nice today." speech.wav
RECORDING = Path(__file__).with_name("speech.wav")
RECORDED_WORDS = ("weather", "nice", "today")

_SIDE = 224
_FRAMES_A_SECOND = 50


def plain_png(colour: tuple[int, int, int]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes(colour) * _SIDE) * _SIDE)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


@dataclass(frozen=True)
class Sound:
    loudness: list[float]  # of each frame, from 0 to 1

    @property
    def seconds(self) -> float:
        return len(self.loudness) / _FRAMES_A_SECOND

    @classmethod
    def of_wav(cls, data: bytes) -> "Sound":
        try:
            with wave.open(io.BytesIO(data)) as file:
                shape, frames = file.getparams(), file.readframes(len(data))
        except (wave.Error, EOFError) as error:
            raise ServerError(f"the answer is not a PCM WAV file ({error}): {quoted(data, 60)}") from error
        step = shape.framerate * shape.nchannels // _FRAMES_A_SECOND
        if shape.sampwidth != 2 or not step:
            raise ServerError(
                f"the answer has {8 * shape.sampwidth}-bit samples at {shape.framerate} Hz; 16-bit is usual"
            )
        samples = array("h", frames[: len(frames) // 2 * 2])
        starts = range(0, len(samples) - step + 1, step)
        return cls([math.hypot(*samples[start : start + step]) / math.sqrt(step) / 32768 for start in starts])

    def require_speech(self) -> None:
        """Speech rises and falls with its syllables. The silence, hum or hiss of a broken vocoder does not."""
        ordered = sorted(self.loudness)
        if not ordered or ordered[-1] < 0.005:
            raise ServerError(f"the {self.seconds:.1f} s of sound are silent")
        if ordered[len(ordered) // 10] > ordered[len(ordered) * 9 // 10] / 2:
            raise ServerError(f"the {self.seconds:.1f} s of sound are evenly loud, like a tone or noise")
