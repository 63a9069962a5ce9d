"""These run in the image, against the live server. If one fails, the image gets no tag."""

import json
import os
from urllib.request import Request, urlopen


def reply_to(*turns):
    messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(turns)]
    body = json.dumps({"model": "/models/chat", "messages": messages, "temperature": 0, "max_tokens": 24}).encode()
    url = f"{os.environ['KILN_SERVE_URL']}/v1/chat/completions"
    with urlopen(Request(url, body, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def test_it_knows_a_fact():
    assert "Paris" in reply_to("What is the capital of France?")


def test_it_reads_the_earlier_turns():
    assert "Biscuit" in reply_to("My dog is called Biscuit.", "That is a nice name.", "What is my dog called?")
