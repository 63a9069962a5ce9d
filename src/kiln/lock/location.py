"""Where a stack's lock is kept, and which of its entries is the stack's."""

from pathlib import Path

from kiln.formats import lockfile
from kiln.formats.lockfile import Lock, Target
from kiln.stack import vendor as vendors
from kiln.stack.model import Stack
from kiln.util import home
from kiln.util.files import sha256_file


def beside(stack_file: Path) -> Path:
    return stack_file.with_suffix(".lock")


def writable_path(stack_file: Path) -> Path:
    """A user's lock sits beside their stack. A vendor's folder is never written, so its locks go to KILN_HOME."""
    if vendors.owner_of(stack_file) is None:
        return beside(stack_file)
    # Named for the shipped lock it started from, so that it cannot hide a newer one.
    shipped = beside(stack_file)
    origin = sha256_file(shipped)[:8] if shipped.exists() else "local"
    return home.root() / "locks" / stack_file.parent.name / f"{stack_file.stem}.{origin}.lock"


def current_path(stack_file: Path) -> Path:
    path = writable_path(stack_file)
    return path if path.exists() else beside(stack_file)


def chip_key(stack: Stack) -> str | None:
    return stack.chip if stack.hardware.varies_by_chip else None


def vendor_key(stack: Stack) -> str | None:
    return stack.vendor.name if stack.hardware.vendor_overridden else None


def target_in(lock: Lock, stack: Stack) -> Target | None:
    return lock.target(stack.platform.name, chip_key(stack), vendor_key(stack))


def locked_target(stack: Stack) -> Target | None:
    """The stack's own lock entry, stale or not."""
    return target_in(lockfile.read(current_path(stack.path)), stack)


def inherited_target(stack: Stack) -> Target | None:
    """The nearest parent's entry. Starting from it keeps the parent's versions, and so shares its layers."""
    for parent in stack.identity.lineage:
        lock = lockfile.read(current_path(parent))
        platform, vendor = stack.platform.name, None if vendors.owner_of(parent) else vendor_key(stack)
        if found := lock.target(platform, chip_key(stack), vendor) or lock.target(platform, None, vendor):
            return found
    return None
