"""These run in the image, against the live server. If one fails, the image gets no tag."""

import json
import os
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest


def embed(*texts):
    body = json.dumps({"texts": texts}).encode()
    with urlopen(Request(f"{os.environ['KILN_SERVE_URL']}/embed", body, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def likeness(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True))


def test_a_paraphrase_is_near_and_another_subject_is_far():
    query, paraphrase, other = embed("How do I reset my password?", "I forgot my login.", "Owls hunt at night.")
    assert likeness(query, paraphrase) > 0.5
    assert likeness(query, other) < 0.2


def test_a_text_has_one_unit_vector_whatever_it_is_batched_with():
    (alone,), (padded, _) = embed("Hello"), embed("Hello", "word " * 1000)
    assert len(alone) == 384
    assert likeness(alone, padded) == pytest.approx(1, abs=1e-3)


def test_an_empty_batch_is_refused():
    with pytest.raises(HTTPError, match="422"):
        embed()
