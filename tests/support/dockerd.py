"""A private Docker daemon for the tests: the host's dockerd, else Debian's, unpacked under .cache."""

import fcntl
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import docker

from support.runner import CACHE

_PACKAGES = ("docker.io", "containerd", "runc", "tini", "libdevmapper1.02.1", "libseccomp2")
_LAYERS = ("*/data/overlay2/*", "*/podman/storage/overlay/*")


def unpacked(*packages):
    """A folder that holds these Debian packages' files. Nothing is installed on the host."""
    root = CACHE / f"debian-{packages[0]}"
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / "debian.mutex", "w") as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        if not root.exists():
            work = CACHE / "apt"
            shutil.rmtree(work, ignore_errors=True)
            (work / "lists/partial").mkdir(parents=True)
            apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
            subprocess.run([*apt, "update"], capture_output=True, check=False)  # a third party's source may fail
            subprocess.run([*apt, "download", *packages], cwd=work, capture_output=True, check=True)
            for deb in work.glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", deb, work / "root"], check=True)
            (work / "root").rename(root)
            shutil.rmtree(work)
    return root


def _environment():
    if shutil.which("dockerd"):
        return dict(os.environ)
    root = unpacked(*_PACKAGES)
    folders = [root / "usr/sbin", root / "usr/bin", os.environ["PATH"]]
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    return {**os.environ, "PATH": ":".join(map(str, folders)), "LD_LIBRARY_PATH": ":".join(map(str, libraries))}


def possible():
    return os.geteuid() == 0 and bool(shutil.which("dockerd") or shutil.which("apt-get"))


def _answers(address):
    with suppress(docker.errors.DockerException):
        return docker.APIClient(address, version="auto", timeout=5).ping()
    return False


def start(folder, inside=()):
    """The address of the daemon that lives in `folder`, started if it is not running. Keep the path short.

    `inside` is a command that runs the daemon.
    """
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    address = f"unix://{folder}/docker.sock"
    with open(folder / "mutex", "w") as mutex, open(folder / "log", "a") as log:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        if _answers(address):
            return address
        (folder / "daemon.json").write_text("{}")
        command = [
            *("dockerd", f"--host={address}", f"--config-file={folder}/daemon.json", f"--pidfile={folder}/pid"),
            *(
                f"--data-root={folder}/data",
                f"--exec-root={folder}/exec",
                f"--containerd-namespace=kiln-{folder.parent.name.encode().hex()[-16:]}",  # it allows few characters
            ),
            *("--iptables=false", "--ip-forward=false", "--bridge=none"),
        ]
        daemon = subprocess.Popen(
            [*inside, *command], env=_environment(), stdout=log, stderr=log, start_new_session=True
        )
        while not _answers(address):
            if daemon.poll() is not None:
                raise RuntimeError(f"dockerd did not start:\n{(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.2)
    return address


def stop(folder):
    pid_file = Path(folder, "pid")
    if pid_file.exists():
        with suppress(ProcessLookupError):
            os.kill(int(pid_file.read_text()), signal.SIGTERM)
            deadline = time.monotonic() + 60
            while pid_file.exists() and time.monotonic() < deadline:
                time.sleep(0.2)


def remove_tree(folder):
    """Delete a folder in which engines have run, and the mounts that a killed one left there."""
    mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
    for mount in sorted((each for each in mounts if each.startswith(f"{folder}/")), reverse=True):
        subprocess.run(["umount", "--lazy", mount], check=False)
    # Layers hold very many files, and one thread would spend its time waiting for the disk.
    layers = [layer for pattern in _LAYERS for layer in Path(folder).glob(pattern) if not layer.is_symlink()]
    with ThreadPoolExecutor(8) as pool:
        pool.map(partial(shutil.rmtree, ignore_errors=True), layers)
    shutil.rmtree(folder, ignore_errors=True)
