"""The `requests` file."""

import json
import os

import pytest

from kiln.answers import requests
from kiln.util.errors import BadInput
from support import toys

GOOD = '{"path": "/embed", "json": {"texts": ["长江"]}}'


@pytest.fixture
def read(tmp_path):
    return lambda text: requests.read(toys.write(tmp_path / "requests.jsonl", text))


def test_each_kind_of_line(read, tmp_path):
    toys.write(tmp_path / "clip.wav", b"RIFF\xff")
    lines = [
        {"path": "/models?q=a b"},
        {"path": "/t", "form": {"file": {"file": "clip.wav"}, "stream": False}, "name": "clip"},
        {"path": "/t", "method": "put", "body": {"file": "clip.wav"}},
    ]
    posted, got, form, raw = read("\n".join([GOOD, *map(json.dumps, lines)]))
    assert (posted.method, json.loads(posted.body)) == ("POST", {"texts": ["长江"]})
    assert (got.method, got.path, got.body) == ("GET", "/models?q=a%20b", None)
    assert b'filename="clip.wav"\r\nContent-Type: audio/wav\r\n\r\nRIFF\xff' in form.body and b"\nfalse\r" in form.body
    assert (form.name, form.is_audio) == ("clip", True)
    assert (raw.method, raw.body, raw.headers) == ("PUT", b"RIFF\xff", {"Content-Type": "audio/wav"})


def test_a_file_as_windows_saves_it_is_the_same(read):
    assert read(f"\ufeff{GOOD}\r\n\r\n".encode()) == read(GOOD)


def test_a_fingerprint_follows_an_upload_and_not_a_credential(read, tmp_path):
    def fingerprint(token, content):
        toys.write(tmp_path / "a.txt", content)
        line = {"path": "/", "form": {"f": {"file": "a.txt"}}, "headers": {"Authorization": token}}
        return read(json.dumps(line))[0].fingerprint

    assert fingerprint("one", "a") == fingerprint("two", "a") != fingerprint("one", "b")


def test_a_body_with_a_secret_is_not_quoted(read):
    assert read('{"path": "/", "json": {"api_key": "hunter2hunter2"}}')[0].summary == ""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{'path': '/'}", "malformed"),
        ("[]", "Expected `object`"),
        ('{"json": 1}', "`path`"),
        ('{"path": "/", "jsno": 1}', "jsno"),
        ('{"path": "http://host/"}', "must start with /"),
        ('{"path": "/", "json": 1, "form": {}}', "more than one"),
        ('{"path": "/", "name": "a[0]"}', "square brackets"),
        ('{"path": "/", "headers": {"A": "b\\r\\nC: d"}}', "one line of ASCII"),
        ('{"path": "/?api_key=hunter2hunter2"}', "looks like a secret"),
        ('{"path": "/", "form": {"f": {"file": "gone.wav"}}}', "gone.wav: No such file"),
        ('{"path": "/", "form": {"f": {"file": "pipe"}}}', "not a plain file"),
        ('{"path": "/", "body": {"file": "huge"}}', "over the limit"),
        pytest.param('{"path": "/", "json": ' + "[" * 100_000, "recursion", id="nested"),
        (GOOD, "the same request"),
    ],
)
def test_a_bad_line_is_named(read, tmp_path, line, expected):
    os.mkfifo(tmp_path / "pipe")
    os.truncate(toys.write(tmp_path / "huge", b""), requests.MOST_BYTES + 1)
    with pytest.raises(BadInput, match=f"requests.jsonl: line 3: .*{expected}"):
        read(f"{GOOD}\n\n{line}\n")


def test_an_empty_file_is_refused(read):
    with pytest.raises(BadInput, match="has no request"):
        read("\n")
