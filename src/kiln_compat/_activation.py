"""When each patch is applied, how KILN_COMPAT switches it, and what status() says of it."""

from __future__ import annotations

import os
import sys

from kiln_compat._import_hook import ImportWatcher, is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class NotApplicable(Exception):
    """Raised by a patch that has changed nothing, with the reason."""


class Patch:
    """One change, made once every module in `after` has been imported.

    `apply` says in a sentence what it did. Patches that share a name share a switch and a row of status().
    """

    def __init__(self, name: str, apply: Callable[[], str], *, after: tuple[str, ...], opt_in: bool = False) -> None:
        self.name = name
        self.apply = apply
        self.after = after
        self.opt_in = opt_in
        self.state = "pending"
        self.reason = ""

    def run(self) -> None:
        try:
            self.reason = self.apply()
            self.state = "applied"
        except NotApplicable as why:
            self.state, self.reason = "skipped", str(why)
        except Exception as error:  # we are inside somebody's import, which must go on
            self.state, self.reason = "failed", f"{type(error).__name__}: {error}"
            _complain(f"{self.name} failed: {self.reason}")


_patches: list[Patch] = []
_waiting: list[Patch] = []
_switches: dict[str, bool] = {}
_bad_switches: list[str] = []
_watched: set[str] = set()


def _run_due_patches() -> None:
    for patch in list(_waiting):
        if all(map(_watcher.is_imported, patch.after)):
            # A patch's own imports, or another thread's, can bring us here again. Whoever removes it runs it.
            try:
                _waiting.remove(patch)
            except ValueError:
                continue
            patch.run()


_watcher = ImportWatcher(_watched, _run_due_patches)


def activate(patches: list[Patch]) -> None:
    if _patches:
        return
    _patches.extend(patches)
    _read_switches(os.environ.get("KILN_COMPAT", ""))
    for patch in patches:
        if _switches.get(patch.name, not patch.opt_in):
            _waiting.append(patch)
            _watched.update(patch.after)
        elif patch.name in _switches:
            patch.state, patch.reason = "skipped", "switched off by KILN_COMPAT"
        else:
            patch.state, patch.reason = "skipped", f"off unless KILN_COMPAT=+{patch.name}"
    if _watched:
        sys.meta_path.insert(0, _watcher)
    _run_due_patches()


def is_forced(name: str) -> bool:
    """Whether the user asked for this patch by name, which lifts a gate on the vendor's version."""
    return _switches.get(name, False)


def switches() -> dict[str, bool]:
    return dict(sorted(_switches.items()))


def _read_switches(text: str) -> None:
    """Later words win, so `off,+name` leaves one patch on."""
    names = sorted({patch.name for patch in _patches})
    for word in text.lower().replace(",", " ").split():
        name = word.lstrip("+-").replace("-", "_")
        if word == "off":
            _switches.update(dict.fromkeys(names, False))
        elif name in names:
            _switches[name] = not word.startswith("-")
        else:
            problem = f"KILN_COMPAT: {word!r} was ignored. Use off, +name or -name: {', '.join(names)}"
            _bad_switches.append(problem)
            _complain(problem)


def _complain(message: str) -> None:
    # Not warnings.warn, which -W error would turn into a broken import.
    if sys.stderr is not None:
        print(f"kiln_compat: {message}", file=sys.stderr)


def _describe(patch: Patch) -> tuple[str, str]:
    if patch.state != "pending":
        return patch.state, patch.reason
    for package in (name.partition(".")[0] for name in patch.after):
        if not is_installed(package):
            return "skipped", f"{package} is not installed"
    awaited = [name for name in patch.after if not _watcher.is_imported(name)]
    return "pending", f"waits for {' and '.join(awaited)} to be imported" if awaited else "being applied"


def awaited_modules() -> list[str]:
    """What has to be imported for every pending patch to be tried. For the self-test."""
    pending = [patch for patch in _patches if _describe(patch)[0] == "pending"]
    return list(dict.fromkeys(name for patch in pending for name in patch.after))


def status() -> list[dict[str, str]]:
    """Each patch's `name`, `state` (applied, pending, skipped or failed) and `reason`. Imports nothing."""
    _run_due_patches()  # for modules that arrived without passing the watcher
    rows = []
    for name in dict.fromkeys(patch.name for patch in _patches):
        parts = [_describe(patch) for patch in _patches if patch.name == name]
        state = min((state for state, _ in parts), key=["failed", "applied", "pending", "skipped"].index)
        reasons = dict.fromkeys(reason for part_state, reason in parts if part_state == state)
        rows.append({"name": name, "state": state, "reason": "; ".join(reasons)})
    return rows + [{"name": "KILN_COMPAT", "state": "failed", "reason": problem} for problem in _bad_switches]
