"""Two replies, compared by kind. Each kind has a change that is noise, and one that is a fault."""

import base64
import io
import json
import math
import random
import struct
import wave

import pytest

from kiln_selftest.answers import replies
from kiln_selftest.answers.compare import Comparison
from kiln_selftest.answers.replies import Reply

VECTOR = [random.Random(seed).gauss(0, 1) for seed in range(64)]


def compared(old, new, **settings):
    encoded = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in (old, new))
    return Comparison(**settings).of(*(Reply(200, replies.parse(each, "")) for each in encoded))


def said(old, new, **settings):
    return "\n".join(map(str, compared(old, new, **settings).differences))


def scaled(factor):
    return [each * factor for each in VECTOR]


def packed(values, code="f"):
    return {"embedding": base64.b64encode(struct.pack(f"<{len(values)}{code}", *values)).decode()}


def ranking(**scores):
    return {"results": [{"document": name, "relevance_score": score} for name, score in scores.items()]}


def labelled(**scores):
    return [{"label": name, "score": score} for name, score in scores.items()]


def detected(**scores):
    return [each | {"box": [ord(each["label"][0]), 0, 200, 200]} for each in labelled(**scores)]


def choice(*steps):
    """Each step is the logprobs of its top choices, the chosen one first."""
    content = [
        {
            "token": next(iter(top)),
            "logprob": next(iter(top.values())),
            "top_logprobs": [{"token": token, "logprob": logprob} for token, logprob in top.items()],
        }
        for top in steps
    ]
    return {
        "index": 0,
        "delta": {"content": "".join(each["token"] for each in content)},
        "logprobs": {"content": content},
    }


def chat(*steps):
    return {"choices": [choice(*steps)]}


def stream(*chunks):
    events = [json.dumps({"choices": [choice(*steps)]}) for steps in chunks]
    return "".join(f"data: {each}\r\n\r\n" for each in [*events, "[DONE]"]).encode()


def completion(*steps):
    tokens, logprobs = zip(*(next(iter(top.items())) for top in steps), strict=True)
    found = {"tokens": tokens, "token_logprobs": logprobs, "top_logprobs": steps}
    return {"choices": [{"text": "".join(tokens), "logprobs": found}]}


def tone(hertz, phase=0.0, frames=8000):
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        samples = [int(9000 * math.sin(phase + math.tau * hertz * at / 16000)) for at in range(frames)]
        file.writeframes(struct.pack(f"<{frames}h", *samples))
    return data.getvalue()


SURE, TIED, SWAPPED = {"A": -0.1, "B": -3.0}, {"x": -0.9, "y": -0.95}, {"y": -0.9, "x": -0.96}
WRONG, ELSE = {"B": -0.1, "A": -3.0}, {"C": -0.1, "D": -4.0}

NOISE = {
    "a vector": (VECTOR, scaled(1.01)),
    "in base64": (packed(VECTOR), packed(scaled(1.01))),
    "with the dead dimensions of real models": (packed([1e-33, *VECTOR]), packed([2e-33, *scaled(1.01)])),
    "in base64, as float16": (packed(VECTOR, "e"), packed(scaled(1.01), "e")),
    "a tiny probability": ({"score": 2e-5}, {"score": 2.3e-5}),
    "a near tie in a ranking": (ranking(a=0.9, b=0.501, c=0.5), ranking(a=0.9, c=0.502, b=0.5)),
    "a near tie at its cut": (ranking(a=0.9, b=0.501), ranking(a=0.9, c=0.502)),
    "a near tie among the top labels": (labelled(cat=0.401, dog=0.4), labelled(dog=0.402, cat=0.399)),
    "a near tie among detections": (detected(cat=0.998, dog=0.997), detected(dog=0.998, cat=0.997)),
    "a near tie among relevant documents": (ranking(a=0.99, b=0.989), ranking(b=0.99, a=0.988)),
    "labels beside their scores": (
        {"labels": ["a", "b", "c"], "scores": [0.401, 0.4, 0.199]},
        {"labels": ["b", "a", "c"], "scores": [0.402, 0.399, 0.199]},
    ),
    "a label at even odds": ({"label": "yes", "score": 0.502}, {"label": "no", "score": 0.501}),
    "a chat that parts at a tie": (chat(SURE, TIED, SURE), chat(SURE, SWAPPED, ELSE, ELSE)),
    "a tie between parts of characters": (chat({"\ufffd": -0.9}, SURE), chat({"\ufffd": -0.9}, ELSE)),
    "an unlikely rival": (chat({"A": 0.0, "B": -12.0}), chat({"A": 0.0, "B": -13.0})),
    "a completion that does": (completion(SURE, TIED, SURE), completion(SURE, SWAPPED, ELSE)),
    "a stream that does, cut elsewhere": (stream([SURE], [TIED, SURE]), stream([SURE, SWAPPED], [ELSE])),
    "a sound's phase": (tone(440), tone(440, phase=1)),
}
FAULTS = {
    "a scale, to which cosine is blind": (VECTOR, scaled(1.1), "relative error 0.1 (limit 0.03)"),
    "in base64": (packed(VECTOR), packed(scaled(1.1)), "embedding: relative error 0.1"),
    "one row of a batch": ([VECTOR] * 50, [VECTOR] * 49 + [scaled(1.1)], "[49]: relative error 0.1"),
    "a NaN": ({"v": VECTOR}, {"v": [math.nan, *VECTOR[1:]]}, "v: it holds a NaN"),
    "a NaN in base64": (packed(VECTOR), packed([math.nan, *VECTOR[1:]]), "it holds a NaN"),
    "a NaN written as null": ({"score": 0.5}, {"score": None}, "score: it is missing, not 0.5"),
    "a shape": (VECTOR, VECTOR[1:], "63 items, not 64"),
    "a new key": ({"a": 1}, {"a": 1, "b": 2}, "b: it is 2, not missing"),
    "a count": ({"tokens": 1000}, {"tokens": 1001}, "it is 1001, not 1000"),
    "a ranking": (ranking(a=0.9, b=0.5), ranking(b=0.9, a=0.5), "relevance_score"),
    "a ranking upside down": (ranking(a=0.9, b=0.5), ranking(b=0.5, a=0.9), "not in the order of its scores"),
    "a ranking's best item": (ranking(a=0.9, b=0.5), ranking(c=0.9, b=0.5), '"a" has left it'),
    "a sure label": ({"label": "yes", "score": 0.9}, {"label": "no", "score": 0.9}, 'it is "no", not "yes"'),
    "a batch's labels, swapped": (labelled(yes=0.99, no=0.98), labelled(no=0.99, yes=0.98), '[0].label: it is "no"'),
    "its last label": (labelled(yes=0.99, no=0.9), labelled(yes=0.99, maybe=0.9), '[1].label: it is "maybe"'),
    "its labels beside their scores": (
        {"labels": ["yes", "no"], "scores": [0.99, 0.98]},
        {"labels": ["no", "yes"], "scores": [0.99, 0.98]},
        'labels[0]: it is "no"',
    ),
    "a sure token": (chat(SURE, SURE), chat(SURE, WRONG), "token 2 is 'B', not 'A', and their logprobs are 2.9 apart"),
    "in a stream": (stream([SURE], [SURE]), stream([SURE], [ELSE]), "not among each other's top"),
    "after a sure part of a character": (chat({"\ufffd": -0.1}, SURE), chat({"\ufffd": -0.1}, ELSE), "token 2"),
    "in a completion": (completion(SURE), completion(WRONG), "token 1 is 'B'"),
    "the same words, less sure": (chat(SURE), chat({"A": -1.2, "B": -2.9}), "is off by 1.1"),
    "a likely rival": (chat(SURE), chat({"A": -0.2, "B": -2.0}), "the logprob of 'B' is off by 1"),
    "an early end": (chat(SURE, SURE), chat(SURE), "1 tokens, not 2"),
    "a text with no logprobs": ({"text": "It is Paris"}, {"text": "It is Rome"}, "Rome"),
    "a sound's pitch": (tone(440), tone(660), "brightness"),
    "its length": (tone(440), tone(440, frames=4000), "seconds"),
}


@pytest.mark.parametrize("name", NOISE)
def test_noise_is_no_difference(name):
    assert said(*NOISE[name]) == ""


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one(name):
    old, new, expected = FAULTS[name]
    assert expected in said(old, new) and said(old, old) == ""


def test_the_tolerance_moves_the_limit():
    assert not said(VECTOR, scaled(1.1), tolerance=0.2) and said(VECTOR, scaled(1.01), tolerance=0.001)


def test_another_status_is_a_difference():
    assert "status is 404, not 200" in str(Comparison().of(Reply(200, "a"), Reply(404, "a")).differences[0])


@pytest.mark.parametrize(
    "words",
    [["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], [*"长江是中国最长的河流"]],
)
def test_a_transcript_is_compared_by_word_error(words):
    def heard(wrong):
        return {"text": (" " * words[0].isascii()).join([words[-1]] * wrong + words[wrong:]).upper() + "!" * wrong}

    assert said(heard(0), heard(1), is_transcript=True) == ""
    assert "word error 0.3 (limit 0.1)" in said(heard(0), heard(3), is_transcript=True)


def test_what_cannot_be_decoded_is_said_to_be_not_compared():
    result = compared(b"OggS\0\xff\xfe", b"OggS\0\xff\xfd")
    assert (result.differences, result.uncompared) == ([], ["the reply: Ogg"])
    assert said(b"OggS\0\xff\xfe", b"fLaC\0\xff\xfe")


def test_the_error_that_is_shown_is_that_of_the_two_numbers():
    assert "it is 1, not -2: relative error 1.5 " in said({"score": -2.0}, {"score": 1.0}, scales={".score": 8.0})
