"""The CPU time of locking 300 real requirements on the site's index. Exits 1 on a missed target."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from kiln.formats import lockfile

COUNT, TARGET_SECONDS = 300, 10
# Between them, these bring more than enough.
ROOTS = ["jupyter", "mlflow", "gradio", "datasets", "transformers", "librosa", "langchain", "boto3", "celery", "sphinx"]
ROOTS += ["django", "scrapy", "dask[complete]", "spacy", "streamlit"]


def cpu_seconds_to_lock(stack: Path, requirements: list[str]) -> float:
    """Of kiln and all that it starts, with no earlier lock to keep."""
    stack.write_text(f'extends = "cpu"\nrequirements = {requirements}')
    stack.with_suffix(".lock").unlink(missing_ok=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"KILN_BASE": "bootstrap"}  # which needs no engine
    subprocess.run([sys.executable, "-m", "kiln.cli", "lock", stack], env=environment, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="kiln-bench-") as folder:
        stack = Path(folder, "many.toml")
        cpu_seconds_to_lock(stack, ROOTS)  # stores what a lock reads
        (target,) = lockfile.read(stack.with_suffix(".lock")).targets
        frozen = [f"{each.name}=={each.version}" for each in target.packages if each.layer == "user"][:COUNT]
        if len(frozen) < COUNT:
            sys.exit(f"The roots bring only {len(frozen)} packages.")
        median = statistics.median(cpu_seconds_to_lock(stack, frozen) for _ in range(3))
    missed = median >= TARGET_SECONDS
    print(f"Locking {COUNT} requirements: {median:.1f} s of CPU (under {TARGET_SECONDS}{': MISSED' * missed})")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
