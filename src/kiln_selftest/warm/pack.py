"""Warms the image that it runs in, and packs the layer that kiln then adds to it. Starts as root."""

import io
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kiln_selftest import manifest, parent_watchdog, payload
from kiln_selftest.warm import caches, command

_EPOCH = 946_684_800  # as in kiln's other layers


def main(arguments: list[str]) -> int:
    destination, uid, gid = arguments
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parent_watchdog.start()
    table = manifest.load(None).warm or {}
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    had_bytecode = set(_bytecode())
    if table["command"]:
        fault = command.run(table["command"], env, table["timeout"], sys.stderr.buffer, threading.Event())
    else:
        fault = _serve(env, int(uid), int(gid))
    if fault:
        print(fault, file=sys.stderr)
        return 1
    with tarfile.open(destination, "w") as layer:
        _add_caches(layer, Path(env["KILN_WARM"]))
        for path in sorted(set(_bytecode()) - had_bytecode):
            _add(layer, path, path.read_bytes(), mode=path.stat().st_mode & 0o666)  # no more open than its source
    return 0


def _serve(env: dict[str, str], uid: int, gid: int) -> str | None:
    """Run the serve tier, which has its own limits, as the image's user. Returns what went wrong."""
    for path in Path("/tmp").iterdir():  # it starts empty wherever the server is deployed
        (shutil.rmtree if path.is_dir() and not path.is_symlink() else os.unlink)(path)
    groups = None  # the container's, which open the card
    if uid:
        _let_write_bytecode(uid)
        account = next((each for each in pwd.getpwall() if each.pw_uid == uid), None)
        if env.get("HOME") == pwd.getpwuid(0).pw_dir:  # the engine's choice, and not the image's
            env = env | {"HOME": account.pw_dir if account else "/"}
        if account and (own := set(os.getgrouplist(account.pw_name, gid)) - {gid}):
            groups = [*own, *os.getgroups()]
    words = [sys.executable, str(payload.PACKAGE / "__main__.py"), "--tier=serve", "--json"]
    done = subprocess.run(
        words, env=env, user=uid, group=gid, extra_groups=groups, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    try:
        checks = json.loads(done.stdout[done.stdout.rfind(b"\n{") + 1 :])["checks"]  # start-up hooks may print too
    except (ValueError, KeyError):
        return f"the serve tier ended with status {done.returncode}, and gave no report"
    # With a card that torch cannot use, nothing fails, and nothing is compiled either.
    unstarted = [each for each in checks if (each["id"], each["outcome"]) == ("serve.start", "not-run")]
    faults = [each for each in checks if each["outcome"] == "failed"] or unstarted
    return "\n".join(f"{each['id']}: {each['detail']}" for each in faults) or None


def _let_write_bytecode(uid: int) -> None:
    """Python writes it beside each module. Only the files are packed, so the folders' new owner reaches no image."""
    for folder, files in _folders():
        if any(name.endswith(".py") for name in files):
            with suppress(OSError):  # a mount may be read-only
                (cache := Path(folder, "__pycache__")).mkdir(exist_ok=True)
                os.chown(cache, uid, -1)


def _add_caches(layer: tarfile.TarFile, kept: Path) -> None:
    for variable, cache in caches.present(os.environ).items():
        # Its graphs are then written for this CPU's vectors, too.
        cpu = caches.this_cpu() if cache.has_cpu_kernels else None
        _add(layer, kept / f"{variable}.json", replace(cache, cpu=cpu).record())
        for name, path in zip(cache.files, cache.paths, strict=True):
            # ninja and clang take a file with another time for a changed one.
            _add(layer, kept / variable / name, path.read_bytes(), time=int(path.stat().st_mtime))


def _add(layer: tarfile.TarFile, path: Path, data: bytes, *, mode: int = 0o644, time: int = _EPOCH) -> None:
    member = tarfile.TarInfo(str(path.relative_to("/")))
    member.size, member.mode, member.mtime = len(data), mode, time
    layer.addfile(member, io.BytesIO(data))


def _bytecode() -> Iterator[Path]:
    """Less pytest's rewritten tests."""
    for folder, files in _folders():
        if folder.endswith("/__pycache__"):
            yield from (Path(folder, name) for name in files if name.endswith(".pyc") and "-pytest-" not in name)


def _folders() -> Iterator[tuple[str, list[str]]]:
    """Those of the image itself, each with its files."""
    for folder, subfolders, files in os.walk("/"):
        if folder.count("/") == 1:  # deeper mounts hold a driver's files, and no Python
            paths = {name: os.path.join(folder, name) for name in subfolders}
            subfolders[:] = [name for name, path in paths.items() if path != "/tmp" and not os.path.ismount(path)]
        yield folder, files
