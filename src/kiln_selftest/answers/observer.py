"""What runs inside the server: sketches of its modules' tensors, and its use of the card.

startup/sitecustomize.py loads this file by its path, so it imports nothing of the self-test. It never imports torch
either, but looks at the torch that the server has.
"""

import gc
import hashlib
import json
import math
import os
import re
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import Any

# References hold what these three give, so none of them can change.
_NUMBERS = 12
_FOLD = 4093  # a prime, so that no tensor's rows line up with it
_STEPS = 500  # to a sketch's unit

_MOST_EVENTS = 20_000
_MOST_PASSES = 4
_MOST_CHOICES = 256
_MOST_ROWS = 16
_TOP = 5
_UNCOUNTED = re.compile(r"PYTORCH_NO_\w+_MEMORY_CACHING")
_OTHER_RUNTIMES = ("onnxruntime", "ctranslate2", "tensorrt", "llama_cpp", "cupy", "jax", "tensorflow", "paddle")
_RUNTIMES_OF_ASCEND = ("mindspore", "mindspore_lite", "aclruntime")


class Observer:
    def __init__(self) -> None:
        self._tracer: Tracer | None = None
        self._names: dict[int, str] = {}

    def answer(self, question: bytes) -> bytes:
        name, *arguments = json.loads(question)
        try:
            found = getattr(self, name)(*arguments)
        except Exception as error:
            found = {"error": f"{type(error).__name__}: {error}"}
        return json.dumps({"pid": os.getpid(), **found}).encode() + b"\n"

    def usage(self, device: str) -> dict[str, Any]:
        """torch.cuda, torch.musa and torch.npu all have these functions. A worker may be on any card."""
        backend = vars(sys.modules["torch"]).get(device) if "torch" in sys.modules else None
        cards = map(backend.memory_stats, range(backend.device_count())) if backend and backend.is_initialized() else ()
        stats = [(each["allocation.all.allocated"], each["allocated_bytes.all.current"]) for each in cards]
        if stats and (variable := next(filter(_UNCOUNTED.fullmatch, os.environ), None)):
            return {"error": f"{variable} is set"}
        return {
            "allocations": sum(count for count, _ in stats),
            "card_bytes": sum(size for _, size in stats),
            "has_torch": "torch" in sys.modules,
            "runtimes": [name for name in (*_OTHER_RUNTIMES, *_RUNTIMES_OF_ASCEND) if name in sys.modules],
        }

    def host_bytes(self) -> dict[str, Any]:
        tensors = _instances(sys.modules["torch"].Tensor) if "torch" in sys.modules else []
        return {"bytes": sum(each.numel() * each.element_size() for each in tensors if each.device.type == "cpu")}

    def start(self, whole_passes: int) -> dict[str, Any]:
        if "torch" in sys.modules:
            self._tracer = Tracer(sys.modules["torch"], whole_passes)
        return {}

    def stop(self) -> dict[str, Any]:
        tracer, self._tracer = self._tracer, None
        if tracer is None:
            return {}
        tracer.undo.close()
        events = [event for thread in tracer.threads.values() for event in thread.events]
        called = [module for _, module, _ in events]
        if any(id(module) not in self._names for module in called):
            # Those that were called too, as gc.freeze() hides a model from the collector.
            self._names = _paths([*_instances(tracer.torch.nn.Module), *called])
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        return {
            "events": list(self._named(events)),
            "choices": [row for rows in tracer.choices.values() for row in rows],
            "compiled": bool(counters.get("stats", {}).get("unique_graphs")),
            "error": tracer.error,
        }

    def _named(self, events: list[tuple[str, Any, dict[str, Any]]]) -> Iterator[list[Any]]:
        """A module that no model holds, such as a wrapped function, is named after its caller."""
        running: list[str] = []
        for side, module, sketches in events:
            kind, path = type(module).__name__, self._names[id(module)]
            if side == "in":
                running.append(f"{running[-1]}.{kind}".lstrip(".") if running and not path else path)
            yield [side, running[-1] if side == "in" else running.pop(), kind, sketches]


@dataclass
class _Thread:
    events: list[tuple[str, Any, dict[str, Any]]] = field(default_factory=list)
    depth: int = 0
    is_whole: bool = False  # whether the pass that it is in has its inner modules sketched


class Tracer:
    """Sees each call of a module until `undo` closes. A call from outside any module is a pass."""

    def __init__(self, torch: Any, whole_passes: int) -> None:
        self.torch, self._whole_passes = torch, whole_passes
        self.threads: dict[int, _Thread] = defaultdict(_Thread)
        self.choices: dict[int, list[list[list[Any]]]] = {}  # by model, row and step
        self.error = ""
        self.undo = ExitStack()
        self._passes: Counter[int] = Counter()
        if "torch._dynamo" in sys.modules:  # or it would trace these hooks, and compile everything again
            self.undo.push(torch.compiler.set_stance("force_eager"))
        self._call = torch.nn.Module.__call__
        torch.nn.Module.__call__ = lambda module, /, *args, **kwargs: self._traced(module, args, kwargs)
        self.undo.callback(setattr, torch.nn.Module, "__call__", self._call)

    def _traced(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        thread = self.threads[threading.get_ident()]
        is_pass = thread.depth == 0
        is_hidden = not (is_pass or thread.is_whole) or len(thread.events) > _MOST_EVENTS
        if is_hidden or type(module).__name__ == "OptimizedModule":  # torch.compile's wrapper
            return self._call(module, *args, **kwargs)
        if is_pass:
            self._passes[id(module)] += 1
            thread.is_whole = self._passes[id(module)] <= self._whole_passes
        is_sketched = not is_pass or self._passes[id(module)] <= _MOST_PASSES
        given = {**{f"argument {number}": each for number, each in enumerate(args, 1)}, **kwargs}
        if is_sketched:
            self._guarded(self._note, thread, "in", module, given, is_pass)
        thread.depth += 1
        output = None
        try:
            output = self._call(module, *args, **kwargs)
        finally:
            thread.depth -= 1
            if is_sketched:
                self._guarded(self._note, thread, "out", module, output, is_pass and isinstance(output, dict))
        if is_pass and self._passes[id(module)] <= _MOST_CHOICES:
            self._guarded(self._note_choices, module, given, output)
        return output

    def _guarded(self, note: Any, *arguments: Any) -> None:
        """No tensor, however odd, may break the request."""
        try:
            note(*arguments)
        except Exception as error:
            self.error = f"{type(error).__name__}: {error}"

    def _note(self, thread: _Thread, side: str, module: Any, value: Any, by_name: bool) -> None:
        """Inside a model only the first tensor counts: masks and caches take another form with each kernel."""
        sketches: dict[str, Any] = {}
        thread.events.append((side, module, sketches))
        for name, tensor in self._tensors(value):
            sketches[name if by_name else ""] = self._sketch(tensor)
            if not by_name:
                break

    def _tensors(self, value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
        if isinstance(value, self.torch.Tensor):
            if value.layout == self.torch.strided and not value.is_nested and not value.is_meta:
                yield name, value
        elif isinstance(value, Mapping):
            for key, each in value.items():
                yield from self._tensors(each, str(key))
        elif isinstance(value, list | tuple):
            for number, each in enumerate(value[:4]):
                yield from self._tensors(each, f"{name}[{number}]")

    def _sketch(self, tensor: Any) -> list[Any]:
        """Its dtype and shape; then a hash and the first few of whole numbers, or a norm and a projection of others."""
        torch, head = self.torch, [str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]
        flat = tensor.detach().cpu()
        flat = (torch.view_as_real(flat) if flat.is_complex() else flat).flatten()
        if not flat.is_floating_point():
            whole = flat[: 1 << 20].long().tolist()
            return [*head, hashlib.sha256(repr(whole).encode()).hexdigest()[:8], whole[:_NUMBERS]]
        # In float64, which autocast leaves alone.
        rows = torch.nn.functional.pad(flat.double(), (0, -len(flat) % _FOLD)).view(-1, _FOLD)
        norm = rows.norm().item()
        if not math.isfinite(norm):
            return [*head, None, []]
        projected = _signs(torch, 1, len(rows)) @ rows @ _signs(torch, _FOLD, _NUMBERS)
        return [*head, float(f"{norm:.5g}"), [round(each / (norm or 1) * _STEPS) for each in projected[0].tolist()]]

    def _note_choices(self, module: Any, given: dict[str, Any], output: Any) -> None:
        """The model's top choices, which tell a near tie from a fault where the server gives no logprobs."""
        logits = output.get("logits") if isinstance(output, dict) else output
        if not isinstance(logits, self.torch.Tensor) or logits.dim() not in (2, 3) or logits.shape[-1] < 2:
            return
        last = (logits[:, -1] if logits.dim() == 3 else logits)[:_MOST_ROWS].detach().cpu().double()
        values, ids = last.log_softmax(-1).nan_to_num(-99, neginf=-99).topk(min(_TOP, last.shape[-1]))
        rows = self.choices.setdefault(id(module), [[] for _ in last])
        fed = given.get("decoder_input_ids", given.get("input_ids"))
        for number, row in enumerate(rows[: len(last)]):
            if row and fed is not None and fed.shape[-1] == 1:  # what was chosen, which a penalty can change
                row[-1][0] = str(fed[number].item())
            top = {str(i): round(v, 2) for i, v in zip(ids[number].tolist(), values[number].tolist(), strict=True)}
            row.append([next(iter(top)), top])


@cache
def _signs(torch: Any, rows: int, columns: int) -> Any:
    """From a hash, since torch's generators differ between releases."""
    stream = hashlib.shake_128(f"{rows} {columns}".encode()).digest(rows * columns)
    return torch.tensor([byte % 2 * 2 - 1 for byte in stream], dtype=torch.float64, device="cpu").view(rows, columns)


def _instances(kind: type) -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]  # isinstance() wakes lazy proxies


def _paths(modules: list[Any]) -> dict[int, str]:
    """Each module's path in the largest model that holds it."""
    modules = [each for each in modules if "_modules" in vars(each)]
    inner = {id(child) for each in modules for child in each.children()}
    models = {id(each): list(each.named_modules()) for each in modules if id(each) not in inner}
    return {
        id(module): ".".join(part for part in path.split(".") if part != "_orig_mod")
        for model in sorted(models.values(), key=len)
        for path, module in model
    }
