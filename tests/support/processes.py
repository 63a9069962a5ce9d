"""Whether a process is left."""

from pathlib import Path


def is_running(pid):
    """One that has ended counts as gone, though it stays listed until it is reaped."""
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False
