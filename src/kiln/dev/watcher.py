"""Says that something may have changed. What has, a snapshot tells."""

import threading
from pathlib import Path

import watchfiles

from kiln.util.errors import Unavailable

_QUIET_MILLISECONDS = 100  # an editor saves in several steps, and a checkout writes many files
_LONGEST_BURST_MILLISECONDS = 5000


class Watcher:
    def __init__(self) -> None:
        self._saved, self._stop = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        self._paths: set[Path] = set()
        self._failure: Exception | None = None

    def follow(self, paths: set[Path]) -> None:
        """A file is watched through its folder, since editors replace it."""
        if paths == self._paths:
            return
        self.close()
        self._paths, self._stop = paths, threading.Event()
        trees = {path for path in paths if path.is_dir()}
        folders = {each.parent for path in paths for each in (path, path.resolve()) if each.parent.is_dir()}
        for chosen, recursive in ((trees, True), (folders - trees, False)):
            if chosen:
                self._threads.append(threading.Thread(target=self._watch, args=(chosen, recursive), daemon=True))
                self._threads[-1].start()

    def wait(self) -> None:
        self._saved.wait()
        self._saved.clear()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._stop.set()
        while self._threads:
            self._threads.pop().join()

    def _watch(self, paths: set[Path], recursive: bool) -> None:
        batches = watchfiles.watch(
            *paths,
            watch_filter=None,
            step=_QUIET_MILLISECONDS,
            debounce=_LONGEST_BURST_MILLISECONDS,
            stop_event=self._stop,
            recursive=recursive,
            rust_timeout=_QUIET_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        try:
            for number, changes in enumerate(batches):
                if number == 0 or any("/.git/" not in path for _, path in changes):  # a save may have come before it
                    self._saved.set()
        except FileNotFoundError:  # it has just gone, which the next snapshot will say
            self._paths = set()
            self._saved.set()
        except Exception as error:
            fix = "Raise fs.inotify.max_user_watches, or set WATCHFILES_FORCE_POLLING=1."
            self._failure = Unavailable("dev.watch", f"cannot watch {min(paths)}: {error}", fix)
            self._saved.set()
