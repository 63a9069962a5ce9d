"""Where a project asks for another version than the stack pins, and `overrides` or its lock file lets that pass."""

import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kiln.stack.model import Stack
from kiln.util.errors import Finding


def as_suspects(stack: Stack) -> Iterator[Finding]:
    """For a failed self-test: code that was written for one torch often fails on another with no word of torch."""
    dependencies = stack.dependencies
    asked = {each.name: each for each in stack.asks_for(dependencies.requirements["user"]) if each.specifier}
    overridden = [each.name for each in stack.asks_for(dependencies.overrides) if dependencies.projects]
    for name, pin in dependencies.pins.items():
        if name in asked and not _allows_release(asked[name], pin):
            message = f"the project asks for {name}{asked[name].specifier} and got {pin}, which may be the cause"
            yield Finding("note", "stack.moved", message, way_back(stack, asked[name]))
        elif name in overridden and name not in asked:
            message = f"`overrides` gives the project {name} {pin}, whatever it asks for, which may be the cause"
            yield Finding("note", "stack.moved", message, f"To keep its own, write that as pins.{name}.")


def _allows_release(asked: Requirement, pin: str) -> bool:
    """Another build of the same release, such as +cpu for +cu126, is no move."""
    return SpecifierSet(re.sub(r"\+[\w.]+", "", str(asked.specifier))).contains(pin, prereleases=True)


def way_back(stack: Stack, asked: Requirement) -> str:
    """The line that keeps the version which the project names."""
    name, pins = canonicalize_name(asked.name), stack.dependencies.pins
    exact = [each.version for each in asked.specifier if each.operator == "==" and "*" not in each.version]
    if name not in pins or not exact:
        return ""
    build = "".join(pins[name].partition("+")[1:])
    line = f'pins.{name} = "{exact[0].partition("+")[0]}{build}"'
    others = ", ".join(each for each in pins if each != name)
    return f"To keep yours, add {line}{f', and pin the {others} that goes with it' * bool(others)}."
