"""All that kiln says on stderr: findings, and steps as spinners on a terminal or as plain lines in a log."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kiln.util.errors import Finding
from kiln.util.files import human_size

if TYPE_CHECKING:
    from rich.progress import Progress

# After `user:`, a password that nobody encoded may hold any character.
_URL_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s\"':]*:(?:(?!\?\w+=)\S)*@(?!sha256:)|[^/\s\"']+@)")
_URL_QUERY = re.compile(r"(https?://[^\s?\"']+)\?[^\s\"')]+")

# What differs between two checks that failed for one cause: the frames above it, and scratch paths.
_INCIDENTAL = re.compile(r"^(  at |It surfaced as ).*\n?|/tmp/\S+|\b0x[0-9a-f]+", re.M)
_LOG_SECONDS = 25

verbose = False
reported: list[Finding] = []  # all that `report` was given, for --json
_secrets: set[str] = set()
_subject = ""
_display: Progress | None = None


def hide(secret: str) -> None:
    """From now on. Output is read line by line, so each line of the secret is one too."""
    _secrets.update(filter(None, map(str.strip, secret.splitlines())))


def redact(text: str) -> str:
    """Hide known secrets, and what URLs carry as passwords and tokens."""
    # All are found before any is replaced, since one secret may hold or overlap another.
    found = (match for secret in tuple(_secrets) for match in re.finditer(f"(?=({re.escape(secret)}))", text))
    if hidden := {place for match in found for place in range(*match.span(1))}:
        text = "".join("***" * (at - 1 not in hidden) if at in hidden else each for at, each in enumerate(text))
    return _URL_QUERY.sub(r"\1?***", _URL_CREDENTIALS.sub("***@", text))


def say(text: str) -> None:
    # One write, so that lines from several threads stay whole.
    sys.stderr.write(redact(text) + "\n")
    sys.stderr.flush()


def report(*findings: Finding) -> None:
    """The one way out for errors, warnings and notes. Those with one cause are printed once, with all their ids."""
    by_cause: dict[tuple[str, str, str], list[Finding]] = {}
    for given in findings:
        finding = Finding(given.severity, given.rule, redact(_subject + given.message), redact(given.fix))
        if finding not in reported:
            reported.append(finding)
            cause = _INCIDENTAL.sub("", finding.message).strip()
            by_cause.setdefault((finding.severity, cause, finding.fix), []).append(finding)
    for (severity, _, fix), same in by_cause.items():
        rules = ", ".join(dict.fromkeys(finding.rule for finding in same))
        first, *rest = same[0].message.splitlines() or [""]
        say("\n  ".join([f"{severity}: {first} [{rules}]", *rest, *([f"fix: {fix}"] if fix else [])]))


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Name the subject in each finding of the block, for a command that has several."""
    global _subject
    _subject = f"{subject}: "
    try:
        yield
    finally:
        _subject = ""


def warn(rule: str, message: str, fix: str = "") -> None:
    report(Finding("warning", rule, message, fix))


@contextmanager
def step(title: str, *, quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """A line when the step ends, unless it is `quiet`. Yields a function that takes what the step is doing now."""
    started, ended, latest = time.monotonic(), threading.Event(), ""

    def now(text: str) -> None:
        nonlocal latest
        latest = " ".join(redact(text).split())
        if update:
            update(detail=latest)
        elif verbose:
            say(f"  {text}")

    def keep_log_alive() -> None:
        while not ended.wait(_LOG_SECONDS):
            say(f"{title} ... {time.monotonic() - started:.0f} s{f': {latest[:80]}' if latest else ''}")

    with _row(title, None) as update:
        if verbose:
            say(f"{title} ...")
        elif update is None:
            threading.Thread(target=keep_log_alive, daemon=True).start()
        try:
            yield now
        finally:
            ended.set()
    if verbose or not quiet:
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
