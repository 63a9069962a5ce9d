"""A request that is refused before any check runs."""


class UsageError(Exception):
    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix
