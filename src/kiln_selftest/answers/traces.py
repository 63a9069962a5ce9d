"""What the server's modules took and gave during one request, and the first place where two such traces part."""

import base64
import json
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kiln_selftest.answers.generation import Step

_STEPS = 500  # as in observer.py
_JUMP = 4  # rounding grows from module to module, but not by this factor at once
_NOISE = {"bfloat16": 0.02, "float16": 0.005, "float32": 0.003}  # the coarsest first
_BLIND = (
    "hooks cannot see into ONNX, a captured graph, ahead-of-time compiled code, a cached reply, "
    "or a process whose PYTHONPATH was replaced"
)


class Sketch(NamedTuple):
    dtype: str
    shape: list[int]
    size: float | str | None  # a norm, a hash of whole numbers, or None if it holds a NaN or an infinity
    numbers: list[int]

    def error(self, other: "Sketch") -> float:
        """The relative error of the other tensor, within about a fifth."""
        if math.prod(self.shape) != math.prod(other.shape):
            return math.inf
        if not (isinstance(self.size, float) and isinstance(other.size, float)):
            return 0 if self.size == other.size else math.inf
        apart = math.dist([n * self.size for n in self.numbers], [n * other.size for n in other.numbers])
        return apart / _STEPS / math.sqrt(len(self.numbers)) / (self.size or other.size or 1)

    def change(self, other: "Sketch") -> str:
        if other.size is None:
            return "holds a NaN or an infinity"
        shape = f"has the shape {other.shape}, not {self.shape}" if self.shape != other.shape else ""
        if isinstance(self.size, str) and self.numbers != other.numbers:
            return f"{shape}{', and ' * bool(shape)}starts {other.numbers}, not {self.numbers}"
        return shape or (f"is off by {self.error(other):.2g}" if self.error(other) < math.inf else "has other values")


class Event(NamedTuple):
    side: str  # "in" or "out"
    path: str
    kind: str
    sketches: dict[str, Sketch]

    @property
    def module(self) -> str:
        return f"{self.path} ({self.kind})" if self.path else f"the model itself ({self.kind})"


@dataclass(frozen=True)
class Trace:
    events: list[Event] = field(default_factory=list)
    choices: list[list[Step]] = field(default_factory=list)
    compiled: bool = False  # the server has compiled code, which ran eagerly for this trace
    error: str = ""

    @classmethod
    def of(cls, processes: list[dict[str, Any]]) -> "Trace":
        return cls(
            [
                Event(side, path, kind, {name: Sketch(*sketch) for name, sketch in sketches.items()})
                for each in processes
                for side, path, kind, sketches in each.get("events", [])
            ],
            [[Step(*step) for step in row] for each in processes for row in each.get("choices", [])],
            any(each.get("compiled") for each in processes),
            next((each["error"] for each in processes if each.get("error")), ""),
        )

    @classmethod
    def unpack(cls, packed: str) -> "Trace":
        return cls.of([json.loads(zlib.decompress(base64.b64decode(packed)))] if packed else [])

    def pack(self) -> str:
        text = json.dumps({"events": self.events, "choices": self.choices}, separators=(",", ":"))
        return base64.b64encode(zlib.compress(text.encode(), 9)).decode() if self.events else ""

    @property
    def dtypes(self) -> set[str]:
        return {sketch.dtype for event in self.events for sketch in event.sketches.values()}

    @property
    def is_float32(self) -> bool:
        return {each for each in self.dtypes if "float" in each} - {"float64"} == {"float32"}

    def calls(self) -> Iterator[tuple[tuple[str, str, int], Event, Event | None]]:
        """Each event, with a key that finds it in another trace, and the module in which it happened."""
        counts: Counter[tuple[str, str]] = Counter()
        running: list[Event] = []
        for event in self.events:
            if event.side == "out" and running:
                running.pop()
            counts[event.side, event.path] += 1
            yield (event.side, event.path, counts[event.side, event.path]), event, running[-1] if running else None
            if event.side == "in":
                running.append(event)


def first_difference(recorded: Trace, now: Trace) -> str:
    """Empty if they agree."""
    expected = {key: event for key, event, _ in recorded.calls()}
    dtypes = recorded.dtypes | now.dtypes
    noise = next((limit for dtype, limit in _NOISE.items() if dtype in dtypes), _NOISE["float32"])
    worst, gradual, dropped = 0.0, "", ""
    for key, event, parent in now.calls():
        before = expected[key].sketches if key in expected else {}
        if event.side == "in" and parent is None and (lost := [name for name in before if name not in event.sketches]):
            dropped = dropped or f"the model's inputs, which lack {', '.join(lost)}. Next is "
        for name in (name for name in before if name in event.sketches):
            error = before[name].error(event.sketches[name])
            if error > noise:
                place = _place(event, parent, name, before[name].change(event.sketches[name]), key[2])
                if error > _JUMP * worst:
                    return dropped + (_skipped(recorded, now, key) or place)
                if error > 5 * noise:
                    gradual = gradual or f"{place}. The error grew step by step up to there"
            worst = max(worst, error)
    return gradual and dropped + gradual


def jumps_inside(recorded: Trace, now: Trace) -> bool:
    """Whether two float32 traces part at once, and not at the model's inputs or by a shape."""
    expected, worst = {key: event.sketches for key, event, _ in recorded.calls()}, 0.0
    for key, event, parent in now.calls():
        before = expected.get(key, {})
        error = max((before[name].error(each) for name, each in event.sketches.items() if name in before), default=0)
        if error > max(_NOISE["float32"], _JUMP * worst):
            return error < math.inf and (event.side == "out" or parent is not None)
        worst = max(worst, error)
    return False


def first_inputs_differ(recorded: Trace, now: Trace) -> bool:
    return bool(first_difference(Trace(recorded.events[:1]), Trace(now.events[:1])))


def are_alike(recorded: Trace, now: Trace) -> bool:
    keys = [[key for key, _, _ in each.calls()] for each in (recorded, now)]
    return keys[0] == keys[1] and not first_difference(recorded, now)


def differ_by_half_precision(recorded: Trace, now: Trace) -> bool:
    return bool((recorded.dtypes | now.dtypes) & {"float16", "bfloat16"}) and are_alike(recorded, now)


def _place(event: Event, parent: Event | None, name: str, change: str, call: int) -> str:
    when = f", in call {call}" if call > 1 else ""
    if event.side == "out":
        return f"{event.module}{when}: its input agrees, and its output {change}"
    if parent:
        return f"{parent.module}{when}: its input agrees, and what it hands to {event.path} {change}"
    return f"the model's inputs{when}: {name} {change}. Look at the tokenizer or the preprocessing"


def _skipped(recorded: Trace, now: Trace, differing: tuple[str, str, int]) -> str:
    """A layer that was left out shows as a wrong input of the next, so look just before that."""
    order = [key for key, _, _ in now.calls()]
    ran, skipped = set(order), None
    for key, event, _ in recorded.calls():
        if key == differing:
            break
        skipped = None if key in ran else skipped or event
    # A fused kernel leaves out all the inner modules of a layer that does run, and that is no fault.
    is_fused = differing[0] == "out" and order[order.index(differing) - 1][0] == "in"
    return f"{skipped.module}: it is no longer called" if skipped and not is_fused else ""


def explain(recorded: Trace, now: Trace) -> str:
    """Where a wrong answer begins, or why that cannot be told."""
    if not (recorded.events and now.events):
        when = "now" if recorded.events else "when it was recorded"
        why = now.error or _BLIND
        return f"The first place that differs is unknown: no torch module was seen to run {when} ({why})."
    if not {event.path for event in recorded.events} & {event.path for event in now.events}:
        return "The first place that differs is unknown: the model has none of the recording's modules."
    eagerly = " Hooks cannot see into a compiled region, so this was traced with torch.compile off." * now.compiled
    if place := first_difference(recorded, now):
        return f"The first place that differs is {place}.{eagerly}"
    return f"Every module that was traced agrees, so look at the code after the model, or at its later calls.{eagerly}"
