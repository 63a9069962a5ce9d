"""The checks of what a healthy card may lack: when an error is a clean refusal, and when a lack is a failure."""

import os
import re
from dataclasses import replace

from kiln_selftest import payload
from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check

IDS = frozenset((payload.PACKAGE / "capabilities.txt").read_text().split())  # kiln reads this list too
_OF_THE_REPLACED = "KILN_SELFTEST_HAD"  # set by kiln: what the verified image that this one would replace had
_FAULT = re.compile(
    r"illegal|misaligned|assert|launch fail|core (error|exception)|time ?out|timed out|out of memory|\bECC\b", re.I
)


def is_refusal(check_id: str, error: BaseException, manifest: Manifest) -> bool:
    """Vendors word these as they like. So it is a plain error that names no fault, after which the card still works.

    torch has subclasses for a compiler's failure, a lack of memory and a device's own errors.
    """
    is_plain = type(error) in (RuntimeError, NotImplementedError) and not _FAULT.search(str(error))
    return check_id in IDS and is_plain and _still_computes(manifest.device)


def _still_computes(device: str) -> bool:
    try:
        import torch

        return bool((torch.ones(8, device=device) * 2).sum().item() == 16)
    except Exception:
        return False


def judge(check: Check, manifest: Manifest) -> Check:
    if check.id in IDS and check.outcome == "passed":
        return replace(check, capability="present")
    if check.capability != "missing":
        return check
    declared = manifest.capabilities.get(check.id, manifest.capabilities.get(check.family))
    if declared is False:
        return replace(check, capability="accepted")
    if declared or manifest.plugin is None:  # torch's own devices have them all
        reason = "the stack expects this capability"
    elif check.id in os.environ.get(_OF_THE_REPLACED, "").split():
        reason = "the verified image that this one would replace has this capability"
    else:
        return check
    fix = f'{reason}. To do without it, add under [selftest.capabilities]: "{check.id}" = false'
    return replace(check, outcome="failed", detail=f"{check.detail}\nFix: {fix}")
