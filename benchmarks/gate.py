"""The self-test against the truth, on real packages in cpu images: misses, false alarms, and what its imports cost.

The truth is a plain import and one small call, in the image and with no network. The cases are in gate_cases/, and
every package's version is in gate_cases/versions.json; a stack that is not there yet is locked afresh and added.
Exits 1 if a target is missed. docs/performance.md has the method and the figures.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from kiln.build import pipeline
from kiln.cli.result import table
from kiln.engine import container
from kiln.engine.base import Engine
from kiln.engine.session import Session, open_session
from kiln.selftest import runner
from kiln.stack.load import load
from kiln.util.toml import read_toml

CASES = Path(__file__).with_name("gate_cases")
VERSIONS = CASES / "versions.json"
BUNDLES = ("audio", "vision", "text", "serving", "data")
TEN = "fastapi uvicorn transformers scikit-learn pandas pillow soundfile librosa onnxruntime opencv-python-headless"
MOST_ADDED = 0.2
WHOLE = runner.Options()
# These two are most of the gate's time, and test only torch. A fault that is found without them is found with them.
NOT_COMPILING = runner.Options(extras=runner.Extras(["-k", "not (host.compile or host.decode)"]))
CPU_SECONDS = """
import resource, subprocess, sys
for command in sys.argv[1:]:
    subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL)
print(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
"""
# What the gate must load for the stack, as statements: its modules, and the entry points of each package.
STATEMENTS = """
import json, sys
sys.path += ["/opt/kiln/selftest", "/opt/kiln/selftest/lib"]
from kiln_selftest import manifest
from kiln_selftest.runner.imports import subjects
print(json.dumps([
    [each.kind, each.package.name, [step.statement for step in each.steps]]
    for each in subjects.of(manifest.load(None)) if each.package
]))
"""


@dataclass
class Built:
    engine: Engine
    image: str
    report: dict

    def run(self, *command: str, **options: object) -> container.Outcome:
        return container.capture(self.engine, container.Container(self.image, command, **options))

    def works(self, call: str) -> bool:
        outcome = self.run("python", "-c", call)
        if outcome.status:
            print(f"  its call fails: {outcome.stderr.decode().strip().splitlines()[-1:]}", file=sys.stderr)
        return outcome.status == 0

    def checks(self, outcome: str) -> list[dict]:
        return [check for check in self.report["checks"] if check["outcome"] == outcome]

    def cpu_seconds(self, *commands: str, **options: object) -> float:
        outcome = self.run("python", "-c", CPU_SECONDS, *commands, **options)
        if outcome.status:
            sys.exit(outcome.stderr.decode())
        return float(outcome.stdout)


@dataclass
class Score:
    rows: list[tuple[str, ...]] = field(default_factory=list)
    missed_targets: list[str] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append(tuple(map(str, cells)))
        print("  ".join(self.rows[-1]), file=sys.stderr)


@contextmanager
def built(session: Session, name: str, gate: runner.Options, **settings: list[str]) -> Iterator[Built]:
    """The image goes when the block ends."""
    versions = json.loads(VERSIONS.read_text())
    with tempfile.TemporaryDirectory() as folder:
        stack = Path(folder, f"bench-gate-{name}.toml")
        stack.write_text(tomli_w.dumps({"extends": "cpu", "constraints": versions.get(name, "").split(), **settings}))
        result = pipeline.build(load(str(stack)), session, pipeline.Options(selftest=gate))
    if name not in versions:
        installed = result.report.environment.packages
        versions[name] = " ".join(f"{each}=={installed[each]}" for each in installed if each != "kiln-compat")
        VERSIONS.write_text(json.dumps(versions, indent=1, sort_keys=True) + "\n")
    try:
        yield Built(session.engine(), result.image.id, result.report.document)
    finally:
        for reference in result.tags or [result.image.id]:
            session.engine().remove_image(reference)


def sound_bundle(session: Session, name: str, score: Score) -> None:
    """Every package works, so any failed check is a false alarm."""
    case = read_toml(CASES / f"{name}.toml")
    with built(session, name, WHOLE, requirements=list(case["calls"]), apt=case.get("apt", [])) as image:
        broken = [package for package, call in case["calls"].items() if not image.works(call)]
    for check in (*image.checks("failed"), *image.checks("warned")):
        print(f"  {check['id']}: {check['detail']}", file=sys.stderr)
    alarms, warnings = ([check["id"] for check in image.checks(outcome)] for outcome in ("failed", "warned"))
    score.missed_targets += [f"{package} does not work in {name}" for package in broken]
    score.missed_targets += [f"false alarm in {name}: {check}" for check in alarms]
    working = f"{len(case['calls']) - len(broken)} of {len(case['calls'])} work"
    score.add(name, working, image.report["verdict"], " ".join(alarms), " ".join(warnings))


def broken_stack(session: Session, name: str, cases: dict[str, dict[str, str]], score: Score) -> None:
    """Each case has a check of its own that must fail, so none is caught on the strength of another."""
    with built(session, name, NOT_COMPILING, requirements=[case["requirement"] for case in cases.values()]) as image:
        working = [label for label, case in cases.items() if image.works(case["call"])]
    failed = {check["id"]: check["detail"] for check in image.checks("failed")}
    for check, detail in failed.items():
        print(f"  {check}: {detail}", file=sys.stderr)
    for label, case in cases.items():
        if label in working:
            score.missed_targets.append(f"{label} is not broken")
        elif case["check"] not in failed:
            score.missed_targets.append(f"missed: {label}")
        elif case["cure"] not in failed[case["check"]]:
            score.missed_targets.append(f"no cure is named for {label}")
    warnings = " ".join(check["id"] for check in image.checks("warned"))
    truth = f"{len(cases) - len(working)} of {len(cases)} are broken"
    score.add(name, truth, image.report["verdict"], " ".join(failed), warnings)


def cost(session: Session, repeats: int, score: Score) -> str:
    """CPU seconds, in turns: the gate, the gate without the stack's packages, and their imports with no gate."""
    with built(session, "ten", WHOLE, requirements=TEN.split()) as image:
        manifest = json.loads(image.run("cat", "/opt/kiln/manifest.json").stdout)
        manifest["selftest"]["asked_for"] = []
        bare = {"/opt/kiln/bare.json": json.dumps(manifest).encode()}
        without = "kiln-selftest --manifest /opt/kiln/bare.json -k 'not (import-together or host.libraries)'"
        subjects = json.loads(image.run("python", "-c", STATEMENTS).stdout)
        modules = [steps for kind, _, steps in subjects if kind == "import"]
        scripts = {package: [] for kind, package, _ in subjects if kind == "script"}
        for kind, package, steps in subjects:
            scripts.get(package, []).extend(steps if kind == "script" else [])

        def python(*programs: list[str]) -> list[str]:
            return [f"python -c '{'; '.join(statements)}' || true" for statements in programs]

        everything = ["import torch", *(statement for steps in modules for statement in steps)]
        contenders = [
            lambda: image.cpu_seconds("kiln-selftest"),
            lambda: image.cpu_seconds(without, files=bare),
            lambda: image.cpu_seconds(*python(*modules)),
            lambda: image.cpu_seconds(*python(*scripts.values(), everything)),
        ]
        rounds = [[measure() for measure in contenders] for _ in range(repeats)]
    gate, before, alone, rest = map(statistics.median, zip(*rounds, strict=True))
    added = (gate - before - alone - rest) / before
    if added > MOST_ADDED:
        score.missed_targets.append(f"the new checks add {added:.0%}")
    return (
        f"CPU seconds for ten requirements: the gate {gate:.1f}, without their checks {before:.1f}, "
        f"their imports each alone {alone:.1f}, their scripts and all imports together {rest:.1f}\n"
        f"Added beyond the imports: {added:.0%} (at most {MOST_ADDED:.0%}); "
        f"beyond those of each alone: {(gate - before - alone) / before:.0%}"
    )


def main() -> int:
    broken = read_toml(CASES / "broken.toml")
    names = [*BUNDLES, *broken, "cost"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="CASE", help=f"run only these of: {', '.join(names)}")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    options = parser.parse_args()
    if unknown := set(options.only) - set(names):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")

    score, timing = Score([("STACK", "TRUTH", "VERDICT", "FAILED", "WARNED")]), ""
    with open_session() as session:
        for name in options.only or names:
            if name == "cost":
                timing = cost(session, options.repeats, score)
            elif name in BUNDLES:
                sound_bundle(session, name, score)
            else:
                broken_stack(session, name, broken[name], score)
    print(table(score.rows), timing, *(score.missed_targets or ["No miss and no false alarm."]), sep="\n")
    return int(bool(score.missed_targets))


if __name__ == "__main__":
    sys.exit(main())
