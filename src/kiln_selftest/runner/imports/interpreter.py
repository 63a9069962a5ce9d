"""Runs imports in new interpreters, in the image's working folder, as a server would. Nothing is forked or shared."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kiln_selftest import explain
from kiln_selftest.runner.child import Child
from kiln_selftest.runner.supervisor import Supervisor, child_environment

_IMPORTER = Path(__file__).with_name("importer.py")
_START = f"import sys; exec(compile(sys.argv.pop(), {str(_IMPORTER)!r}, 'exec'))"


class Step(NamedTuple):
    module: str
    statement: str

    @classmethod
    def importing(cls, module: str) -> "Step":
        return cls(module, f"import {module}")


@dataclass(frozen=True)
class Failure:
    detail: str
    said: str = ""  # by every error in the chain
    output: str = ""
    missing_module: str | None = None
    exits: bool = False  # it called sys.exit
    hung: bool = False
    not_found: list[str] = field(default_factory=list)  # by ctypes.util.find_library
    loads: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    passed: int  # how many steps. With all of them and a failure, the interpreter did not exit cleanly
    failure: Failure | None
    output: str = ""  # of one that passed


@dataclass(frozen=True)
class Interpreter:
    supervisor: Supervisor
    env: dict[str, str]
    uid: int | None = None  # to become
    # For each step that passed, the binaries that it asked for, each with the loader's error if there was one.
    loads: dict[Step, dict[str, str]] = field(default_factory=dict)
    _attempts: dict[tuple[Step, ...], Attempt] = field(default_factory=dict)

    def run(self, steps: Sequence[Step]) -> Attempt:
        """In one process, up to the first that fails. The same steps are not run twice."""
        if (key := tuple(steps)) not in self._attempts:
            self._attempts[key] = self._start(key)
        return self._attempts[key]

    def _start(self, steps: Sequence[Step]) -> Attempt:
        folder, limit = self.supervisor.new_folder(), self.supervisor.timeout
        command = [sys.executable, "-c", _START, json.dumps([steps, explain.__file__]), _IMPORTER.read_text()]
        passed = 0
        try:
            child = Child(command, self._environment(folder), folder, self.supervisor.stop, **self._options())
        except OSError as error:
            return Attempt(0, Failure(f"{os.path.realpath(sys.executable)} cannot be started: {error.strerror}"))
        with child:
            for event in child.events(lambda: limit):
                if event["failure"]:
                    return Attempt(passed, Failure(**event["failure"], output=child.output(), loads=event["loads"]))
                self.loads.setdefault(steps[passed], event["loads"])
                passed += 1
            if passed == len(steps) and child.status == 0:
                return Attempt(passed, None, child.output())
            cause = child.cause_of_death(limit)
            if passed == len(steps):
                cause = f"After its imports, on its way out: {cause.removesuffix(' before it gave a result')}"
            return Attempt(passed, Failure(explain.with_output(cause, child.output()), hung=child.hung))

    def failures(self, steps: Sequence[Step]) -> dict[Step, Failure]:
        """The steps that fail in a process of their own. Those that pass share one, to save time."""
        found: dict[Step, Failure] = {}
        rest = list(steps)
        while rest:
            attempt = self.run(rest)
            if attempt.failure is None:
                break
            if attempt.passed == len(rest) > 1:
                return found | {step: failure for step in rest if (failure := self.run([step]).failure)}
            first = min(attempt.passed, len(rest) - 1)
            rest = rest[first:]  # the one that failed goes first next time, unless it did already
            if first == 0 or attempt.failure.hung:
                found[rest.pop(0)] = attempt.failure
        return found

    def _environment(self, folder: Path) -> dict[str, str]:
        return self.env if self.uid is not None else child_environment(self.env, folder)

    def _options(self) -> dict[str, Any]:
        is_other = self.uid not in (None, os.geteuid())
        return {"cwd": os.getcwd(), **({"user": self.uid, "group": 0, "extra_groups": []} if is_other else {})}
