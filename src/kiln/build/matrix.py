"""Every stack on every chip that it is made for."""

from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln.stack.model import Stack
from kiln.util.errors import BadInput
from kiln.util.platforms import Platform


def stacks(spec: str | None, chip: str | None, platform: Platform, vendor: str | None = None) -> list[Stack]:
    """All shipped stacks, or a vendor's, or the one named; on all of their chips, or the one named."""
    word = (spec or vendor or "").strip().lower().rstrip("/")
    shipped = [name for name in vendors.all_stacks() if word in ("", name.partition("/")[0])]
    found = []
    for name in shipped or [spec or ""]:
        first = load(name, on_vendor=vendor, platform=platform)
        if platform.name in first.hardware.platforms:
            chips = (each for each in first.hardware.chips if _is_called(first, each, chip))
            found += [load(name, on_vendor=vendor, chip=each, platform=platform) for each in chips]
    if not found:
        wanted = f"{platform} with the chip `{chip}`" if chip else str(platform)
        raise BadInput("stack.unknown", f"none of those stacks is for {wanted}", "`kiln list` shows them.")
    return found


def _is_called(stack: Stack, chip: str, word: str | None) -> bool:
    return word is None or word.strip().lower() in (chip, *stack.vendor.chips[chip].aliases)
