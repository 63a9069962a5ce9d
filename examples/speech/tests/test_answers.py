"""These run in the image, against the live server. If one fails, the image gets no tag."""

import json
import os
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

# Synthesised with Flite: flite -voice slt -t "Please open the window." window.wav
RECORDING = Path(__file__).with_name("window.wav")


def transcribe(audio):
    request = Request(f"{os.environ['KILN_SERVE_URL']}/transcribe", audio, {"Content-Type": "audio/wav"})
    with urlopen(request) as reply:
        return json.load(reply)["text"]


def test_it_writes_down_what_is_said():
    assert transcribe(RECORDING.read_bytes()).lower().rstrip(".!") == "please open the window"


def test_what_is_not_audio_is_refused():
    with pytest.raises(HTTPError, match="415"):
        transcribe(b"a letter")
