"""Drivers' versions, which follow no standard: 580.82.07, 26.0.RC1 and 3.3.5-server."""

import re


def numbers(version: str | None) -> list[int]:
    """The leading ones."""
    leading = re.match(r"\d+(\.\d+)*", version or "")
    return [int(number) for number in leading[0].split(".")] if leading else []


def is_older(version: str | None, other: str | None) -> bool:
    """False if either cannot be read."""
    ours = numbers(version)
    return ours < numbers(other)[: len(ours)]
