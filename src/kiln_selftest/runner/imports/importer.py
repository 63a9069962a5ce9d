"""A new interpreter's program: it runs statements until one fails, and says which libraries each one looked for.

It is passed as text, and needs the standard library only, so that nothing of the self-test can help an import.
"""

import _imp
import ctypes.util
import faulthandler
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

loads: dict[str, str] = {}  # each binary that was asked for, with the loader's error if there was one
not_found: list[str] = []  # by ctypes.util.find_library


def watch_loads(load: Callable[..., Any]) -> Callable[..., Any]:
    def watched(what: Any, *arguments: Any) -> Any:
        path = str(getattr(what, "origin", what))
        try:
            loaded = load(what, *arguments)
        except Exception as error:
            loads[path] = str(error) or type(error).__name__
            raise
        loads[path] = ""
        return loaded

    return watched


def find_library(name: str, search: Callable[[str], "str | None"] = ctypes.util.find_library) -> "str | None":
    if (found := search(name)) is None:
        not_found.append(name)
    return found


def execute(statement: str) -> None:
    """An extension such as flash_attn_2_cuda finds torch's libraries only once torch has loaded them."""
    try:
        exec(statement, {"__name__": "__main__"})
    except (ImportError, OSError) as error:
        wants_torch = str(error).startswith(("libc10", "libtorch")) and "cannot open shared object" in str(error)
        if not wants_torch or "torch" in sys.modules:
            raise
    else:
        return
    exec(f"import torch; {statement}", {"__name__": "__main__"})


def require_content(name: str) -> None:
    """Any folder on sys.path imports, the working folder's too."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or has_code(spec):
        return
    folders = list(spec.submodule_search_locations or [])
    hidden = None if "." in name else installed_spec(name)
    if hidden and has_code(hidden):
        found = spec.origin or folders[0]
        raise ImportError(f"{name} imports empty from {found}, which hides the installed {hidden.origin}")
    files = (file for folder in folders for _, _, names in os.walk(folder) for file in names)
    if spec.origin is None and folders and not any(file.endswith((".py", ".pyc", ".so")) for file in files):
        raise ImportError(f"{name} imports empty: it is only the folder {folders[0]}, which holds no module")


def has_code(spec: ModuleSpec) -> bool:
    return spec.origin is not None and not (os.path.isfile(spec.origin) and os.path.getsize(spec.origin) == 0)


def installed_spec(name: str) -> "ModuleSpec | None":
    """What the import would find from another working folder. An editable package's finder comes last."""
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != os.getcwd()]
    finders: list[Any] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    specs = (finder.find_spec(name, elsewhere if finder is PathFinder else None) for finder in finders)
    return next((spec for spec in specs if spec and spec.origin), None)


def describe(error: BaseException, explain_file: str) -> dict[str, object]:
    sys.path[:] = filter(None, sys.path)  # the working folder may hide a module that is needed here
    import runpy

    explain = runpy.run_path(explain_file)
    chain = explain["chain_of"](error)
    return {
        "detail": explain["exception"](error),
        "said": "\n".join(f"{type(each).__name__}: {each}" for each in chain),
        "missing_module": next((each.name for each in chain if isinstance(each, ModuleNotFoundError)), None),
        "exits": isinstance(error, SystemExit),
        "not_found": not_found,
    }


def main(steps: list[list[str]], explain_file: str) -> None:
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)
        for module, statement in steps:
            loads.clear()
            not_found.clear()
            failure = None
            try:
                execute(statement)
                require_content(module)
            except BaseException as error:
                failure = describe(error, explain_file)
            print("\n" + json.dumps({"event": "step", "loads": loads, "failure": failure}), file=channel, flush=True)
            if failure:
                os._exit(1)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1)
    _imp.create_dynamic = watch_loads(_imp.create_dynamic)
    ctypes._dlopen = watch_loads(ctypes._dlopen)  # type: ignore[attr-defined]
    ctypes.util.find_library = find_library
    main(*json.loads(sys.argv.pop()))
