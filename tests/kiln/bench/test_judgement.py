"""The host's side, against simulated workers whose true speed is known."""

import json
import random
import re
from html.parser import HTMLParser

import pytest

from kiln.bench import measure, page, table
from kiln.bench.worker import Worker
from kiln.util.errors import BadInput, Refused

CASES = [
    {"workload": workload, "mode": mode, "size": size, "unit": "tokens"}
    for workload in ("swiglu", "rope")
    for mode in ("forward", "both")
    for size in (1024, 2048)
]


def worker(seed, *, rope=1.0, rope_memory=1.0, luck=0.03, device="cpu", calls=None, fails=None):
    """A busy machine: a third of the samples are disturbed, and each process has its own luck in each case."""
    draw = random.Random(seed)

    def launch(stdin, stdout, stderr):
        def answer(**values):
            stdout(b"noise\n" + json.dumps({"answer": values}).encode() + b"\n")

        greeting = {"device": device, "hardware": "toy", "model": "toy", "packages": {"torch": "2"}, "cases": CASES}
        answer(**greeting)
        for request in map(json.loads, open(stdin, closefd=False)):  # noqa: SIM115
            if request["do"] == "restart":
                answer(**greeting)
            elif request["do"] == "prepare":
                is_rope = request["workload"] == "rope"
                true = request["size"] * 1e-6 * (rope if is_rope else 1) * draw.lognormvariate(0, luck)
                if is_rope and fails == "prepare":
                    answer(error="CompilationError: <ub overflow>")
                else:
                    answer(provider="Liger", peak_bytes=int(1e8 * (rope_memory if is_rope else 1)))
            elif is_rope and fails == "crash":
                stderr(b"Segmentation fault")
                return 139
            else:
                if calls is not None:
                    calls.append(seed)
                disturbance = draw.expovariate(2) if draw.random() < 1 / 3 else 0
                answer(seconds=true * (draw.lognormvariate(0, 0.03) + disturbance))
        return 0

    return launch


def bench(*launchers, workloads=(), names=("old", "new")):
    sessions = [Worker(name, launcher) for name, launcher in zip(names, launchers, strict=False)]
    try:
        return measure.run(sessions, workloads, 0.1, lambda _: None)
    finally:
        for session in sessions:
            session.close()


def regressed(results):
    return {
        (row.case.workload, *row.regressions(results.threshold)[:1]) for row in results.rows if row.regressions(0.1)
    }


@pytest.mark.parametrize("seed", range(10))
def test_equals_do_not_regress_even_when_processes_differ_by_luck(seed):
    assert bench(worker(seed, luck=0.05), worker(100 + seed, luck=0.05)).regressions == []


def test_thirty_percent_is_caught_where_it_is_and_only_that_way_round():
    results = bench(worker(1), worker(2, rope=1.3))
    rope = [row for row in results.rows if row.case.workload == "rope"]
    assert len(results.regressions) == len(rope) == 4
    assert all(row.passes >= 3 and 1.15 < row.time.ratio < 1.45 for row in rope)

    backwards = bench(worker(2, rope=1.3), worker(1), workloads=["rope"])
    assert ([row.time.change for row in backwards.rows], backwards.regressions) == (["faster"] * 4, [])


def test_memory_growth_is_a_regression():
    assert regressed(bench(worker(1), worker(2, rope_memory=1.2))) == {("rope", "20.0 MB more memory")}
    assert regressed(bench(worker(1), worker(2, rope_memory=1.05))) == set()


@pytest.mark.parametrize(("how", "error"), [("prepare", "ub overflow"), ("crash", "status 139\nSegmentation fault")])
def test_a_case_that_stops_working_is_a_regression_and_the_rest_go_on(how, error):
    results = bench(worker(1), worker(2, fails=how))
    assert regressed(results) == {("rope", "no longer runs")}
    assert len(results.rows) == len(CASES)
    assert error in table.render(results)
    assert bench(worker(2, fails=how), worker(1)).regressions == []


def test_the_images_take_turns_and_neither_always_goes_first():
    calls = []
    bench(worker(1, calls=calls), worker(2, calls=calls), workloads=["rope"])
    assert calls[4:12] == [1, 2, 2, 1, 1, 2, 2, 1]


def test_refusals():
    with pytest.raises(BadInput, match="old runs on cpu and new runs on cuda"):
        bench(worker(1), worker(2, device="cuda"))
    with pytest.raises(BadInput, match="no workload `swigloo`"):
        bench(worker(1), workloads=["swigloo"])
    with pytest.raises(Refused, match="old cannot run the benchmark"):
        bench(lambda *_: 127)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_the_page_is_self_contained_and_keeps_text_as_text():
    results = bench(worker(1), worker(2, rope=1.3), names=["old", "<script>alert(1)</script>"])
    html = page.render(results)
    tags = Page(html).tags
    assert [tag for tag, _ in tags].count("figure") == 8  # two workloads, two modes, time and memory
    assert sum(attributes.get("class") == "regressed" for _, attributes in tags) == 4
    assert "script" not in {tag for tag, _ in tags}
    assert not re.search(r"https?:|src=|@import", html)


def test_one_image_with_a_broken_case_still_gives_a_table_and_a_page():
    results = bench(worker(1, fails="prepare"))
    assert table.render(results).endswith("4 of 8 cases measured; 4 failed to run.")
    assert "&lt;ub overflow&gt;" in page.render(results)
