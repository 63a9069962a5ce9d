"""Python's tracebacks and stack dumps, read back from a log in one pass."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

HEADER = "Traceback (most recent call last)"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r'File "([^"]{1,500})", line (\d+)(?:,? in (\S+))?')
_DUMP = re.compile(r"(?:Current thread|Thread|Stack) .{0,80}\(most recent call first\)")
# The look-behind lets a match start only where a word does, which keeps a long line linear.
_ERROR = re.compile(r"(?<![\w.])[\w.]*(?:Error|Exception|Exit|Interrupt)(?:: .*)?$")
_LONGEST_WITHOUT_FRAMES = 400  # lines, of a traceback that is drawn in a box


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f" in {self.function}" if self.function else "")


@dataclass
class Traceback:
    start: int  # the numbers of its first and last lines
    end: int
    frames: list[Frame] = field(default_factory=list)  # the innermost last
    error: str = ""


def lines_of(log: str) -> list[str]:
    """Without colours, and with the tracebacks of a JSON log on lines of their own."""
    lines = []
    for line in _COLOUR.sub("", log).splitlines():
        lines += line.replace('\\"', '"').split("\\n") if f"{HEADER}:\\n" in line else [line]
    return lines


def parse(lines: Iterable[str]) -> list[Traceback]:
    """Each line may have a prefix, such as a worker's name. The frames show how wide it is."""
    found: list[Traceback] = []
    current, margin = None, 0
    for number, line in enumerate(lines):
        if HEADER in line:
            found.append(current := Traceback(number, number))
        elif current is None:
            continue
        elif frame := _FRAME.search(line):
            current.frames.append(_frame(frame))
            current.end, margin = number, max(frame.start() - 2, 0)
        elif current.frames and line[margin : margin + 1].strip():
            current.error, current.end, current = line[margin:].strip(), number, None
        elif current.frames:
            current.end = number
        elif error := _ERROR.search(line):
            current.error, current.end, current = error[0], number, None
        elif number > current.start + _LONGEST_WITHOUT_FRAMES:
            current = None
    return found


def stacks(lines: Iterable[str]) -> list[list[Frame]]:
    """Of each thread that faulthandler printed, with the innermost frame last."""
    found: list[list[Frame]] = []
    is_inside = False
    for line in lines:
        if _DUMP.search(line):
            found.append([])
            is_inside = True
        elif is_inside and (frame := _FRAME.search(line)):
            found[-1].insert(0, _frame(frame))
        else:
            is_inside = False
    return found


def is_of_a_dump(line: str) -> bool:
    return bool(_DUMP.search(line) or _FRAME.match(line.strip())) or line.startswith("Extension modules:")


def _frame(found: re.Match[str]) -> Frame:
    return Frame(found[1], int(found[2]), found[3] or "")
