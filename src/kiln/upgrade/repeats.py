"""Running failed checks again on the same image, so that a flaky one convicts nothing."""

from collections.abc import Callable, Collection

from kiln.upgrade.search import Failures
from kiln.util.errors import Refused

_REPEATS = 2


class Repeats:
    def __init__(self) -> None:
        self.flaky: set[str] = set()
        self.can_narrow = True  # until some check fails only among the others

    def steady(self, run: Callable[[Collection[str] | None], Failures], checks: Collection[str] | None) -> Failures:
        """The failures that come each time. With no `checks`, an empty result means that a whole self-test passed."""
        failed, is_whole = run(checks), checks is None
        can_be_brief = is_whole and self.can_narrow and self._trusted(failed)
        if can_be_brief and all(run(failed).keys() >= failed.keys() for _ in range(_REPEATS)):
            return self._trusted(failed)
        for _ in range(_REPEATS):
            if failed:
                earlier, failed = failed, run(checks)
                self.flaky |= earlier.keys() ^ failed.keys()
        if is_whole and failed:
            if not self._trusted(failed):
                message = f"the self-test has not passed, because these checks are flaky: {', '.join(failed)}"
                raise Refused("upgrade.flaky", message, "Fix or waive them. The lock is as it was.")
            self.can_narrow = False
        return self._trusted(failed)

    def _trusted(self, failed: Failures) -> Failures:
        return {check: detail for check, detail in failed.items() if check not in self.flaky}
