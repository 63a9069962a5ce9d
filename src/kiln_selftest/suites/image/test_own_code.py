"""The stack's own code, read and not run."""

from kiln_selftest.inspection import late_needs
from kiln_selftest.inspection.own_code import OwnCode
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import Declared, note, skip

_MOST_SHOWN = 10


def test_own_code(manifest: Manifest) -> None:
    """It only warns, since no request may ever reach that line."""
    code = OwnCode(manifest)
    if not code.in_use:
        skip("the image's command names no file of the stack's own")
    if unmet := late_needs.unmet(code):
        lines = [f"{place} {need.what}\nFix: {need.fix}" for need, place in unmet.items()]
        more = [f"and {len(lines) - _MOST_SHOWN} more"] * (len(lines) > _MOST_SHOWN)
        fix = "; ".join(dict.fromkeys(need.fix for need in unmet))
        raise Declared("warned", "\n".join([*lines[:_MOST_SHOWN], *more]), fix=fix)
    note(f"files read: {len(code.in_use)}")
