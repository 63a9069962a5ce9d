"""The servers of gate.py: real frameworks at their defaults, and the same ones broken in one way each."""

from __future__ import annotations

import shutil
import statistics
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gate_pod
from gate_stacks import CASES, WHOLE, Built, Score, built

from kiln.engine.session import Session
from kiln.selftest import runner
from kiln.stack.load import merge
from kiln.util.toml import read_toml

Case = dict[str, Any]

SOUND: dict[str, Case] = read_toml(CASES / "servers.toml")
BROKEN: dict[str, Case] = read_toml(CASES / "broken_servers.toml")
MOST_FOR_A_DEAD_ONE = 0.25
# The broken servers share one set of packages, and so all but their last layers.
_SHARED = ["fastapi", "flask", "grpcio", "gunicorn", "litserve", "pydub", "transformers", "uvicorn"]
# These test only torch, and are most of the time. The timed self-test has them.
_NOT_OF_TORCH = runner.Options(extras=runner.Extras(["-k", "not (host.compile or host.decode or device.)"]))
_OF_THE_SERVER = runner.Options(["serve"])
_WITH_ITS_CODE = runner.Options(["image", "serve"], extras=runner.Extras(["-k", "serve or own-code"]))
_POST = """
import json, os, urllib.request
URL = os.environ["KILN_SERVE_URL"]
def post(path, body):
    request = urllib.request.Request(URL + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request, timeout=20))
"""


def sound(session: Session, folder: Path, name: str, score: Score) -> None:
    """Each has only its own requirements, and no waiver."""
    with _built(session, folder, name, SOUND[name], _NOT_OF_TORCH) as image:
        fault = _fault_of(image, SOUND[name])
    score.missed_targets += [f"{name} is not sound: {fault}"] * bool(fault)
    score.missed_targets += [f"false alarm in {name}: {check['id']}" for check in image.checks("failed")]
    _add(score, name, fault or "it answers", image)


def broken(session: Session, folder: Path, name: str, score: Score) -> None:
    """One named check must fail, or for a route that no test asks warn, with words that lead to the cause."""
    case = _broken_case(name)
    packages = case["like"] if "alone" in case else "broken-servers"
    with _built(session, folder, packages, case, _WITH_ITS_CODE if "warns" in case else _OF_THE_SERVER) as image:
        fault = _fault_of(image, case)
    outcome = "warned" if "warns" in case else "failed"
    wanted = case.get("warns") or case["fails"]
    details = [check["detail"] for check in image.checks(outcome) if check["id"].startswith(wanted)]
    if not fault:
        score.missed_targets.append(f"{name} is not broken")
    elif not details:
        score.missed_targets.append(f"missed: {name}")
    elif case["says"] not in "\n".join(details):
        score.missed_targets.append(f"the cause is not named for {name}")
    _add(score, name, fault[:70] or "it answers", image)


def time_to_report(session: Session, folder: Path, repeats: int, score: Score) -> str:
    """In turns: the self-test of a server that imports torch and then dies, and that of the same one when sound."""

    def seconds(image: Built, verdict: str) -> float:
        started = time.monotonic()
        if (report := runner.run(image.engine, image.image, WHOLE)).verdict != verdict:
            score.missed_targets.append(f"the verdict is {report.verdict}, not {verdict}")
        return time.monotonic() - started

    dead_case = merge(_broken_case("checkpoint-missing"), {"stack": {"name": "bench-gate-dead"}})
    with (
        _built(session, folder, "fastapi", SOUND["fastapi"], _OF_THE_SERVER) as alive,
        _built(session, folder, "fastapi", dead_case, _OF_THE_SERVER) as dead,
    ):
        rounds = [(seconds(dead, "failed"), seconds(alive, "verified")) for _ in range(repeats)]
    report, whole = map(statistics.median, zip(*rounds, strict=True))
    if report / whole > MOST_FOR_A_DEAD_ONE:
        score.missed_targets.append(f"a dead server takes {report / whole:.2f} of a whole self-test")
    return (
        f"A dead server is reported in {report:.1f} s, and a whole self-test takes {whole:.1f} s: "
        f"{report / whole:.2f} (at most {MOST_FOR_A_DEAD_ONE})"
    )


def _broken_case(name: str) -> Case:
    """The sound server that it is `like`, with no test unless it is `tested`, and with its `edits`."""
    own = BROKEN[name]
    case = merge(SOUND[own["like"]], {"tested": False, **own})
    for old, new in own.get("edits", []):
        if old not in case["code"]:
            sys.exit(f"{name} edits {old!r}, which {own['like']} lacks")
        case["code"] = case["code"].replace(old, new)
    return case if "alone" in case else case | {"stack": {**case["stack"], "requirements": _SHARED}}


@contextmanager
def _built(session: Session, folder: Path, name: str, case: Case, gate: runner.Options) -> Iterator[Built]:
    app = folder / "app"
    shutil.rmtree(app, ignore_errors=True)
    app.mkdir()
    for file, text in {case.get("file", "main.py"): case["code"], **case.get("files", {})}.items():
        (app / file).write_bytes(text.encode())
        (app / file).chmod(0o755 if file.endswith(".sh") else 0o644)
    (folder / "test_it.py").write_text(f"{_POST}def test_it():\n{textwrap.indent(case['request'], '    ')}")
    serve = {"default": True, "timeout": 180, "tests": ["test_it.py"] * case.get("tested", True)}
    common = {"files": {"/app": "app"}, "image": {"user": "app", "workdir": "/app"}, "serve": serve}
    with built(session, folder, name, gate, **merge(common, case["stack"])) as image:
        yield image


def _fault_of(image: Built, case: Case) -> str:
    return gate_pod.fault_of(image.engine, image.image, _POST + case["request"], case.get("after_seconds", 0))


def _add(score: Score, name: str, truth: str, image: Built) -> None:
    for check in (*image.checks("failed"), *image.checks("warned")):
        print(f"  {check['id']}: {check['detail']}", file=sys.stderr)
    failed, warned = (" ".join(check["id"] for check in image.checks(outcome)) for outcome in ("failed", "warned"))
    score.add(name, truth, image.report["verdict"], failed, warned)
