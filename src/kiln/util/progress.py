"""What kiln says while it works: spinners and bars on a terminal, plain lines in a log. All on stderr."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kiln.util.errors import Finding
from kiln.util.files import human_size

if TYPE_CHECKING:
    from rich.progress import Progress

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"']+@")
_URL_QUERY = re.compile(r"(https?://[^\s?\"']+)\?[^\s\"')]+")

verbose = False
_display: Progress | None = None


def redact(text: str) -> str:
    """Hide what URLs carry as passwords and tokens."""
    return _URL_QUERY.sub(r"\1?***", _URL_CREDENTIALS.sub("***@", text))


def say(text: str) -> None:
    # One write, so that lines from several threads stay whole.
    sys.stderr.write(redact(text) + "\n")
    sys.stderr.flush()


def show(finding: Finding) -> None:
    say(describe(finding))


def describe(finding: Finding) -> str:
    text = f"{finding.severity}: {finding.message} [{finding.rule}]"
    return f"{text}\n  fix: {finding.fix}" if finding.fix else text


@contextmanager
def step(title: str) -> Iterator[Callable[[str], None]]:
    """Announce a step and its duration. Yields a function that reports what the step is doing now."""
    started = time.monotonic()
    with _row(title, None) as update:
        if update is None:
            say(f"{title} ...")
        yield lambda now: say(f"  {now}") if update is None else update(detail=redact(now))
    say(f"{title}: done in {time.monotonic() - started:.1f} s")


@contextmanager
def transfer(name: str, size: int | None) -> Iterator[Callable[[int], None]]:
    """A bar for one download. Yields a function that takes the bytes received so far."""
    with _row(f"  {name}", size) as update:
        yield lambda done: None if update is None else update(completed=done, detail=human_size(done))


@contextmanager
def _row(title: str, total: int | None) -> Iterator[Callable[..., None] | None]:
    global _display
    if verbose or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield None
        return
    outermost = _display is None
    display = _display = _display or _start_display()
    task = display.add_task(title, total=total, detail="")
    try:
        yield lambda **fields: display.update(task, **fields)
    finally:
        display.remove_task(task)
        if outermost:
            display.stop()
            _display = None


def _start_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    def text(template: str, ratio: int, style: str = "none") -> TextColumn:
        return TextColumn(template, style, markup=False, table_column=Column(no_wrap=True, ratio=ratio))

    display = Progress(
        SpinnerColumn(),
        text("{task.description}", 1),
        BarColumn(bar_width=16),
        TimeElapsedColumn(),
        text("{task.fields[detail]}", 1, "dim"),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=False,
    )
    display.start()
    return display
