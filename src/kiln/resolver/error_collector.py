"""Going on after a fault, so that one run reports all that is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager

from kiln.util.errors import KilnError


class ErrorCollector:
    def __init__(self) -> None:
        self._errors: list[KilnError] = []

    def add(self, error: KilnError) -> None:
        self._errors.append(error)

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except KilnError as error:
            self.add(error)

    def raise_any(self) -> None:
        if self._errors:
            raise self.together()

    def together(self) -> KilnError:
        """What needs a change decides the exit status, over what may only need another try."""
        kind = type(min(self._errors, key=lambda error: error.exit_status))
        return kind.of(dict.fromkeys(finding for error in self._errors for finding in error.findings))
