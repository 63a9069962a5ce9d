"""Imports as a UID with no passwd entry and no home. To such a UID the image is as good as read-only."""

import contextlib
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kiln_selftest.manifest import Manifest
from kiln_selftest.runner.imports.interpreter import Failure, Interpreter, Step
from kiln_selftest.runner.supervisor import Supervisor

CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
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


@dataclass(frozen=True)
class Trial:
    uid: int
    possible: bool = True
    of_torch: Failure | None = None  # to import, or to write its caches
    failures: dict[Step, Failure] = field(default_factory=dict)
    in_one_process: list[Step] = field(default_factory=list)  # the steps, if they all passed at the first try

    @property
    def has_passwd_entry(self) -> bool:
        return self.uid in _known_uids()


def run(
    steps: list[Step], manifest: Manifest, supervisor: Supervisor, env: dict[str, str], beside_server: bool
) -> Trial:
    """Only root can become another user. Anybody else tries their own UID, without its home."""
    uid = os.geteuid() or min(set(range(54321, 65534)) - _known_uids())
    if uid != os.geteuid() and not _may_become(uid):
        return Trial(uid, possible=False)
    use_caches = Step("torch", _USE_CACHES.format(triton=manifest.has_triton))
    with _leaving_no_trace(uid, env) as scratch:
        homeless = {**env, "HOME": "/", "TMPDIR": scratch}  # engines give an unknown UID that HOME
        if beside_server:  # which has made its caches already, where a new container would have none
            homeless |= {name: scratch + env[name][4:] for name in CACHES if env.get(name, "").startswith("/tmp/")}
        interpreter = Interpreter(supervisor, homeless, uid)
        if not interpreter.run([use_caches, *steps]).failure:
            return Trial(uid, in_one_process=steps)
        failures = interpreter.failures([use_caches, *steps])
    if beside_server:
        failures = {step: each for step, each in failures.items() if "Permission denied: '/tmp/" not in each.said}
    return Trial(uid, of_torch=failures.pop(use_caches, None), failures=failures)


def _known_uids() -> set[int]:
    return {entry.pw_uid for entry in pwd.getpwall()}


def _may_become(uid: int) -> bool:
    """Rootless engines may map one UID only, and capabilities may have been dropped."""
    become = f"import os; os.setgroups([]); os.setuid({uid})"
    return subprocess.run([sys.executable, "-ISc", become], capture_output=True).returncode == 0


@contextlib.contextmanager
def _leaving_no_trace(uid: int, env: dict[str, str]) -> Iterator[str]:
    """Yields a temporary folder for that UID. A cache or lock that a stranger owns would lock the real user out."""
    caches = [Path(env[name]) for name in CACHES if name in env]

    def present() -> set[Path]:
        ancestry = (path for cache in caches for path in (cache, *cache.parents) if path.exists())
        return {*ancestry, *Path("/tmp").glob("*"), *Path("/dev/shm").glob("*")}

    before = present()
    with tempfile.TemporaryDirectory(prefix="kiln-uid-", ignore_cleanup_errors=True) as scratch:
        os.chmod(scratch, 0o1777)
        try:
            yield scratch
        finally:
            for path in present() - before if uid != os.geteuid() else ():
                with contextlib.suppress(OSError):  # it went with its folder
                    if path.lstat().st_uid == uid:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
