"""A pytest plugin for the stack's tests. It fails those whose failure pytest would only warn of, or never see."""

import functools
import inspect
import threading
import time
import traceback
from collections.abc import Callable, Generator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pytest

from kiln_selftest import outcomes

_JOIN_SECONDS = 1  # a pool's idle threads never end


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    raised: list[BaseException] = []
    before, set_exception = set(threading.enumerate()), Future.set_exception

    def on_future(future: Future[Any], error: BaseException | None) -> None:
        raised.extend([error] if isinstance(error, AssertionError) else [])
        set_exception(future, error)

    def on_thread(arguments: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(arguments)
        if (error := arguments.exc_value) and not isinstance(error, SystemExit):
            raised.append(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", on_thread)
        patch.setattr(Future, "set_exception", on_future)
        if isinstance(item, pytest.Function) and not inspect.iscoroutinefunction(item.obj):
            patch.setattr(item, "obj", _failing_on_false(item.obj))
        yield
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in set(threading.enumerate()) - before:
            if not thread.daemon:
                thread.join(max(deadline - time.monotonic(), 0))
    if lost := next((error for error in raised if _is_lost(error, item.config.rootpath)), None):
        raise lost


def _is_lost(error: BaseException, tests: Path) -> bool:
    """Not one of a library's own threads, nor one that `Future.result` has handed to the test."""
    frames = traceback.extract_tb(error.__traceback__)
    was_seen = any(frame.name == "result" and "concurrent/futures" in frame.filename for frame in frames)
    return not was_seen and any(Path(frame.filename).is_relative_to(tests) for frame in frames)


def _failing_on_false(test: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(test)
    def checked(*arguments: object, **keywords: object) -> object:
        result: Any = test(*arguments, **keywords)
        is_array = str(getattr(result, "dtype", "")).endswith("bool")  # of numpy or torch
        if result is False or (is_array and not result.all()):
            outcomes.fail("The test returned False, which pytest takes for a pass\nFix: write `assert` for `return`")
        return result

    return checked
