"""The arguments that name a stack, shared by every verb that takes one."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from kiln.host import chip
from kiln.stack.load import load
from kiln.stack.schema import Stack
from kiln.util import platforms

STACK_HELP = "a vendor, vendor/name, or the path of a stack file"


def add(parser: ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument("stack", metavar="STACK", nargs="?" if optional else None, help=STACK_HELP)
    parser.add_argument("--chip", help="default: the stack file's, else this host's, else the vendor's default")
    parser.add_argument("--platform", help="linux/amd64 or linux/arm64; default: this host's")


def stack(args: Namespace, *, ask_engine: bool = False) -> Stack:
    """Without `ask_engine` the chip is this machine's, even where DOCKER_HOST names another."""
    platform = platforms.parse(args.platform) if args.platform else None
    return load(
        args.stack, chip=args.chip, platform=platform, host_chip=chip.of_engine_host if ask_engine else chip.of_host
    )
