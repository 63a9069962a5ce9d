"""The self-test against the truth, on real packages in cpu images: misses, false alarms, and what its imports cost.

The truth of a package is a plain import and one small call, in the image and with no network. That of a server is a
real request, under the conditions of its exported Deployment. The cases are in gate_cases/, and
every package's version is in gate_cases/versions.json; a stack that is not there yet is locked afresh and added.
Exits 1 if a target is missed. docs/performance.md has the method and the figures.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import gate_servers
from gate_stacks import CASES, NOT_COMPILING, WHOLE, Score, built

from kiln.cli.result import table
from kiln.engine.session import Session, open_session
from kiln.util.toml import read_toml

BUNDLES = ("audio", "vision", "text", "serving", "data")
TEN = "fastapi uvicorn transformers scikit-learn pandas pillow soundfile librosa onnxruntime opencv-python-headless"
MOST_ADDED = 0.2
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


def sound_bundle(session: Session, folder: Path, name: str, score: Score) -> None:
    """Every package works, so any failed check is a false alarm."""
    case = read_toml(CASES / f"{name}.toml")
    with built(session, folder, name, WHOLE, requirements=list(case["calls"]), apt=case.get("apt", [])) as image:
        broken = [package for package, call in case["calls"].items() if not image.works(call)]
    for check in (*image.checks("failed"), *image.checks("warned")):
        print(f"  {check['id']}: {check['detail']}", file=sys.stderr)
    alarms, warnings = ([check["id"] for check in image.checks(outcome)] for outcome in ("failed", "warned"))
    score.missed_targets += [f"{package} does not work in {name}" for package in broken]
    score.missed_targets += [f"false alarm in {name}: {check}" for check in alarms]
    working = f"{len(case['calls']) - len(broken)} of {len(case['calls'])} work"
    score.add(name, working, image.report["verdict"], " ".join(alarms), " ".join(warnings))


def broken_stack(session: Session, folder: Path, name: str, cases: dict[str, dict[str, str]], score: Score) -> None:
    """Each case has a check of its own that must fail, so none is caught on the strength of another."""
    with built(
        session, folder, name, NOT_COMPILING, requirements=[case["requirement"] for case in cases.values()]
    ) as image:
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


def cost(session: Session, folder: Path, repeats: int, score: Score) -> str:
    """CPU seconds, in turns: the gate, the gate without the stack's packages, and their imports with no gate."""
    with built(session, folder, "ten", WHOLE, requirements=TEN.split()) as image:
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
    groups = {"packages": [*BUNDLES, *broken, "cost"], "servers": [*gate_servers.SOUND, *gate_servers.BROKEN, "dead"]}
    names = [name for group in groups.values() for name in group]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="CASE", help=f"run only these of: {', '.join([*groups, *names])}")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    options = parser.parse_args()
    chosen = [name for word in options.only for name in groups.get(word, [word])] or names
    if unknown := set(chosen) - set(names):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")

    score, timings = Score([("STACK", "TRUTH", "VERDICT", "FAILED", "WARNED")]), []
    with open_session() as session, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in chosen:
            if name == "cost":
                timings.append(cost(session, folder, options.repeats, score))
            elif name == "dead":
                timings.append(gate_servers.time_to_report(session, folder, options.repeats, score))
            elif name in BUNDLES:
                sound_bundle(session, folder, name, score)
            elif name in broken:
                broken_stack(session, folder, name, broken[name], score)
            elif name in gate_servers.SOUND:
                gate_servers.sound(session, folder, name, score)
            else:
                gate_servers.broken(session, folder, name, score)
    print(table(score.rows), *timings, *(score.missed_targets or ["No miss and no false alarm."]), sep="\n")
    return int(bool(score.missed_targets))


if __name__ == "__main__":
    sys.exit(main())
