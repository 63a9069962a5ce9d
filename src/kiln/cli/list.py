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
            "description": stack.description,
            "tested": stack.tested,
            "chips": stack.chips,
            "platforms": stack.platforms,
            "sdk": stack.settings.sdk,
            "python": stack.python,
            "pins": stack.pins,
        }
        for stack in stacks
    ]
    rows = [
        (stack.id, stack.tested, ",".join(stack.chips), ", ".join(map(" ".join, stack.pins.items())))
        for stack in stacks
    ]
    return Result({"stacks": listed}, f"{table([('STACK', 'TESTED', 'CHIPS', 'PINS'), *rows])}\n\n{_LEGEND}")
