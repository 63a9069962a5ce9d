"""What kiln_compat.pth costs a process that never imports torch. Exits 1 on a missed target."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_MS = 5
PROGRAM = "import site, time; start = time.perf_counter(); import kiln_compat; print(time.perf_counter() - start)"


def main() -> int:
    with tempfile.TemporaryDirectory() as bytecode:  # an image has it ready; here the first run writes it
        command = [sys.executable, "-S", "-X", f"pycache_prefix={bytecode}", "-c", PROGRAM]
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent / "src"), "PYTHONDONTWRITEBYTECODE": ""}
        times = [float(subprocess.check_output(command, env=env)) * 1e3 for _ in range(32)]
    median = statistics.median(times[1:])
    print(f"Start-up: {median:.1f} ms (under {TARGET_MS}{'' if median < TARGET_MS else ': MISSED'})")
    return int(median >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
