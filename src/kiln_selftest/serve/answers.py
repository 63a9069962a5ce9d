"""One question for each kind of request, easy enough for the smallest model. Each returns what was answered."""

import base64
import re
from collections.abc import Callable
from typing import TypeVar

from kiln_selftest.serve import media
from kiln_selftest.serve.client import BadRequest, Client, ServerError, pick, quoted, text_at

_Answer = TypeVar("_Answer")
_COMPLETIONS, _CHAT = "/v1/completions", "/v1/chat/completions"
_DAYS = {"prompt": "The days of the week are Monday, Tuesday, Wednesday,", "max_tokens": 12, "temperature": 0}
_CAPITAL = "What is the capital of France? Answer in one sentence."
_COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
_SHORT, _LONG = "Good morning.", "Good morning. The train to the coast leaves at nine, and it stops at every station."


def _chat(send: Callable[..., _Answer], content: object) -> _Answer:
    """With room for a model that reasons first, unless the server's context is too short for that."""
    question = {"messages": [{"role": "user", "content": content}], "temperature": 0}
    try:
        return send(_CHAT, **question, max_tokens=1024)
    except BadRequest:
        return send(_CHAT, **question, max_tokens=64)


def _require(text: str, *words: str) -> str:
    if missing := [word for word in words if not re.search(rf"(?i)\b{word}\b", text)]:
        raise ServerError(f"the answer lacks {missing[0]!r}: {quoted(text)}")
    if re.search(r"(?s)(\S.{0,15}?)\1{15}", re.sub(r"[-=*_#\s]+", " ", text)) or "\ufffd" * 2 in text:
        raise ServerError(f"the answer is garbled, or repeats itself: {quoted(text)}")
    return quoted(text, 80)


def completion(client: Client) -> str:
    return _require(text_at(client.post(_COMPLETIONS, **_DAYS), "choices", 0, "text"), "Thursday")


def chat(client: Client) -> str:
    return _require(text_at(_chat(client.post, _CAPITAL), "choices", 0, "message", "content"), "Paris")


def streamed_completion(client: Client) -> str:
    return _streamed(client.stream(_COMPLETIONS, **_DAYS), ("text",), "Thursday")


def streamed_chat(client: Client) -> str:
    return _streamed(_chat(client.stream, _CAPITAL), ("delta", "content"), "Paris")


def _streamed(events: list[bytes], place: tuple[str, ...], word: str) -> str:
    chunks = [event for event in events if event != b"[DONE]"]
    pieces = [str(piece) for chunk in chunks if (piece := pick(chunk, "choices", 0, *place))]
    if len(pieces) < 2:
        raise ServerError(f"the answer came in {len(pieces)} pieces, not as a stream: {quoted(''.join(pieces))}")
    if not any(pick(chunk, "choices", 0, "finish_reason") for chunk in chunks):
        raise ServerError(f"the stream broke off with no finish_reason, after {quoted(''.join(pieces))}")
    return f"{_require(''.join(pieces), word)} in {len(pieces)} pieces"


def image_chat(client: Client) -> str:
    """Two pictures, so that a model which cannot see does not pass by guessing."""
    answers = {}
    for name, colour in _COLOURS.items():
        url = f"data:image/png;base64,{base64.b64encode(media.plain_png(colour)).decode()}"
        content = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": "What color is this image?"},
        ]
        answers[name] = text_at(_chat(client.post, content), "choices", 0, "message", "content")
    shown = [_require(answer, name) for name, answer in answers.items()]
    if len(set(answers.values())) == 1:
        raise ServerError(f"a red and a blue picture got the same answer: {shown[0]}")
    return " and ".join(shown)


def transcription(client: Client) -> str:
    answer = client.upload("/v1/audio/transcriptions", media.RECORDING.read_bytes())
    return _require(text_at(answer, "text"), *media.RECORDED_WORDS)


def speech(client: Client) -> str:
    short, long = (
        media.Sound.of_wav(client.post("/v1/audio/speech", input=text, response_format="wav"))
        for text in (_SHORT, _LONG)
    )
    short.require_speech()
    long.require_speech()
    lengths = f"{short.seconds:.1f} s for {len(_SHORT.split())} words and {long.seconds:.1f} s for {len(_LONG.split())}"
    if not 1.5 * short.seconds < long.seconds < 30 or long.seconds < 2:
        raise ServerError(f"the sound's length does not follow the text's: {lengths}")
    return lengths
