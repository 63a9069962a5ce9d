"""As many threads as the container's CPU limit can keep busy. Runs at start-up, so it imports only os."""

import os

from kiln_compat._activation import NotApplicable, Patch

# torch, MKL and OpenBLAS all fall back on it, and their own variables and calls outrank it.
_THREADS = "OMP_NUM_THREADS"
_OUR_VALUE = "KILN_COMPAT_THREADS"  # by which a child process tells ours from the user's


def cpu_limit(root: str = "") -> float | None:
    """In cores: the lowest of this process's cgroup and those above it, in either version of cgroups."""
    limits = []
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # An engine may mount the container's cgroup at the top, where the path's folders then do not exist.
        names = ["cpu" if controllers else "", *filter(None, path.split("/"))]
        for depth in range(len(names), 0, -1):
            folder = os.path.join(f"{root}/sys/fs/cgroup", *names[:depth])
            words = " ".join(_read(os.path.join(folder, file)) for file in files).split()
            if len(words) == 2 and words[0].isdigit():  # "max" and -1 are no limit
                limits.append(int(words[0]) / int(words[1]))
    return min(limits, default=None)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _follow_limit() -> str:
    if os.environ.get(_THREADS) not in (None, "", os.environ.get(_OUR_VALUE)):
        raise NotApplicable(f"{_THREADS} is set")
    limit = cpu_limit()
    threads = -int(-limit // 1) if limit else 0
    if not 0 < threads < len(os.sched_getaffinity(0)):
        raise NotApplicable("no CPU limit is below the number of cores")
    # For native libraries, and not in os.environ: torchrun, vLLM and setdefault() would take it for the user's choice.
    for name in (_THREADS, _OUR_VALUE):
        os.environ.pop(name, None)
        os.putenv(name, str(threads))
    return f"OpenMP's threads are limited to {threads}, for a CPU limit of {limit:g}"


PATCH = Patch("cpu_limit", _follow_limit, after=())
