"""An all-reduce between processes. Run as a script, this file is one of them."""

import importlib
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

_PATIENCE = 120  # seconds


def run_ranks(ranks: int, device: str, plugin: str | None, backend: str, folder: Path) -> list[str]:
    """What went wrong, rank by rank. Ranks meet through a file, so no port has to be free."""
    logs = [folder / f"rank-{rank}.log" for rank in range(ranks)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            arguments = [str(rank), str(ranks), device, plugin or "torch", backend, str(folder / "meeting")]
            with log.open("w") as output:
                command = [sys.executable, "-c", _RUN_SCRIPT, __file__, *arguments]
                processes.append(subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT))
        deadline = time.monotonic() + _PATIENCE
        while True:
            statuses = [process.poll() for process in processes]
            if any(statuses) or None not in statuses:  # the others would only wait for one that has failed
                return [_last_words(rank, status, logs[rank]) for rank, status in enumerate(statuses) if status]
            if time.monotonic() > deadline:
                return [f"rank {rank} hung" for rank, status in enumerate(statuses) if status is None]
            time.sleep(0.1)
    finally:
        for process in processes:
            process.kill()
            process.wait()


# Not `python FILE`, which would put this folder ahead of the standard library.
_RUN_SCRIPT = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"


def _last_words(rank: int, status: int, log: Path) -> str:
    return f"rank {rank} exited with {status}: {log.read_text(errors='replace').strip()[-1000:]}"


def _be_rank(rank: int, ranks: int, device: str, plugin: str, backend: str, meeting: str) -> None:
    import torch
    from torch import distributed

    importlib.import_module(plugin)
    getattr(torch, device).set_device(rank)
    distributed.init_process_group(
        backend, f"file://{meeting}", timedelta(seconds=_PATIENCE), world_size=ranks, rank=rank
    )
    for size in (3, 2**22):  # libraries choose their algorithm by size
        pattern = (torch.arange(size) % 251).float()
        total = (pattern * (rank + 1)).to(device)
        distributed.all_reduce(total)
        if not torch.equal(total.cpu(), pattern * sum(range(1, ranks + 1))):
            sys.exit(f"the sum of {size} numbers over {ranks} ranks is wrong")
    distributed.destroy_process_group()


if __name__ == "__main__":
    _be_rank(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
