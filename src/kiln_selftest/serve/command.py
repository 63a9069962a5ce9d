"""The command of an image that is no server. It may be a job, a worker or a tool, so it only has to get going."""

import re
import time
from collections.abc import Callable
from dataclasses import replace

from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check
from kiln_selftest.serve import diagnosis, log, process, tracebacks
from kiln_selftest.serve.server import describe_end

COMMAND = "host.command"

_NESTED = "KILN_SELFTEST_OF_COMMAND"  # the command may be the self-test itself
_MOST_SECONDS = 15
_IDLE_SECONDS = 1
_NOT_STARTED = (126, 127)  # by a shell's or env's convention
_CANNOT_LOAD = re.compile(
    r"^(ModuleNotFound|Import|Syntax|Indentation|Tab)Error: (?!.*cannot open shared object)"
    r"|: No module named |: can't open file |: Error while finding module |sh: \d+: cannot open "
    r"|(?i:could not import module)",
    re.MULTILINE,
)


def applies(manifest: Manifest, env: dict[str, str]) -> bool:
    return manifest.starts not in ([], ["python"]) and not manifest.serve.get("default") and _NESTED not in env


def check(manifest: Manifest, env: dict[str, str], redact: Callable[[str], str]) -> Check:
    started, command = time.monotonic(), manifest.starts
    diagnostician, failed = diagnosis.Diagnostician(manifest), Check(COMMAND, "failed", waive_as=[COMMAND])
    try:
        with process.started(command, {**env, _NESTED: "1"}, redact) as running:
            status = running.status_once_idle(_IDLE_SECONDS, _MOST_SECONDS)
    except OSError as error:
        return diagnostician.of_death(
            replace(failed, detail=f"cannot start {command[0]}: {error.strerror}"), command, ""
        )
    seconds, said = time.monotonic() - started, running.log.text()
    if not status or re.search(r"(?im)^usage: ", said):
        scans = (log.scan(sign, tracebacks.lines_of(said), diagnostician) for sign in ("weights", "missing"))
        passed = Check("", "passed", "it started" if status is None else f"it exited with status {status}")
        return replace(next((each for each in scans if each.outcome == "warned"), passed), id=COMMAND, seconds=seconds)
    failed = replace(failed, detail=f"the image's command {describe_end(status, command)}", seconds=seconds)
    failed = diagnostician.of_death(failed, command, said)
    is_broken = status < 0 or status in _NOT_STARTED or failed.missing_libraries or _CANNOT_LOAD.search(said)
    if is_broken or diagnosis.of_program(command):
        return failed
    untested = "It had no arguments, network or volumes here. Whether it works with them was not tested."
    return replace(failed, outcome="warned", detail=f"{failed.detail}\n{untested}")
