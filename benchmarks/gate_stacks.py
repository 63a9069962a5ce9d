"""What the cases of gate.py share: their images, and the score."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from kiln.build import pipeline
from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.engine.session import Session
from kiln.selftest import runner
from kiln.stack.load import load

CASES = Path(__file__).with_name("gate_cases")
VERSIONS = CASES / "versions.json"
WHOLE = runner.Options()
# These two are most of the gate's time, and test only torch. A fault that is found without them is found with them.
NOT_COMPILING = runner.Options(extras=runner.Extras(["-k", "not (host.compile or host.decode)"]))
CPU_SECONDS = """
import resource, subprocess, sys
for command in sys.argv[1:]:
    subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL)
print(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
"""


@dataclass
class Built:
    engine: Engine
    image: Image
    report: dict

    def run(self, *command: str, **options: object) -> container.Outcome:
        return container.capture(self.engine, container.Container(self.image.id, command, **options))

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
def built(session: Session, folder: Path, name: str, gate: runner.Options, /, **settings: object) -> Iterator[Built]:
    """The image goes when the block ends. Stacks of one name share their versions, and in one folder their lock."""
    versions = json.loads(VERSIONS.read_text())
    stack = folder / f"bench-gate-{name}.toml"
    stack.write_text(tomli_w.dumps({"extends": "cpu", "constraints": versions.get(name, "").split(), **settings}))
    result = pipeline.build(load(str(stack)), session, pipeline.Options(selftest=gate))
    if name not in (versions := json.loads(VERSIONS.read_text())):  # another run may have added to it
        installed = result.report.environment.packages
        versions[name] = " ".join(f"{each}=={installed[each]}" for each in installed if each != "kiln-compat")
        VERSIONS.write_text(json.dumps(versions, indent=1, sort_keys=True) + "\n")
    try:
        yield Built(session.engine(), result.image, result.report.document)
    finally:
        for reference in result.tags or [result.image.id]:
            session.engine().remove_image(reference)
