"""The arguments that choose cards and steer the gate, shared by every verb that runs a container."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from pathlib import Path

from kiln.host import run_options
from kiln.selftest.runner import Options
from kiln.util.errors import BadInput


def add(parser: ArgumentParser) -> None:
    parser.add_argument("--retest", action="store_true", help="run the self-test even if this image has passed here")
    add_devices(parser)


def add_devices(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--devices", type=_ids, metavar="0,1", help="take these cards, as `kiln doctor` numbers them")
    choice.add_argument("--no-device", action="store_true", help="leave all cards alone")
    parser.add_argument("--require-device", action="store_true", help="fail rather than go without a card")


def add_sharing(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-e", "--env", action="append", default=[], metavar="NAME[=VALUE]", help="set a variable, or pass one on")
    add("--env-file", type=Path, action="append", default=[], metavar="FILE", help="set the variables in this file")
    add("-v", "--volume", action="append", default=[], metavar="SOURCE:TARGET[:ro]", help="mount a folder")
    add("--model", metavar="NAME-or-FOLDER", help="mount this model for the stack's server")


def add_limits(parser: _ActionsContainer) -> None:
    parser.add_argument("--cpus", type=float, metavar="CORES", help="the CPU limit; default: the stack's")
    parser.add_argument("--memory", metavar="SIZE", help="the memory limit, such as 4Gi; default: the stack's")


def variables(args: Namespace) -> dict[str, str]:
    return run_options.variables_in(args.env_file) | run_options.variables(args.env)


def options(args: Namespace) -> Options:
    if args.no_device and args.require_device:
        raise BadInput("usage", "--no-device and --require-device contradict each other", "Give one of them.")
    return Options(
        reuse=not getattr(args, "retest", True),
        use_device=not args.no_device,
        devices=args.devices,
        require_device=args.require_device,
    )


def _ids(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r" *\d+( *, *\d+)* *", text, re.ASCII):
        raise ArgumentTypeError(f"`{text}` is not a list of card numbers, such as 0,1")
    return tuple(sorted({int(word) for word in text.split(",")}))
