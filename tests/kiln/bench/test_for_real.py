"""`kiln bench` with a real torch."""

import sys

import pytest

from support import toys

# Makes every call of the sampler take longer by a factor.
SLOW_SAMPLER = """
import time, torch, kiln_compat.ops as ops
def sample(probs, sample=ops.sample):
    started = time.perf_counter()
    result = sample(probs)
    until = started + (time.perf_counter() - started) * {factor}
    while time.perf_counter() < until:
        pass
    return result
ops.sample = sample
"""


def slowed_python(folder, factor):
    toys.write(folder / "site/sitecustomize.py", SLOW_SAMPLER.format(factor=factor))
    python = toys.write(folder / "python", f'#!/bin/sh\nPYTHONPATH="{folder}/site" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    return python


@pytest.mark.slow
def test_an_image(lab, cpu_image, tmp_path):
    result = lab.json("bench", cpu_image["image"], "-k", "sampling", "-k", "attention", "--html", tmp_path / "b.html")
    measurements = [row["measurements"][0] for row in result.ok().json["rows"]]
    assert [each["provider"] for each in measurements] == ["kiln_compat"] * 8
    assert all(each["seconds"] > 0 and each["peak_bytes"] > 0 for each in measurements)
    assert result.json["images"][0]["packages"]["torch"].startswith("2.")
    assert "<svg" in (tmp_path / "b.html").read_text()


@pytest.mark.heavy
def test_every_workload_runs_in_every_mode(kiln):
    rows = kiln.json("bench", sys.executable, "--no-device").ok().json["rows"]
    assert len(rows) == 5 * 4 * 4 + 4 + 4 + 1
    peaks = {tuple(row["case"].values())[:3]: row["measurements"][0]["peak_bytes"] for row in rows}
    assert peaks["swiglu", "no-grad", 1024] == 1024 * 256 * 4  # its output, and no more


@pytest.mark.heavy
def test_a_planted_slowdown_exits_1(kiln, tmp_path):
    old, new = slowed_python(tmp_path / "old", 1.0), slowed_python(tmp_path / "new", 1.3)
    result = kiln.json("bench", old, new, "-k", "sampling", "--no-device")
    assert (result.status, set(result.rules)) == (1, {"bench.regression"})
    kiln("bench", old, old, "-k", "sampling", "--no-device").ok()


@pytest.mark.parametrize(
    ("arguments", "status", "rule"),
    [
        (["./absent"], 2, "bench.python"),
        (["/bin/false"], 1, "bench.start"),
        (["/bin/false", "--threshold", "0"], 2, "usage"),
        (["/bin/false", "--html", "no/such/folder/b.html"], 2, "usage"),
        (["/bin/false", "--devices", "0"], 2, "usage"),
    ],
)
def test_bad_input(kiln, arguments, status, rule):
    result = kiln.json("bench", *arguments)
    assert (result.status, result.rules) == (status, [rule])
