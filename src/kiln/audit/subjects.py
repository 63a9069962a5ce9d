"""What can be audited: an image in the engine, or a stack's lock."""

from dataclasses import dataclass, field

from kiln.audit import filesystem, inventory
from kiln.audit.inventory import Inventory
from kiln.audit.remedies import Origin
from kiln.engine.base import Engine, Image
from kiln.host import image_needs
from kiln.inputs import kinds
from kiln.lock import location
from kiln.stack.audit import Policy
from kiln.stack.model import Stack
from kiln.util import platforms
from kiln.util.errors import BadInput


@dataclass(frozen=True)
class Subject:
    name: str
    inventory: Inventory
    origin: Origin | None = None  # None for an image that kiln did not build
    policy: Policy = field(default_factory=Policy)


def of_image(engine: Engine, image: Image, name: str, stack: tuple[str, ...] = ("STACK",)) -> Subject:
    """Its files say what it holds, since a base or a step may add to what was locked."""
    manifest = image_needs.manifest_of(engine, image)
    if manifest is None:
        return Subject(name, filesystem.inventory_of(engine, image, None))
    target = manifest.lock
    policy = manifest.stack.audit
    return Subject(name, filesystem.inventory_of(engine, image, target), Origin(target, stack), policy)


def of_stack(stack: Stack, spec: str) -> Subject:
    target, words = location.locked_target(stack), arguments_of(stack, spec)
    if target is None or kinds.changes(stack, target):
        rule, state = ("lock.stale", "no longer matches it") if target else ("lock.missing", "is missing")
        raise BadInput(rule, f"the lock of {stack.id} for {stack.platform} {state}", "Run `kiln lock` first.")
    return Subject(spec, inventory.of_lock(target), Origin(target, words), stack.checks.audit)


def arguments_of(stack: Stack, spec: str) -> tuple[str, ...]:
    """Those that lead `kiln lock` to the same target."""
    options = {
        "--vendor": location.vendor_key(stack),
        "--chip": location.chip_key(stack),
        "--platform": stack.platform.name if stack.platform != platforms.native() else None,
    }
    return spec, *(word for flag, value in options.items() if value for word in (flag, value))
