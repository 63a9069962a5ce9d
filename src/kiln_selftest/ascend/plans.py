"""Read what bishengir-compile said. Its exit status alone tells nothing."""

import re
from dataclasses import dataclass
from typing import Literal

Fit = Literal["fits", "fallback", "error", "overflow"]
BEST_FIRST: tuple[Fit, ...] = ("fits", "fallback", "error", "overflow")

# Any buffer may be named: one kernel can overflow `ub` in one run and `cc` in the next.
_OVERFLOW = re.compile(r"error: (\w+) overflow, requires (\d+) bits while (\d+) bits available")
_GAVE_UP_BUFFERING = re.compile(r"overflow detected;.*multi-?buffer", re.IGNORECASE)
# Machine code is made by hivmc, after planning, and only CANN has it. "Cannot find hivmc" proves
# nothing, as a version probe prints it first. The 950's compiler has no probe, and no other message.
_PLANNED_BUT_NO_CODE = re.compile(r"External hivmc\S* run fails|Cannot find hivmc-a5")


@dataclass(frozen=True)
class Plan:
    fit: Fit
    text: str


def read(status: int, output: str) -> Plan:
    if status == 0 or _PLANNED_BUT_NO_CODE.search(output):
        if _GAVE_UP_BUFFERING.search(output) or _OVERFLOW.search(output):
            return Plan("fallback", "fits only after the compiler gave up multi-buffering")
        return Plan("fits", "fits")
    if overflows := _OVERFLOW.findall(output):
        buffer, needed, available = overflows[-1]  # the compiler's last try
        return Plan("overflow", f"{buffer} overflow: requires {needed} bits, {available} bits available")
    errors = [line[:300] for line in output.splitlines() if "error" in line.lower()]
    return Plan("error", "did not compile: " + ("\n".join(errors[:5]) or f"status {status}, {output[-500:]}"))
