"""What a failed import means: a broken package, a part that was not asked for, or only the lack of a card."""

import errno
import os
import re
import threading
from dataclasses import dataclass, field, replace

from kiln_selftest import explain
from kiln_selftest.inspection import cures, elf, loader, modules, programs
from kiln_selftest.inspection.binaries import Binaries, Fault
from kiln_selftest.inspection.own_code import OwnCode
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import Outcome
from kiln_selftest.runner.imports.interpreter import Failure
from kiln_selftest.runner.imports.subjects import Subject

_NOT_OPENED = re.compile(r"(?<![\w/.+-])([\w.+-]+\.so[.\d]*): cannot open shared object file")
_CARD = r"(?:gpus?|npus?|cuda|musa|nvidia|nvml|ascend|drivers?|devices?|cards?|accelerators?)"
# Generous, as the device tier has the last word on whatever matches.
_WANTS_CARD = re.compile(
    rf"\b(?:no|0|without|requires?|needs?|(?:not|cannot|failed to|unable to) (?:find|infer|detect|init\w*))\b"
    rf"[^\n.]{{0,40}}\b{_CARD}\b"
    rf"|\b{_CARD}\b[^\n.]{{0,40}}\b(?:not|unavailable|insufficient|required)\b"
    r"|Error_?NoDevice|ERROR_NO_DEVICE|NVMLError|\b(?:cu|mu|acl)Init\b|\baclrt\w+",
    re.IGNORECASE,
)
_NO_ENTRY = "does not define module export function"
_OPTIONAL_STDLIB = ("tkinter", "_tkinter")
_OF_THE_LOADER = re.compile(r"undefined symbol|version `\S+' not found|cannot import name|static TLS")


@dataclass(frozen=True)
class Diagnosis:
    outcome: Outcome
    detail: str
    fix: str = ""
    missing_libraries: list[str] = field(default_factory=list)


class Diagnostician:
    def __init__(self, manifest: Manifest, env: dict[str, str], beside_server: bool) -> None:
        self._beside_server = beside_server
        self._manifest = manifest
        self._env = env
        self._own = OwnCode(manifest)
        self._binaries: Binaries | None = None
        self._lock = threading.Lock()

    @property
    def binaries(self) -> Binaries:
        """Read only once a load has failed, as that takes seconds."""
        with self._lock:
            self._binaries = self._binaries or Binaries(self._manifest, self._env)
            return self._binaries

    def of(self, subject: Subject, failure: Failure, *, on_card: bool = False) -> Diagnosis:
        if self._beside_server and os.strerror(errno.EADDRINUSE) in failure.said:
            return Diagnosis("skipped", "it opens a port that the running server holds")
        if _is_plain_library(subject, failure):
            return Diagnosis("skipped", "it loads, and is no module but a library, as for torch.ops.load_library")
        if subject.ancillary and (excuse := self._excuse(subject, failure)):
            return excuse
        faults = self._faults_behind(failure)
        libraries = self._missing_libraries(failure, faults)
        others = [name for name in libraries if not loader.matches(name, self._manifest.driver_libraries)]
        wants_card = not others and bool(libraries or _says_it_wants_a_card(failure))
        is_ours = subject.name in ("torch", self._manifest.plugin)  # these must import without one
        if wants_card and self._manifest.device != "cpu" and not (on_card or is_ours):
            return Diagnosis("not-run", f"it needs a card or its driver\n{failure.detail}")
        packages = [subject.names[-1], *(fault.package for fault in faults)]
        fixes = cures.for_libraries(others, packages, self._manifest)
        if wants_card and self._manifest.device == "cpu":
            fixes = [cures.for_wrong_device(packages[0], "CUDA", self._manifest)]
        fix = "; ".join(fixes) or cures.for_error(
            failure.said + failure.output, failure.missing_module, subject.package, self._manifest
        )
        detail = explain.with_output(failure.detail, failure.output, limit=8) if failure.exits else failure.detail
        return Diagnosis("failed", detail, fix or "", cures.system_libraries(others))

    def unless_unused(self, found: Diagnosis, subject: Subject, module: str) -> Diagnosis:
        """For one of a namespace's modules, beside others that import. optimum has a dozen, for as many uses."""
        manifest, package = self._manifest, subject.package
        is_named = module in (*manifest.imports, *manifest.device_imports)
        if found.outcome != "failed" or is_named or package is None or package.name in manifest.projects:
            return found
        if self._own.imports(module):
            return replace(found, detail=f"{found.detail}\nYour code imports {module}.")
        detail = f"{module}, which none of your code imports, does not import:\n{found.detail}"
        return Diagnosis("warned", detail, found.fix and f"if you use it: {found.fix}")

    def _excuse(self, subject: Subject, failure: Failure) -> Diagnosis | None:
        """A script or a second module may be meant for those who install more."""
        package, module = subject.package, failure.missing_module
        assert package
        if not module and failure.exits:
            detail = explain.with_output("It runs, and exits, as soon as it is imported", failure.output, limit=5)
            return Diagnosis("warned", detail)
        if not module or modules.provider_of(module):
            return None
        if extra := cures.extra_with(module, package):
            return Diagnosis("skipped", f"it needs {package.name}[{extra}], which was not asked for")
        if package.name in self._manifest.projects:  # its author is the one who can fix it
            return None
        if any(modules.is_within(step.module, module) for step in subject.steps):
            is_spare = modules.is_stray(module)  # a tool of its developers, which the wheel rightly left out
        elif module == "pkg_resources":  # no extra ever brought it
            is_spare = subject.one_of_several
        else:
            is_spare = subject.one_of_several or bool(package.absent_extras()) or module in _OPTIONAL_STDLIB
        fix = f"if you use it, add what has {module}, which {package.name} does not require"
        return Diagnosis("warned", failure.detail, fix) if is_spare else None

    def _faults_behind(self, failure: Failure) -> list[Fault]:
        """The loader names one missing library. The files tell the rest, which saves a build for each."""
        paths = [path for path, error in failure.loads.items() if error and "/" in path and error in failure.said]
        names = (self.binaries.names.get(os.path.realpath(path), "") for path in paths)
        return [fault for name in names for fault in self.binaries.broken.get(name, [])]

    def _missing_libraries(self, failure: Failure, faults: list[Fault]) -> list[str]:
        if failure.missing_module and not any(faults) and not _NOT_OPENED.search(failure.said):
            return []
        # find_library returns None, and each package has words of its own for that.
        searched = [name for name in failure.not_found if re.fullmatch(r"(?!lib)[\w.+-]+", name)]
        named = [name for name in searched if name.lower() in failure.said.lower()]
        wanted = named or (searched if "librar" in failure.said.lower() else [])
        found = [*(fault.library for fault in faults), *_NOT_OPENED.findall(failure.said)]
        return list(dict.fromkeys(filter(None, [*found, *(f"lib{name}.so.*" for name in wanted)])))


def of_output(output: str) -> Diagnosis:
    """Of an import that passed."""
    if found := programs.complaints(output.splitlines()):
        return Diagnosis("warned", "\n".join(["It imports, and says:", *found.values()]), "; ".join(found))
    return Diagnosis("passed", "")


def _is_plain_library(subject: Subject, failure: Failure) -> bool:
    """One whose PyInit function has the wrong name is a broken module."""
    own = {step.module.rpartition(".")[2] for step in subject.steps}
    for path, error in failure.loads.items():
        if _NO_ENTRY in error and os.path.basename(path).partition(".")[0] in own and (binary := elf.read(path)):
            return not any(symbol.startswith(b"PyInit_") for symbol in binary.defined)
    return False


def _says_it_wants_a_card(failure: Failure) -> bool:
    said = failure.said + failure.output if failure.exits else failure.said
    return not failure.missing_module and not _OF_THE_LOADER.search(said) and bool(_WANTS_CARD.search(said))
