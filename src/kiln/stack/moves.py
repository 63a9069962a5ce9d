"""Where a project asks for another version than the stack pins."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.stack.model import Stack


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
