"""The checks that import: each subject alone, all together, as another UID, and on the device."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from kiln_selftest.inspection import cures, modules
from kiln_selftest.inspection.binaries import Fault, Weight
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import BY_SEVERITY, Declared, list_faults
from kiln_selftest.report import Check
from kiln_selftest.runner.imports import another_uid, diagnosis, subjects, together
from kiln_selftest.runner.imports.diagnosis import Diagnosis, Diagnostician
from kiln_selftest.runner.imports.interpreter import Interpreter, Step
from kiln_selftest.runner.imports.subjects import Subject
from kiln_selftest.runner.supervisor import Supervisor

T = TypeVar("T")
Lanes = list[Callable[[], None]]

_TOGETHER, _LIBRARIES, _ANY_UID = "host.import-together", "host.libraries", "host.arbitrary-uid"


@dataclass
class _Once:
    """Work that several lanes need is done by the first to ask, while the others wait."""

    results: dict[Hashable, Any] = field(default_factory=dict)
    locks: dict[Hashable, threading.Lock] = field(default_factory=dict)

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        with self.locks.setdefault(key, threading.Lock()):
            if key not in self.results:
                self.results[key] = work()
            return self.results[key]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Result:
    diagnosis: Diagnosis
    sound: list[Step] = field(default_factory=list)


class ImportChecks:
    def __init__(
        self,
        manifest: Manifest,
        supervisor: Supervisor,
        env: dict[str, str],
        selects: Callable[[str], bool],
        add: Callable[[Check], None],
        beside_server: bool = False,
    ) -> None:
        self._beside_server = beside_server
        self._manifest = manifest
        self._interpreter = Interpreter(supervisor, env)
        self._diagnostician = Diagnostician(manifest, env, beside_server)
        self._selects, self._add = selects, add
        self._once = _Once()

    @property
    def _subjects(self) -> list[Subject]:
        return self._once("subjects", partial(subjects.of, self._manifest))

    @property
    def _host_imports(self) -> list[Subject]:
        return [each for each in self._subjects if each.kind == "import" and not self._is_for_the_device(each)]

    def try_as_another_uid(self) -> None:
        """Before the image's own user imports anything: what that leaves in caches would help or hinder a stranger."""
        if self._selects(_ANY_UID):
            self._trial()

    def lanes(self) -> tuple[Lanes, Lanes]:
        """The host tier: the checks of one subject each, and those that build on their results."""
        on_host = [
            each for each in self._subjects if each.name not in self._manifest.device_imports or each.kind == "script"
        ]
        alone = [partial(self._report, each.id("host"), partial(self._check_alone, each)) for each in on_host]
        joint = {_TOGETHER: self._check_together, _LIBRARIES: self._check_libraries, _ANY_UID: self._check_any_uid}
        return list(alone), [partial(self._report, check_id, check) for check_id, check in joint.items()]

    def on_device(self, env: dict[str, str], absent: str, *, after_host_tier: bool) -> None:
        """What the host tier had to leave. Without that tier, all that the stack asked for, if there is a card."""
        interpreter = Interpreter(self._interpreter.supervisor, env)
        has_card = not absent and self._manifest.device != "cpu"

        def check(subject: Subject) -> Check:
            if absent:
                return Check(subject.id("device"), "not-run", absent)
            return _check_of(subject, "device", self._attempt(subject, interpreter, on_card=True).diagnosis)

        for subject in (each for each in self._subjects if each.steps and self._selects(each.id("device"))):
            if after_host_tier:
                is_left = self._alone(subject).diagnosis.outcome == "not-run"
            else:
                is_left = self._is_for_the_device(subject) or (has_card and subject.package is not None)
            if is_left:
                self._report(subject.id("device"), partial(check, subject))

    def _report(self, check_id: str, check: Callable[[], Check]) -> None:
        if self._selects(check_id):
            started = time.monotonic()
            self._add(replace(check(), seconds=time.monotonic() - started))

    def _is_for_the_device(self, subject: Subject) -> bool:
        declared = self._manifest.device_imports
        return any(modules.is_within(step.module, name) for step in subject.steps for name in declared)

    def _check_alone(self, subject: Subject) -> Check:
        return _check_of(subject, "host", self._alone(subject).diagnosis)

    def _alone(self, subject: Subject) -> _Result:
        def work() -> _Result:
            self.try_as_another_uid()
            return self._foregone(subject) or self._attempt(subject, self._interpreter)

        return self._once(subject, work)

    def _foregone(self, subject: Subject) -> _Result | None:
        """The result of a subject that there is no use in trying here."""
        package = subject.package
        if self._is_for_the_device(subject):
            return _Result(Diagnosis("not-run", "it needs a card or its driver"))
        if package and not subject.steps:
            if package.name in self._manifest.projects and not package.needs():
                fix = "tell its build backend which packages to include"
                return _Result(Diagnosis("warned", f"The wheel of {package} holds no module", fix))
            return _Result(Diagnosis("skipped", f"{package} has no module"))
        if package and (lacking := [extra for extra in subject.extras if extra in package.absent_extras()]):
            return _Result(Diagnosis("skipped", f"it needs {package.name}[{lacking[0]}], which was not asked for"))
        for parent in self._host_imports if subject.kind == "script" else ():
            if any(modules.is_within(subject.steps[0].module, step.module) for step in parent.steps):
                outcome = self._alone(parent).diagnosis.outcome
                if outcome == "not-run":
                    return _Result(Diagnosis("not-run", "it needs a card or its driver"))
                if outcome == "failed":
                    return _Result(Diagnosis("skipped", f"{parent.name} itself does not import"))
        return None

    def _attempt(self, subject: Subject, interpreter: Interpreter, *, on_card: bool = False) -> _Result:
        if subject.kind == "script" and not on_card:  # a package's scripts share a process, unless one fails
            scripts = [each for each in self._subjects if each.kind == "script" and each.package is subject.package]
            steps = dict.fromkeys(each.steps[0] for each in scripts if not self._foregone(each))
            failures = self._once(subject.package, partial(interpreter.failures, list(steps)))
        else:
            failures = interpreter.failures(subject.steps)
        sound = [step for step in subject.steps if step not in failures]
        output = interpreter.run(sound).output if subject.kind == "import" and not failures else ""
        diagnoses = [diagnosis.of_output(output)] * bool(sound)
        for step in filter(failures.__contains__, subject.steps):
            found = self._diagnostician.of(subject, failures[step], on_card=on_card)
            diagnoses.append(self._diagnostician.unless_unused(found, subject, step.module) if sound else found)
        # Of a namespace's modules, those for an extra take nothing from the others.
        telling = [each for each in diagnoses if each.outcome != "skipped"] or diagnoses
        return _Result(max(telling, key=lambda each: BY_SEVERITY.index(each.outcome)), sound)

    def _sound_imports(self) -> dict[Step, Subject]:
        return {step: subject for subject in self._host_imports for step in self._alone(subject).sound}

    def _check_together(self) -> Check:
        owners = self._sound_imports()
        if len(owners) < 2:
            return Check(_TOGETHER, "skipped", "fewer than two modules import")
        faults, tolerated, fixes = {}, [], []
        is_shown = self._selects(_ANY_UID) and self._trial().in_one_process == list(owners)
        for conflict in () if is_shown else together.conflicts(list(owners), self._interpreter):
            module, failure = conflict.step.module, conflict.failure
            text = f"{module} imports alone, but not after {conflict.rival.module}:\n{failure.detail}"
            if conflict.passes_first:
                tolerated.append(f"{text}\nWorkaround: import {module} first.")
            else:
                faults[text] = [*owners[conflict.step].names, *owners[conflict.rival].names]
                cure = cures.for_error(failure.said, None, None, self._manifest)
                fixes.append(cure or "keep one of the two, or try other releases")
        if faults:
            fix = "; ".join(dict.fromkeys(fixes))
            return Check(
                _TOGETHER, "failed", list_faults(list(faults), fix), faults=faults, fix=fix, tolerated=tolerated
            )
        if tolerated:
            return Check(_TOGETHER, "warned", list_faults(tolerated), tolerated=tolerated)
        return Check(_TOGETHER, "passed", f"{len(owners)} modules")

    def _check_libraries(self) -> Check:
        """An import may get over a binary that does not load, and leave the failure to the first call."""
        weights: dict[Fault, Weight] = defaultdict(lambda: Weight.NONE)
        seen = [self._interpreter.loads[step] for step in self._sound_imports()]
        for loads in seen:
            if failed := [path for path, error in loads.items() if error and "/" in path and os.path.exists(path)]:
                binaries = self._diagnostician.binaries
                names = {path: binaries.names.get(os.path.realpath(path), "") for path in loads}
                loaded = {names[path] for path, error in loads.items() if not error}
                for name in map(names.__getitem__, failed):
                    for fault in binaries.broken.get(name, []):
                        weights[fault] = max(weights[fault], binaries.weight_on_import(name, loaded))
        count = len({path for loads in seen for path, error in loads.items() if not error})
        try:
            if weights:
                self._diagnostician.binaries.judge(weights)
        except Declared as end:
            return Check(_LIBRARIES, end.outcome, end.detail or f"{count} binaries loaded", **end.more)
        return Check(_LIBRARIES, "passed", f"{count} binaries loaded")

    def _trial(self) -> another_uid.Trial:
        # What came with an adopted or foreign image was not built for any UID, and is not ours to fix.
        is_ours = not (self._manifest.adopt or self._manifest.foreign)
        steps = [step for each in self._host_imports if is_ours or each.package for step in each.steps]
        interpreter = self._interpreter
        trial = partial(
            another_uid.run, steps, self._manifest, interpreter.supervisor, interpreter.env, self._beside_server
        )
        return self._once("trial", trial)

    def _check_any_uid(self) -> Check:
        trial = self._trial()
        if not trial.possible:
            return Check(_ANY_UID, "skipped", "this container may not change UID; run the self-test with --user 54321")
        if trial.of_torch:
            caches = " and ".join(another_uid.CACHES)
            fix = f"to run as UID {trial.uid}, point {caches} under /tmp, and set USER, as ENV or with -e"
            return Check(
                _ANY_UID, "warned" if self._manifest.foreign else "failed", f"{trial.of_torch.detail}\nFix: {fix}"
            )
        faults = {
            f"{step.module} does not import as UID {trial.uid}:\n{trial.failures[step].detail}": subject.names
            for subject in self._host_imports
            for step in subject.steps
            if step in trial.failures and step in self._alone(subject).sound
        }
        if faults:
            fix = _for_any_uid(self._manifest)
            return Check(_ANY_UID, "failed", list_faults(list(faults), fix), faults=faults, fix=fix)
        if trial.has_passwd_entry:
            reason = f"only UID {trial.uid} could be tried, and it has a passwd entry; run the self-test as root"
            return Check(_ANY_UID, "skipped", reason)
        return Check(_ANY_UID, "passed", f"UID {trial.uid}")


def _for_any_uid(manifest: Manifest) -> str:
    fix = "only /tmp is writable, and HOME is put there: point the package's cache or log there too, under [env]"
    if private := [path for path in (*manifest.models.values(), *manifest.files) if path.startswith("/root/")]:
        return f"only root can read {private[0]}: move it out of /root, and tell the code where it is. Also, {fix}"
    return fix


def _check_of(subject: Subject, tier: str, found: Diagnosis) -> Check:
    return Check(
        subject.id(tier),
        found.outcome,
        f"{found.detail}\nFix: {found.fix}" if found.fix else found.detail,
        fix=found.fix,
        missing_libraries=found.missing_libraries,
        # What is waived on the host stays waived when it is left to the device.
        waive_as=[f"{each}.{subject.kind}[{name}]" for each in (tier, "host") for name in subject.names],
    )
