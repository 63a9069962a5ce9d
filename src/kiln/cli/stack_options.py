"""The arguments that name a stack, shared by every verb that takes one."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from kiln.build import matrix
from kiln.engine.session import Session
from kiln.host import chip
from kiln.lock import location
from kiln.stack import vendor
from kiln.stack.load import load
from kiln.stack.model import Stack
from kiln.util import platforms, resources
from kiln.util.errors import BadInput
from kiln.util.platforms import Platform

STACK_HELP = "a vendor, vendor/name, or the path of a stack file"
VENDOR_HELP = "build on this vendor's stack of the same name as the one that STACK extends"


def add(parser: ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument("stack", metavar="STACK", nargs="?" if optional else None, help=STACK_HELP)
    parser.add_argument("--vendor", help=VENDOR_HELP)
    parser.add_argument("--chip", help="default: the stack file's, else this host's, else the vendor's default")
    parser.add_argument("--platform", help="linux/amd64 or linux/arm64; default: this host's")


def stack(args: Namespace, session: Session | None = None) -> Stack:
    """With a session, the chip is that of the engine's machine, which may be another."""
    host_chip = partial(chip.of_engine_host, session) if session else chip.of_host
    return load(args.stack, on_vendor=args.vendor, chip=args.chip, platform=platform(args), host_chip=host_chip)


def add_in_checkout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--in-checkout", action="store_true", help="write a shipped stack's lock into its vendor's folder"
    )


def shipped_lock(args: Namespace, stack: Stack) -> Path | None:
    if args.in_checkout and stack.path.is_relative_to(resources.IMAGES) and not resources.IS_CHECKOUT:
        raise BadInput("usage", "this kiln is installed, not run from a checkout", "Leave out --in-checkout.")
    return location.beside(stack.path) if args.in_checkout and vendor.owner_of(stack.path) else None


def stacks(args: Namespace, session: Session) -> list[Stack]:
    """For a verb that takes --all."""
    if args.all:
        return matrix.stacks(args.stack, args.chip, platform(args) or platforms.native(), args.vendor)
    if not args.stack:
        raise BadInput("usage", "name a STACK, or give --all", "`kiln list` shows the stacks.")
    return [stack(args, session)]


def platform(args: Namespace) -> Platform | None:
    return platforms.parse(args.platform) if args.platform else None
