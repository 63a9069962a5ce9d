"""The requests for an OpenAI-style server whose stack brings none.

Two texts of each kind are one token apart, so that one has an odd length. References name these by
fingerprint, so add to them if you must, but change none.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kiln_selftest.answers.requests import Request

KINDS = ("embeddings", "rerank", "chat", "completion", "transcription", "speech")

# What engines agree on. They differ in ids, timings and fields of their own.
_COUNTED = frozenset(
    {"choices", "message", "delta", "content", "text", "logprobs", "data", "embedding", "results", "index"}
    | {"relevance_score"}
)
_CHINESE = "长江是中国最长的河流。它从青藏高原流向东海。"
_LONG = " ".join(f"On day {day} the ferry carried {day * 37 % 101} crates across the bay." for day in range(1, 20))
_BATCH = [
    "Yes.",
    "Owls hunt at night, and sleep through most of the day.",
    "Où est la gare? It costs 3.50 €.",
    _CHINESE,
]
_GREEDY = {"temperature": 0, "max_tokens": 16}
_BOUNDARY = "kiln-standard-request"


def of_kind(kind: str, model: str, recording: Path) -> Iterator[list[Request]]:
    """For each request, its forms, the most telling first: some servers refuse to give logprobs."""

    def post(name: str, path: str, *forms: dict[str, Any]) -> list[Request]:
        return [_request(f"{kind}-{name}", path, model, form) for form in forms]

    if kind == "embeddings":
        for name, text in {"short": "A", "one-more": "A.", "long": _LONG, "chinese": _CHINESE, "batch": _BATCH}.items():
            yield post(name, "/v1/embeddings", {"input": text})
    elif kind == "rerank":
        for name, query in {"english": "When do owls hunt?", "chinese": "中国最长的河流是哪一条"}.items():
            yield post(name, "/v1/rerank", {"query": query, "documents": [*_BATCH, _LONG]})
    elif kind == "chat":
        for name, question in {
            "short": "Name three rivers.",
            "one-less": "Name three rivers",
            "long": f"{_LONG}\nWhat did the ferry carry?",
            "chinese": f"{_CHINESE}请用英文复述。",
            "stream": "Why is the sky blue?",
        }.items():
            form = {"messages": [{"role": "user", "content": question}], **_GREEDY, "stream": name == "stream"}
            yield post(name, "/v1/chat/completions", form | {"logprobs": True, "top_logprobs": 5}, form)
    elif kind == "completion":
        for name, prompt in {
            "short": "The",
            "one-more": "The end",
            "long": _LONG,
            "chinese": _CHINESE,
            "batch": _BATCH[:3],
        }.items():
            form = {"prompt": prompt, **_GREEDY}
            yield post(name, "/v1/completions", form | {"logprobs": 5}, form)
    elif kind == "speech":
        for name, text in {"short": _BATCH[0], "long": _BATCH[1]}.items():
            yield post(name, "/v1/audio/speech", {"input": text, "response_format": "wav"})
    elif kind == "transcription":
        yield [_upload(model, recording.read_bytes())]


def _request(name: str, path: str, model: str, fields: dict[str, Any]) -> Request:
    """The model's name is no part of the fingerprint, since each vendor's server may have another for it."""
    text = json.dumps(fields, ensure_ascii=False)
    return Request(
        name,
        "POST",
        path,
        hashlib.sha256(f"{path} {text}".encode()).hexdigest()[:16],
        text,
        {"Content-Type": "application/json"},
        body=json.dumps({"model": model, **fields}).encode(),
        only=_COUNTED,
    )


def _upload(model: str, wav: bytes) -> Request:
    part = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
    head = f'{part}"model"\r\n\r\n{model}\r\n{part}"file"; filename="speech.wav"\r\nContent-Type: audio/wav\r\n\r\n'
    return Request(
        "transcription-short",
        "POST",
        "/v1/audio/transcriptions",
        hashlib.sha256(wav).hexdigest()[:16],
        "file=speech.wav",
        {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"},
        body=head.encode() + wav + f"\r\n--{_BOUNDARY}--\r\n".encode(),
        is_audio=True,
        only=_COUNTED,
    )
