"""Podman's default limits can exceed this process's hard ones, and a container then cannot start."""

import os
import re
import resource
from contextlib import suppress
from pathlib import Path

_CAP_SYS_RESOURCE = 1 << 24


def highest() -> dict[str, int]:
    hard = {
        "nofile": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "nproc": resource.getrlimit(resource.RLIMIT_NPROC)[1],
    }
    # Podman 4 lowers its own limit to the number of process ids, and cannot always raise it again.
    with suppress(OSError):
        hard["nproc"] = min(hard["nproc"], int(Path("/proc/sys/kernel/pid_max").read_text()))
    return {name: value for name, value in hard.items() if value != resource.RLIM_INFINITY}


def as_arguments() -> list[str]:
    return [f"{name}={value}:{value}" for name, value in highest().items()]


def is_confined_root() -> bool:
    """Root in a CI container, say: Podman counts on raising limits there, and may not."""
    if os.geteuid() != 0:
        return False
    with suppress(OSError):
        if found := re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.M):
            return not int(found[1], 16) & _CAP_SYS_RESOURCE
    return False
