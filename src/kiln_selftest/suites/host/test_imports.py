"""Each check here starts an interpreter of its own, as a server would."""

import contextlib
import os
import pwd
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from kiln_selftest import new_process
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import Declared, note, skip

_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_USE_CACHES = """
import os, tempfile
import torch
from torch._inductor.codecache import cache_dir
folders = [cache_dir()]
if {triton}:
    import triton
    folders.append(os.environ.get("TRITON_CACHE_DIR") or os.path.expanduser("~/.triton/cache"))
for folder in folders:
    os.makedirs(folder, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
assert torch.ones(3).sum().item() == 3
"""
_BACKEND_IS_REGISTERED = """
from triton.backends import backends
assert {backend!r} in backends, f"Triton has the backends {{sorted(backends)}}, and not {backend}"
"""


def _modules(manifest: Manifest) -> list[str]:
    wanted = ["torch", *filter(None, [manifest.plugin]), *manifest.if_present(manifest.imports)]
    return [name for name in dict.fromkeys(wanted) if name not in manifest.device_imports]


@pytest.mark.for_each("module", _modules)
def test_import(module: str) -> None:
    new_process.run(f"import {module}")


def test_triton_backend(manifest: Manifest) -> None:
    if not manifest.has_triton:
        skip("the stack has no Triton")
    new_process.run(_BACKEND_IS_REGISTERED.format(backend=manifest.triton_backend))


def test_arbitrary_uid(manifest: Manifest, image_env: dict[str, str]) -> None:
    """A UID with no passwd entry and no home can import torch, and write to the image's own caches."""
    env = {**image_env, "HOME": "/"}  # what engines give an unknown UID
    if "LD_LIBRARY_PATH" in os.environ:
        env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]  # with the driver stubs
    code = _USE_CACHES.format(triton=manifest.has_triton)
    taken = {entry.pw_uid for entry in pwd.getpwall()}
    uid = os.geteuid() or next(uid for uid in range(54321, 65534) if uid not in taken)
    identity = {} if os.geteuid() else {"user": uid, "group": 0, "extra_groups": []}
    if identity and not _may_become(uid):
        skip("this container may not change UID; run the self-test with --user 54321")
    try:
        with _leaving_no_trace([env[name] for name in _CACHES if name in env]):
            new_process.run(code, env=env, cwd="/", **identity)
    except Declared as failure:
        advice = f"to run as UID {uid}, point {' and '.join(_CACHES)} under /tmp, and set USER, as ENV or with -e"
        raise Declared("warned" if manifest.foreign else "failed", f"{failure.detail}\nFix: {advice}") from failure
    if uid in taken:
        skip(f"only UID {uid} could be tried, and it has a passwd entry; run the self-test as root")
    note(f"UID {uid}")


def _may_become(uid: int) -> bool:
    """Rootless engines may map one UID only, and capabilities may have been dropped."""
    if (child := os.fork()) == 0:
        try:
            os.setgroups([])
            os.setuid(uid)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


@contextlib.contextmanager
def _leaving_no_trace(folders: list[str]) -> Iterator[None]:
    """A cache folder left with a stranger as its owner would lock the real user out."""
    new = [[p for p in (Path(folder), *Path(folder).parents) if not p.exists()] for folder in folders]
    try:
        yield
    finally:
        for created in filter(None, new):
            shutil.rmtree(created[-1], ignore_errors=True)
