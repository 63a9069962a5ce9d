"""`kiln doctor --report`: what kiln saw of a host, fit to be published, and a host that is made of nothing else.

A report is text. Replaying it runs no program and opens no path that it names.
"""

import getpass
import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kiln import __version__
from kiln.engine.abilities import Abilities
from kiln.host import cdi, hardware
from kiln.host.machine import MOST_BYTES, Answer, Files, Machine
from kiln.host.probe import Host
from kiln.maintenance.build_summary import Summary, anonymous
from kiln.maintenance.redaction import Redactor
from kiln.stack import devices
from kiln.util import platforms
from kiln.util.errors import BadInput
from kiln.util.files import MIB, read_text, write_atomically

FORMAT = 1
_SYSTEM = ["/etc/os-release", "/proc/sys/kernel/osrelease"]
# Of these files, only such lines are kept.
_LINES = {"/proc/cpuinfo": r"(flags|Features|model name|CPU part)\s*:", "/etc/os-release": "(ID|VERSION_ID)="}
_ACCELERATOR_CLASSES = ("0x03", "0x0b40", "0x12")
_FIRST_USER_ID = 1000
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Output(msgspec.Struct):
    status: int | None
    lines: list[str]


class HostReport(msgspec.Struct):
    host_report: int  # the format
    platform: str
    runtimes: list[str]
    hooks: bool
    cdi: bool
    files: dict[str, str]
    outputs: dict[str, Output]  # by the program's path
    about: dict[str, Any] = {}  # for people; a replay does not read it


class Recorder:
    """A machine that remembers what it was asked."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.files = Files()
        self.answers: dict[str, Answer] = {}

    def look(self, *, find: Sequence[str] = (), read: Sequence[str] = ()) -> Files:
        found = self.machine.look(find=find, read=read)
        self.files.update({path: text or self.files.get(path, "") for path, text in found.items()})
        return found

    def run(self, command: Sequence[str], seconds: float, nodes: Sequence[str]) -> Answer:
        self.answers[command[0]] = self.machine.run(command, seconds, nodes)
        return self.answers[command[0]]


class _Recording:
    def __init__(self, report: HostReport) -> None:
        self._files = Files({_printable(path): _printable(text) for path, text in report.files.items()})
        self._outputs = report.outputs

    def look(self, *, find: Sequence[str] = (), read: Sequence[str] = ()) -> Files:
        return Files({path: self._files[path] for each in (*find, *read) for path in self._files.matching(each)})

    def run(self, command: Sequence[str], seconds: float, nodes: Sequence[str]) -> Answer:
        output = self._outputs.get(command[0], Output(127, ["the report does not have its output"]))
        return Answer(output.status, _printable("\n".join(output.lines)))


class ReportedHost(Host):
    def __init__(self, path: Path) -> None:
        super().__init__(None, None)
        report = _read(path)
        self.machine = _Recording(report)
        self.platform = platforms.parse(_printable(report.platform)).name
        self.abilities = Abilities(frozenset(report.runtimes), report.hooks, report.cdi)

    @property
    def name(self) -> str:
        return "replayed from a report"


def record(host: Host) -> Recorder:
    """Call this before anything is asked of the host."""
    host.machine = recorder = Recorder(host.machine)
    return recorder


def write(path: Path, host: Host, recorder: Recorder, about: dict[str, Any], build: Summary | None = None) -> None:
    """`about` is written as it is."""
    known = devices.by_vendor()
    drivers = [found.driver for found in map(host.hardware, known) if found and found.driver]
    recorder.look(find=[each for data in known.values() for each in devices.spelt_out(data.reported)], read=_SYSTEM)
    # A machine that is called `ascend` must not cost the report its paths.
    public = repr(known).lower()
    names = [name for name in _private_names(host, recorder.machine) if name.lower() not in re.findall(r"\w+", public)]
    redactor, abilities = Redactor(names, drivers), host.abilities
    tools = {data.tool.command[0]: data.tool for data in known.values()}
    outputs = {
        redactor.name(program): Output(status, redactor.tool_output(tools[Path(program).name], text).splitlines())
        for program, (status, text) in recorder.answers.items()
    }
    about = about | ({"build": anonymous(build, redactor)} if build else {})
    report = HostReport(
        FORMAT,
        host.platform,
        sorted(abilities.runtimes & {data.runtime.name for data in known.values()}),
        abilities.hooks,
        abilities.cdi,
        dict(sorted(_public_files(recorder.files, redactor))),
        outputs,
        {"kiln": __version__, "python": platform.python_version(), **about},
    )
    write_atomically(path, msgspec.json.format(msgspec.json.encode(report)) + b"\n")


def _public_files(files: Files, redactor: Redactor) -> Iterator[tuple[str, str]]:
    known = devices.by_vendor().values()
    specs = [path for pattern in cdi.SPECS for path in files.matching(pattern)]
    kinds = {data.runtime.cdi.partition("=")[0] for data in known if data.runtime.cdi}
    groups = "|".join(re.escape(group) for data in known for group in data.groups)
    for path, text in files.items():
        if path in specs:
            if (spec := cdi.parse(text)) and spec.kind in kinds:
                yield f"/etc/cdi/{specs.index(path)}.json", redactor.name(msgspec.json.encode(spec).decode())
        elif path.startswith(hardware.PCI_FOLDER):
            if files.get(f"{os.path.dirname(path)}/class", "").startswith(_ACCELERATOR_CLASSES):
                yield path, text
        elif path == "/etc/group":
            yield path, "".join(f"{name}:x:{gid}:\n" for name, gid in re.findall(rf"(?m)^({groups}):.*?:(\d+):", text))
        elif path in _LINES:
            yield path, "\n".join(dict.fromkeys(line for line in text.splitlines() if re.match(_LINES[path], line)))
        elif not path.startswith("/etc/docker/"):  # its runtimes are in the report, and its proxies must not be
            yield redactor.name(path), redactor.text(text)


def _private_names(host: Host, machine: Machine) -> set[str]:
    files = machine.look(read=["/etc/hostname", "/proc/sys/kernel/hostname", "/etc/passwd"])
    accounts = re.findall(r"(?m)^([^:\n]+):[^:\n]*:(\d+):", files.pop("/etc/passwd", ""))
    names = {name for name, uid in accounts if int(uid) >= _FIRST_USER_ID} | {os.environ.get("SUDO_USER", "")}
    with suppress(KeyError, OSError):  # this user has no name
        names.add(getpass.getuser())
    for name in (host.name, os.uname().nodename, *map(str.strip, files.values())):
        names |= {name, name.partition(".")[0]}
    return {name for name in names if len(name) > 1 and not name.isdigit()} - {"root"}


def _read(path: Path) -> HostReport:
    try:
        report = msgspec.json.decode(read_text(path, 4 * MIB), type=HostReport)
    except (msgspec.MsgspecError, RecursionError) as error:
        message = f"{path} is neither a folder nor a report of a host: {error}"
        raise BadInput("host.root", message, "Name the host's root, or a file from `kiln doctor --report`.") from error
    if report.host_report != FORMAT:
        raise BadInput(
            "host.root", f"{path} has format {report.host_report}, and this kiln reads {FORMAT}", "Upgrade kiln."
        )
    return report


def _printable(text: str) -> str:
    """A stranger's text must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub("", text[:MOST_BYTES])
