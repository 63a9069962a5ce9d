"""The `requests` file, checked and turned into bytes that the self-test can send as they are."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace
from urllib3 import encode_multipart_formdata

from kiln.util import progress, secrets
from kiln.util.errors import BadInput
from kiln.util.files import MIB, read_text

MOST_REQUESTS = 200
MOST_BYTES = 32 * MIB  # of the file, and of all that it uploads

_EXAMPLE = 'Write one object a line, as in {"path": "/embed", "json": {"texts": ["Hello"]}}.'
_SUMMARY = 200  # characters of a body that the reference shows
_BOUNDARY = "kiln-5c1f0a7e9b3d48e2a6"
_CREDENTIAL = re.compile(r"(?i)auth|cookie|key|token|secret|passw|signature")
_VARIABLE = re.compile(r"\$\{\w+\}")
# Not from `mimetypes`, whose table changes with Python's release and would change the fingerprints with it.
_TYPES = {
    **{f".{name}": f"audio/{name}" for name in ("wav", "flac", "ogg", "opus", "webm")},
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "bmp", "tiff")},
    ".mp3": "audio/mpeg",
    ".m4a": "audio/mp4",
    ".jpg": "image/jpeg",
    ".mp4": "video/mp4",
    ".txt": "text/plain",
    ".csv": "text/csv",
    ".json": "application/json",
    ".pdf": "application/pdf",
}

Field = str | int | float | bool


class Upload(Struct, frozen=True, forbid_unknown_fields=True):
    file: str


class Line(Struct, frozen=True, forbid_unknown_fields=True):
    path: str
    name: str | None = None
    method: str | None = None
    headers: dict[str, str] = {}
    json: Any = UNSET
    form: dict[str, Field | Upload | list[Field | Upload]] | UnsetType = UNSET
    body: str | Upload | UnsetType = UNSET

    def __post_init__(self) -> None:
        if sum(each is not UNSET for each in (self.json, self.form, self.body)) > 1:
            raise ValueError("it has more than one of `json`, `form` and `body`")
        if not self.path.startswith("/"):
            raise ValueError("`path` must start with /, and has no host")
        if self.name is not None and not re.fullmatch(r"[^\[\]\x00-\x1f]{1,100}", self.name):
            raise ValueError("`name` is up to 100 characters on one line, with no square brackets")
        if self.method is not None and not re.fullmatch(r"[A-Za-z]+", self.method):
            raise ValueError("`method` is a word such as PUT")
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
                raise ValueError(f"the header {name!r} must be one line of ASCII")


class Request(Struct, frozen=True):
    """As kiln_selftest/answers/requests.py reads it."""

    name: str
    method: str
    path: str
    fingerprint: str
    summary: str
    headers: dict[str, str]
    credentials: list[str]
    body: bytes | None
    is_audio: bool


class _Body(Struct, frozen=True):
    data: bytes | None = None
    content_type: str = ""
    summary: str = ""
    is_audio: bool = False


def read(path: Path) -> list[Request]:
    found: dict[str, Request] = {}
    for number, text in enumerate(read_text(path, MOST_BYTES).split("\n"), 1):
        if not text.strip():
            continue
        try:
            request = _prepared(msgspec.json.decode(text, type=Line), path.parent)
            if request.name in found:
                raise ValueError(f"an earlier line is the same request, or has the same name: {request.name}")
            found[request.name] = request
            if len(found) > MOST_REQUESTS or sum(len(each.body or b"") for each in found.values()) > MOST_BYTES:
                raise ValueError(f"that is over the limit of {MOST_REQUESTS} requests or {MOST_BYTES // MIB} MiB")
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise BadInput("answers.request", f"{path}: line {number}: {error}", _EXAMPLE) from error
        except OSError as error:
            message = f"{path}: line {number}: cannot read {error.filename}: {error.strerror}"
            raise BadInput("answers.upload", message, f"Name the file from {path.parent}.") from error
    if not found:
        raise BadInput("answers.request", f"{path} has no request", _EXAMPLE)
    return list(found.values())


def without_secrets(request: Request, values: dict[str, str]) -> Request:
    """A header that holds the value of one of these variables names the variable instead."""
    names = {value: f"${{{name}}}" for name, value in values.items() if value}
    headers = {
        header: " ".join(names.get(word, word) for word in names.get(text, text).split(" "))
        for header, text in request.headers.items()
    }
    return replace(request, headers=headers)


def warn_of_literal_credentials(requests: list[Request], harmless: list[str]) -> None:
    for request in requests:
        for name in request.credentials:
            value = request.headers[name]
            if not (_VARIABLE.search(value) or value.rpartition(" ")[2] in harmless):
                message = f"the {name} header of {request.name} stays out of the reference, but goes into the image"
                fix = 'For a real secret, write "Bearer ${NAME}", and list NAME in test_secrets of [serve].'
                return progress.warn("answers.credential", message, fix)
    return None


def _prepared(line: Line, folder: Path) -> Request:
    body = _body(line, folder)
    method = (line.method or ("GET" if body.data is None else "POST")).upper()
    path = quote(line.path, safe="%/?&=:+,;@!$'()*[]")
    if secrets.in_command(f"http://host{path}"):
        raise ValueError("its path holds what looks like a secret; send that as a header")
    credentials = [name for name in line.headers if _CREDENTIAL.search(name)]
    public = sorted((name.lower(), "" if name in credentials else value) for name, value in line.headers.items())
    fingerprint = hashlib.sha256(json.dumps([method, path, public]).encode() + (body.data or b"")).hexdigest()[:16]
    has_type = not body.content_type or "content-type" in dict(public)
    route = re.sub(r"\W+", "-", line.path.partition("?")[0]).strip("-")
    return Request(
        # Not the line's number, or a new line would rename all below it.
        name=line.name or f"{route[-60:] or 'root'}-{fingerprint[:6]}",
        method=method,
        path=path,
        fingerprint=fingerprint,
        summary="" if secrets.in_command(summary := body.summary[:_SUMMARY]) else summary,
        headers=line.headers | ({} if has_type else {"Content-Type": body.content_type}),
        credentials=credentials,
        body=body.data,
        is_audio=body.is_audio or bool(re.search(r"(?i)transcri|\b(asr|stt)\b", path)),
    )


def _body(line: Line, folder: Path) -> _Body:
    if line.json is not UNSET:
        text = json.dumps(line.json, ensure_ascii=False)
        return _Body(text.encode(), "application/json", text)
    if isinstance(line.body, Upload):
        name, data, content_type = _upload(line.body, folder)
        return _Body(data, content_type, name, content_type.startswith("audio/"))
    if isinstance(line.body, str):
        return _Body(line.body.encode(), "text/plain; charset=utf-8", line.body)
    if not isinstance(line.form, dict):
        return _Body()
    pairs = [
        (key, each) for key, value in line.form.items() for each in (value if isinstance(value, list) else [value])
    ]
    fields = [(key, _upload(each, folder) if isinstance(each, Upload) else _text(each)) for key, each in pairs]
    summary = " ".join(f"{key}={each if isinstance(each, str) else each[0]}" for key, each in fields)
    is_audio = any(isinstance(each, tuple) and each[2].startswith("audio/") for _, each in fields)
    return _Body(*encode_multipart_formdata(fields, _BOUNDARY), summary, is_audio)


def _text(value: Field) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _upload(upload: Upload, folder: Path) -> tuple[str, bytes, str]:
    path = folder / upload.file
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a plain file")
    with path.open("rb") as file:
        return path.name, file.read(MOST_BYTES + 1), _TYPES.get(path.suffix.lower(), "application/octet-stream")
