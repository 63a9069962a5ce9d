"""Reference answers against the truth, on real models: faults refused, places named, and false alarms.

Each model gets one server, a plain process, which is recorded and then changed in each of the ways in answers_cases.py.
Exits 1 if a target is missed. docs/performance.md has the method and the figures.
"""

import argparse
import asyncio
import base64
import io
import json
import os
import re
import socket
import subprocess
import sys
import time
import wave
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import rattler
from answers_cases import MODELS

from kiln.cli.result import table
from kiln_selftest.answers.interview import Interview
from kiln_selftest.answers.processes import Processes
from kiln_selftest.answers.record import Recording
from kiln_selftest.answers.reference import Origin, Reference
from kiln_selftest.answers.replay import Replay
from kiln_selftest.answers.requests import Request, Sender

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache/bench-answers"
LIBRARIES, PHOTOS, OTHER_TORCH = CACHE / "libraries", CACHE / "photos", CACHE / "torch"
RECORDINGS = [ROOT / "examples/speech/tests/window.wav", ROOT / "src/kiln_selftest/serve/speech.wav"]
CHINESE = "长江是中国最长的河流。它从青藏高原流向东海。"
LONG = " ".join(f"On day {day} the ferry carried {day * 37 % 101} crates across the bay." for day in range(1, 6))
TEXTS = ["Yes.", "Owls hunt at night, and sleep through most of the day.", "Hawks hunt by day.", CHINESE]


@dataclass(frozen=True)
class Trial:
    model: str
    change: str
    place: str | None  # of a fault
    failures: list[str]
    passes: list[str]

    @property
    def is_named(self) -> bool:
        """By the first check that failed, which is the one that is read."""
        pattern = rf"first place that differs is {re.escape(self.place or '')}[ :,]"
        return bool(self.failures and re.search(pattern, self.failures[0]))

    def __str__(self) -> str:
        errors = list(
            map(float, re.findall(r"(?:error|moved by) (\d[\d.e+-]*)", "\n".join(self.failures + self.passes)))
        )
        if self.place:
            said = "MISSED" if not self.failures else "refused, named" if self.is_named else "refused, MISNAMED"
        else:
            said = "FALSE ALARM" if self.failures else "passed"
        return f"{self.model:<15}{self.change:<33}{said:<19}{f'{max(errors):.2g}' if errors else ''}"


def install() -> None:
    def pip(folder: Path, *wanted: str) -> None:
        if not folder.exists():
            subprocess.run([sys.executable, "-m", "pip", "install", "-qq", f"--target={folder}", *wanted], check=True)

    async def other_torch() -> None:
        wanted = ["python {}.{}.*".format(*sys.version_info), "pytorch ==2.9.1 cpu_generic*"]
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, OTHER_TORCH, cache_dir=CACHE / "packages", show_progress=False)

    pip(LIBRARIES, "transformers==5.27.1", "pillow", "numpy<2.4")
    pip(PHOTOS, "--no-deps", "--no-compile", "scikit-image")  # for the photographs in its wheel
    if not OTHER_TORCH.exists():
        asyncio.run(other_torch())


def bodies_of(task: str) -> list[dict]:
    if task == "embeddings":
        return [
            {"input": ["A"]},
            {"input": [LONG]},
            {"input": TEXTS},
            {"input": [CHINESE], "encoding_format": "base64"},
        ]
    if task == "reranking":
        return [
            {"query": "When do owls hunt?", "documents": TEXTS},
            {"query": "Which birds hunt?", "documents": [*TEXTS, LONG], "top_n": 3},
            {"query": "What did the ferry carry?", "documents": [LONG, *TEXTS], "raw_scores": True},
        ]
    if task == "chat":
        prompts = ["Name three rivers.", f"{LONG} What did the ferry carry?", CHINESE, "Why is the sky blue?"]
        prompts.append("Name three rivers")  # one token fewer, so that one length is odd
        return [{"prompt": prompt, "logprobs": number % 2 == 0} for number, prompt in enumerate(prompts)]
    if task == "speech":
        return [{"audio": base64.b64encode(joined(paths)).decode()} for paths in (RECORDINGS[:1], RECORDINGS[::-1])]
    photos = [PHOTOS / "skimage/data" / name for name in ("chelsea.png", "coffee.png", "astronaut.png")]
    return [{"image": base64.b64encode(path.read_bytes()).decode()} for path in photos]


def joined(paths: list[Path]) -> bytes:
    data = io.BytesIO()
    with wave.open(data, "wb") as whole:
        whole.setparams((1, 2, 16000, 0, "NONE", ""))
        for path in paths:
            with wave.open(str(path)) as part:
                whole.writeframes(part.readframes(part.getnframes()))
    return data.getvalue()


def post(name: str, path: str, body: dict, *, is_audio: bool = False) -> Request:
    text = json.dumps(body)
    return Request(name, "POST", path, name, text, body=text.encode(), is_audio=is_audio)


@contextmanager
def serving(model: str, python: str | Path) -> Iterator[Interview]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    task = MODELS[model].task
    requests = [post(str(at), f"/{task}", body, is_audio=task == "speech") for at, body in enumerate(bodies_of(task))]
    quiet = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    with closing(Processes()) as processes:
        env = processes.environment({**os.environ, **quiet, "PYTHONPATH": str(LIBRARIES)})
        with subprocess.Popen(
            [python, Path(__file__).with_name("answers_server.py"), model, str(port)], env=env
        ) as server:
            try:
                while not is_listening(port):
                    if server.poll() is not None:
                        sys.exit(f"the server of {model} did not start")
                    time.sleep(0.2)
                yield Interview(Sender("127.0.0.1", port), processes, requests)
            finally:
                server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def plant(interview: Interview, change: str) -> str | None:
    return interview.send(post("plant", "/plant", {"change": change})).body


def trials_of(model: str, only: list[str] | None) -> Iterator[Trial]:
    def trial(interview: Interview, change: str, planted: str) -> Trial:
        place, checks = (
            plant(interview, planted),
            list(Replay(interview, reference, Origin()).checks(interview.requests)),
        )
        failures = [each.detail for each in checks if each.outcome == "failed"]
        return Trial(model, change, place, failures, [each.detail for each in checks if each.outcome != "failed"])

    changes = [each for each in f"{MODELS[model].faults} {MODELS[model].harmless}".split() if not only or each in only]
    with serving(model, sys.executable) as interview:
        plant(interview, "nothing")
        checks, recorded = Recording(interview, Reference(), Origin()).run()
        if recorded is None:
            sys.exit(f"{model} cannot be recorded: {checks[0].detail}")
        reference = Reference.parse(recorded.text().encode())
        yield from (trial(interview, change, change) for change in changes if change != "another_torch")
    if "another_torch" in changes:
        with serving(model, OTHER_TORCH / "bin/python") as interview:
            yield trial(interview, "another_torch", "nothing")


def score(trials: list[Trial]) -> tuple[list[str], bool]:
    faults, harmless = [each for each in trials if each.place], [each for each in trials if not each.place]
    refused = [each for each in faults if each.failures]
    named, alarms = sum(each.is_named for each in refused), sum(bool(each.failures) for each in harmless)
    row = [f"{len(refused)} of {len(faults)}", f"{named} of {len(refused)}", f"{alarms} of {len(harmless)}"]
    return row, len(refused) >= 0.95 * len(faults) and named >= 0.9 * len(refused) and not alarms


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--only", action="append", metavar="CHANGE", help="try only this fault or change")
    parser.add_argument("--verbose", action="store_true", help="print what each check said")
    arguments = parser.parse_args()
    install()
    trials = []
    for model in arguments.models or MODELS:
        for trial in trials_of(model, arguments.only):
            print(trial, *(trial.failures + trial.passes) * arguments.verbose, sep="\n", flush=True)
            trials.append(trial)
    halves = {
        "settled on": [each for each in trials if not MODELS[each.model].is_held_out],
        "held out": [each for each in trials if MODELS[each.model].is_held_out],
        "all": trials,
    }
    rows = [(name, *score(half)[0]) for name, half in halves.items()]
    print(table([("MODELS", "REFUSED", "NAMED", "FALSE ALARMS"), *rows, ("target", "19 in 20", "18 in 20", "0")]))
    return 0 if score(trials)[1] else 1


if __name__ == "__main__":
    sys.exit(main())
