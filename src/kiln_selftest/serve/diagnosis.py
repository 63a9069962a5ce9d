"""Why a command failed, in its own words and frames. A fix is given only for the error that ended it."""

import errno
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from kiln_selftest.inspection import cures, loader, modules
from kiln_selftest.inspection.own_code import OwnCode
from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check
from kiln_selftest.serve import tracebacks
from kiln_selftest.serve.tracebacks import Frame, Traceback

_READ_ONLY = "the root is read-only, so point what it writes at /tmp, or set read_only = false in [serve]"
_NO_NETWORK = "the self-test gives it no network, so put what it downloads under [models] or [files]"
# As glibc, Transformers and the hub's client say it.
_WENT_ONLINE = re.compile(r"in name resolution|Network is unreachable|couldn't connect to 'http|LocalEntryNotFound")
_DENIED = "the server's user may not open that. A step runs as root: if one made it, add `chmod -R a+rX` on its folder"
_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NOT_OPENED = re.compile(r"(?<![\w/.+-])([\w.+-]{1,100}\.so[.\d]*): cannot open shared object file")
_NUMBERS = re.compile(r"\[[\d :+-]+\]|pid[:=] ?\d+")
_CHAIN = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_FAREWELL = re.compile(r"(?i)exit|shut(ting)? ?down|to boot|stopp|terminat|finished server")
# What gunicorn and LitServe say once a worker has died. The worker's own exception comes earlier.
_AFTERMATH = re.compile(r"Worker failed to boot|One or more workers failed")
# Functions in which a library logs an exception that costs the service nothing. From LitServe's server.py.
_HARMLESS = {("litserve/server.py", "generate_client_file")}
_IDLE = ("/selectors.py", "/resource_tracker.py", "/workers/sync.py", "/http/unreader.py", "/gunicorn/arbiter.py")
_SHELLS = ("sh", "bash", "dash")
_MOST_ERRORS, _MOST_FRAMES, _MOST_LINES, _WIDTH = 3, 5, 15, 400


def is_harmless(traceback: Traceback) -> bool:
    places = (("/".join(frame.file.split("/")[-2:]), frame.function) for frame in traceback.frames[:1])
    return any(place in _HARMLESS for place in places)


class Diagnostician:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._own = OwnCode(manifest)

    def with_words(self, detail: str, log: str) -> str:
        """Adds the exceptions that the log holds, then the last of its other lines."""
        lines = tracebacks.lines_of(log)
        found = tracebacks.parse(lines)
        within = {number for each in found for number in range(each.start, each.end + 1)}
        others = [line for n, line in enumerate(lines) if n not in within and not tracebacks.is_of_a_dump(line)]
        # Each worker says the same, at its own time and under its own number.
        said = (line[:_WIDTH] for line in reversed(others) if line.strip() and not _CHAIN.search(line))
        last = list({_NUMBERS.sub("", line): line for line in said}.values())[:_MOST_LINES][::-1]
        parts = {
            "It raised:": self.exceptions(found),
            "It was at:": self._places(lines) if "Fatal Python error" in log else [],
            "Its output:": last,
        }
        return "\n".join([detail, *(_section(title, items) for title, items in parts.items() if items)])

    def with_stacks(self, detail: str, dump: str) -> str:
        places = self._places(tracebacks.lines_of(dump))
        return f"{detail}\n{_section('It was waiting at:', places)}" if places else detail

    def exceptions(self, found: list[Traceback]) -> list[str]:
        """Each once, though every worker may log it: the first, and the last ones."""
        distinct: dict[str, Traceback] = {}
        for each in found:
            if not is_harmless(each):
                distinct.setdefault(each.error[:_WIDTH] or tracebacks.HEADER, each)
        # Workers that write at once leave a header with nothing under it.
        telling = [error for error in distinct if error != tracebacks.HEADER and not _AFTERMATH.search(error)]
        errors = telling or list(distinct)
        shown = errors[:1] + errors[1:][1 - _MOST_ERRORS :]
        return ["\n".join([error, *self._shown(distinct[error].frames)]) for error in shown]

    def of_death(self, check: Check, command: list[str], log: str, cause: Traceback | None = None) -> Check:
        """The failed check of a command that has ended, or could not start."""
        check = replace(check, detail=self.with_words(check.detail, log))
        fix, libraries = of_program(command), []
        if not fix and (fatal := cause or _fatal(tracebacks.lines_of(log))):
            found = _NOT_OPENED.findall(fatal.error)
            libraries = [name for name in found if not loader.matches(name, self._manifest.driver_libraries)]
            fix = self._cure(fatal, libraries)
        detail = f"{check.detail}\nFix: {fix}" if fix else check.detail
        return replace(check, detail=detail, fix=fix, missing_libraries=cures.system_libraries(libraries))

    def _cure(self, fatal: Traceback, libraries: list[str]) -> str:
        importing = (frame.file for frame in fatal.frames if frame.function == "<module>")
        names = (re.search(r"-packages/([\w/]+)", file) for file in importing if not self._own.holds(file))
        module = next((name[1].replace("/", ".") for name in names if name and "__main__" not in name[1]), None)
        package = modules.provider_of(module) if module else None
        missing = found[1] if (found := _NO_MODULE.search(fatal.error)) else None
        if libraries:
            return "; ".join(cures.for_libraries(libraries, [package.name if package else "it"], self._manifest))
        if os.strerror(errno.EROFS) in fatal.error and self._manifest.serve.get("default"):
            return _READ_ONLY
        if f"{os.strerror(errno.EACCES)}: '" in fatal.error and not package:
            return _DENIED
        if _WENT_ONLINE.search(fatal.error) and self._manifest.serve.get("default"):
            return _NO_NETWORK
        if fatal.error.startswith("KeyError: ") and any(map(_reads_environment, fatal.frames[-1:])):
            name = fatal.error.removeprefix("KeyError: ").strip("'")
            return (
                f"set {name} under [env], or if the deployment supplies it, in `test_env` or `test_secrets` of [serve]"
            )
        if package:
            return cures.for_error(fatal.error, missing, package, self._manifest) or ""
        if cure := cures.for_excluded(missing, self._manifest):
            return cure
        if missing and not modules.provider_of(missing):
            return f"add the package that has {missing} to `requirements`, or if it is yours, its file to [files]"
        return ""

    def _places(self, lines: list[str]) -> list[str]:
        """The threads in which the user's code is deepest, or else all that do not just wait for work."""
        stacks = [stack for stack in tracebacks.stacks(lines) if stack]
        in_own_code = [stack for stack in stacks if any(self._own.holds(frame.file) for frame in stack)]
        called = [stack for stack in in_own_code if any(self._own.holds(frame.file) for frame in stack[1:])]
        busy = [stack for stack in stacks if not stack[-1].file.endswith(_IDLE)]
        shown = ("\n".join(line.strip() for line in self._shown(stack)) for stack in called or in_own_code or busy)
        return list(dict.fromkeys(shown))[:_MOST_ERRORS]

    def _shown(self, frames: list[Frame]) -> list[str]:
        """The innermost frame, then the user's own."""
        own = [frame for frame in frames if self._own.holds(frame.file)]
        innermost = [frame for frame in frames if not frame.file.startswith("<frozen")][-1:]
        return [f"  at {frame}" for frame in dict.fromkeys([*innermost, *reversed(own)])][:_MOST_FRAMES]


def of_program(command: list[str]) -> str:
    """The fix for what keeps a command from starting at all, if its files show that."""
    words = command[1:] if os.path.basename(command[0]) == "kiln-init" and command[1:] else command
    program = shutil.which(words[0])
    if program is None and os.path.isfile(words[0]):
        if "/" not in words[0]:
            return f"{words[0]} is not on PATH: write ./{words[0]}"
        return f"{words[0]} is not executable: run `chmod +x` on your copy of it"
    if program is None:
        where = (
            "in the image: add it under [files]" if "/" in words[0] else "on PATH: add it to `requirements` or `apt`"
        )
        return f"{words[0]} is not {where}, or correct the command"
    is_shell = os.path.basename(program) in _SHELLS
    script = words[1] if is_shell and words[1:] and os.path.isfile(words[1]) else program
    if not os.access(script, os.R_OK):
        return ""
    with Path(script).open("rb") as file:
        first_line = file.readline(4096)
    if first_line.startswith(b"\x7fELF"):
        return ""
    if first_line.endswith(b"\r\n"):
        return f"{script} has Windows line ends (CRLF): save it with LF, and add `*.sh eol=lf` to .gitattributes"
    if script != program:
        return ""
    if first_line.startswith(b"\xef\xbb\xbf"):
        return f"{script} starts with a byte order mark: save it as UTF-8 without one"
    if not first_line.startswith(b"#!"):
        return f"{script} has no #! line: start it with one, such as #!/bin/sh"
    names = [word for word in os.fsdecode(first_line[2:]).split() if not word.endswith("/env") and word[0] != "-"]
    if names and "=" not in names[0] and not shutil.which(names[0]):
        return f"the #! line of {script} names {names[0]}, which is not in the image"
    return ""


def _fatal(lines: list[str]) -> Traceback | None:
    """The last thing that it said, apart from a server's farewells. A line with no traceback counts as one."""
    found = [each for each in tracebacks.parse(lines) if not _AFTERMATH.search(each.error) and not is_harmless(each)]
    if any(map(_AFTERMATH.search, lines)):
        return next((each for each in reversed(found) if each.frames), None)
    harmless = {each.end for each in tracebacks.parse(lines) if is_harmless(each)}
    for number in reversed(range(len(lines))):
        if found and found[-1].end == number:
            return found[-1]
        if number in harmless:
            return None
        if lines[number].strip() and not _FAREWELL.search(lines[number]):
            return Traceback(number, number, error=lines[number][:2000])
    return None


def _reads_environment(frame: Frame) -> bool:
    return frame.function == "__getitem__" and frame.file.endswith(("<frozen os>", "/os.py"))


def _section(title: str, items: list[str]) -> str:
    return "\n".join([title, *(f"  {line}" for item in items for line in item.splitlines())])
