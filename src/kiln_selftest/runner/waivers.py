"""What turns a failed check into a warning: the stack's waivers, and the faults of an adopted base."""

import difflib
from collections import defaultdict
from dataclasses import dataclass, field, replace

from kiln_selftest import explain
from kiln_selftest.manifest import Manifest, read_json
from kiln_selftest.outcomes import list_faults
from kiln_selftest.report import Check

# What the stack itself promises. It is no excuse that the base broke the promise first.
_NEVER_INHERITED = {"image.pins", "image.lock", "image.environment", "host.import", "device.import"}
# What excuses a binary in the files excuses it when it is imported.
_ALSO_WAIVED_BY = {"host.libraries": ("image.libraries", "image.symbols")}


@dataclass(frozen=True)
class Waivers:
    reasons: dict[str, str]  # by check id
    base_faults: frozenset[str] = frozenset()
    shipped: frozenset[str] = frozenset()  # keys that come with the vendor's stack
    _used: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, manifest: Manifest) -> "Waivers":
        baseline = manifest.beside("baseline.json") if manifest.adopt else None
        checks = read_json(baseline)["checks"] if baseline else []
        faults = (fault for check in checks for key in ("faults", "tolerated") for fault in check.get(key, []))
        return cls(manifest.waive, frozenset(faults), frozenset(manifest.shipped_waivers))

    def apply(self, check: Check) -> Check:
        if check.outcome == "failed":
            check = self._set_apart(check)
        if check.outcome != "failed":
            return check
        if reason := self._first_reason(check.id, check.family, *check.waive_as, *_ALSO_WAIVED_BY.get(check.id, ())):
            return replace(check, outcome="warned", detail=f"Waived: {reason}\n{check.detail}")
        if near := self._near_miss(check):
            return replace(check, detail=f"{check.detail}\nThe stack waives `{near}`, which is not this check's id.")
        return check

    def _first_reason(self, *keys: str) -> str | None:
        self._used.update(keys)
        return next(filter(None, map(self.reasons.get, keys)), None)

    def needless(self, checks: list[Check]) -> Check | None:
        """After a whole run. A waiver that outlives its fault would hide the next one."""
        by_family = defaultdict(list)
        for check in checks:
            by_family[check.family].append(check)

        def is_needless(key: str) -> bool:
            family = by_family[key.partition("[")[0]]
            meant = [check for check in family if key in (check.id, *check.waive_as)] or family
            return bool(meant) and all(check.outcome in ("passed", "warned") for check in meant)

        keys = [key for key in self.reasons if key not in {*self._used, *self.shipped} and is_needless(key)]
        fix = "remove from [waive] each that no other host, vendor or chip needs"
        faults = [f"`{key}` is waived, and nothing that it covers failed" for key in keys]
        return Check("image.waivers", "warned", list_faults(faults, fix), fix=fix) if keys else None

    def _near_miss(self, check: Check) -> str | None:
        """A waiver that looks like a misspelling of this check's name. Other parameters are taken as meant."""
        others = {family: name for name in self.reasons if (family := name.partition("[")[0]) != check.family}
        close = difflib.get_close_matches(check.family, others, n=1, cutoff=0.88)
        return others[close[0]] if close else None

    def _set_apart(self, check: Check) -> Check:
        """List waived faults under their reason. The check still fails if any other is left."""
        by_reason = defaultdict(list)
        for fault in check.faults:
            by_reason[self._reason_for(check, fault)].append(fault)
        left = by_reason.pop(None, [])
        if not by_reason:
            return check
        waived = "\n".join(f"{reason}\n{list_faults(faults)}" for reason, faults in by_reason.items())
        if left:
            libraries = [name for name in check.missing_libraries if any(name in fault for fault in left)]
            return replace(check, detail=f"{list_faults(left, check.fix)}\n{waived}", missing_libraries=libraries)
        return replace(check, outcome="warned", detail=waived)

    def _reason_for(self, check: Check, fault: str) -> str | None:
        if fault in self.base_faults and check.family not in _NEVER_INHERITED:
            return "Already in the untouched base image:"
        for package in check.faults[fault]:
            ids = (check.id, *_ALSO_WAIVED_BY.get(check.id, ()))
            if reason := self._first_reason(*(f"{check_id}[{package}]" for check_id in ids)):
                return f"Waived for {package}: {reason}"
        return None

    def explain_how(self, checks: list[Check]) -> list[Check]:
        """Add the lines that would waive each failure. Checks with one cause get the same lines, to be shown once."""
        failed = [check for check in checks if check.outcome == "failed"]
        keys: dict[str, list[str]] = defaultdict(list)
        for check in failed:
            owners = (names[0] for fault, names in check.faults.items() if names and not self._reason_for(check, fault))
            keys[explain.cause_in(check.detail)] += check.waive_as[:1] or [f"{check.id}[{name}]" for name in owners]

        def explained(check: Check) -> Check:
            wanted = dict.fromkeys(keys[explain.cause_in(check.detail)])
            if check.outcome != "failed" or "host.import[torch]" in wanted:  # nothing is left of an image without it
                return check
            lines = [f'To waive it, add under [waive]: "{key}" = "your reason"' for key in wanted]
            return replace(check, detail="\n".join([check.detail, *lines]))

        return list(map(explained, checks))
