"""kiln list"""

from argparse import ArgumentParser, Namespace

from kiln.cli.result import Result, table
from kiln.stack import vendor
from kiln.stack.load import load

_LEGEND = """hardware:  built, and the self-test passed on the device itself
built:     built and self-tested from the real packages, but not run on the device
rehearsed: its template was built on a stand-in for the vendor's base; never run on the device
untested:  checked and rendered only"""


def configure(parser: ArgumentParser) -> None:
    pass


def run(args: Namespace) -> Result:
    stacks = [load(name) for name in vendor.all_stacks()]
    listed = [
        {
            "id": stack.id,
            "default": stack.path.stem == stack.vendor.default_stack,
            "aliases": [f"{stack.vendor.name}/{alias}" for alias in stack.vendor.aliases_of(stack.path.stem)],
            "description": stack.identity.description,
            "tested": stack.identity.tested,
            "chips": stack.hardware.chips,
            "platforms": stack.hardware.platforms,
            "sdk": stack.base.sdk,
            "python": stack.base.python,
            "pins": stack.dependencies.pins,
        }
        for stack in stacks
    ]
    rows = [
        (
            stack.id + "".join(f" ({alias})" for alias in stack.vendor.aliases_of(stack.path.stem)),
            stack.identity.tested,
            ",".join(stack.hardware.chips),
            ", ".join(map(" ".join, stack.dependencies.pins.items())),
        )
        for stack in stacks
    ]
    return Result({"stacks": listed}, f"{table([('STACK', 'TESTED', 'CHIPS', 'PINS'), *rows])}\n\n{_LEGEND}")
