"""A reply's body as one JSON value, whether it came as JSON, as a stream, as text or as bytes."""

import base64
import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from kiln_selftest.answers import media

STEPS = "$tokens"

_BASE64 = re.compile(r"(?:data:[\w/+.-]+;base64,)?([A-Za-z0-9+/]{22,}={0,2})")
_PIECES = {"content", "text", "reasoning", "reasoning_content", "arguments", "token", "delta", "response"}
_LEAST_LOGPROB = -99.0


class Reply(NamedTuple):
    status: int
    body: Any


def parse(data: bytes, content_type: str) -> Any:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        return media.describe(data) or {media.OPAQUE: content_type or "bytes"}
    if "event-stream" in content_type or text.startswith("data: "):
        lines = re.findall(r"(?m)^data: ?([^\r\n]*)", text)
        return _decoded(_joined([_json_or_text(line) for line in lines if line != "[DONE]"]))
    if re.search("ndjson|jsonl", content_type):
        return _decoded(_joined([_json_or_text(line) for line in text.split("\n") if line.strip()]))
    return _decoded(_json_or_text(text))


def without(value: Any, ignored: Collection[str], only: Collection[str] = ()) -> Any:
    """Less the ignored keys, at any depth; and with `only`, less all but those."""
    if isinstance(value, list):
        return [without(each, ignored, only) for each in value]
    if not isinstance(value, dict) or STEPS in value:
        return value
    return {
        key: without(each, ignored, () if key.startswith("$") else only)
        for key, each in value.items()
        if key not in ignored and (not only or key in only or key.startswith("$"))
    }


def leaves(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each scalar or list of scalars, with a place such as data[].embedding."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from leaves(each, f"{place}.{key}")
    elif isinstance(value, list) and any(isinstance(each, list | dict) for each in value):
        for each in value:
            yield from leaves(each, f"{place}[]")
    else:
        yield place, value


def place_of_nan(body: Any) -> str | None:
    """Many JSON encoders write a NaN as null."""
    for place, leaf in leaves(body):
        values = leaf if isinstance(leaf, list) else [leaf]
        if any(isinstance(each, float) and not math.isfinite(each) for each in values) or values[:4] == [None] * 4:
            return place.lstrip(".") or "the reply"
    return None


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _joined(events: list[Any]) -> Any:
    """Where a stream cuts its text is chance, so the pieces are put together."""
    if not all(isinstance(each, dict | list) for each in events):
        return "".join(each if isinstance(each, str) else json.dumps(each) for each in events)
    is_text = any(isinstance(each, dict) and each.keys() & {"choices", *_PIECES} for each in events)
    return reduce(_merged, events) if is_text else events


def _merged(old: Any, new: Any, key: str = "") -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _merged(old.get(name), each, name) for name, each in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        if key not in ("choices", "tool_calls"):
            return old + new
        by_index: dict[int, Any] = {}
        for each in old + new:
            index = each.get("index", 0) if isinstance(each, dict) else 0
            by_index[index] = _merged(by_index.get(index), each)
        return [by_index[index] for index in sorted(by_index)]
    if key in _PIECES and isinstance(old, str) and isinstance(new, str):
        return old + new
    return old if new is None else new


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(each) for each in value]
    if isinstance(value, dict):
        return {key: (key == "logprobs" and _steps(each)) or _decoded(each) for key, each in value.items()}
    if isinstance(value, str) and (encoded := _BASE64.fullmatch(value)):
        with suppress(ValueError):
            return media.describe(base64.b64decode(encoded[1])) or value
    return value


def _steps(logprobs: Any) -> dict[str, Any] | None:
    """OpenAI has one form for chat and another for completions."""
    with suppress(LookupError, TypeError, ValueError):
        if "tokens" in logprobs:
            tops = logprobs.get("top_logprobs") or [{}] * len(logprobs["tokens"])
            steps = list(zip(logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True))
        else:
            steps = [
                (
                    each["token"],
                    each["logprob"],
                    {one["token"]: one["logprob"] for one in reversed(each.get("top_logprobs") or [])},
                )
                for each in logprobs["content"]
            ]
        return {
            STEPS: [
                [token, {name: max(each, _LEAST_LOGPROB) for name, each in {**(top or {}), token: own}.items()}]
                for token, own, top in steps
                if own is not None  # the first token of an echoed prompt
            ]
        }
    return None
