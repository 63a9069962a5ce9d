"""kiln lock"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from kiln.build import locking
from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.engine.session import open_session
from kiln.lock import freshness
from kiln.util import resources
from kiln.util.errors import BadInput


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--upgrade", action="store_true", help="take the newest versions and base digest")
    mode.add_argument("--locked", action="store_true", help="write nothing; fail if the lock is missing or stale")
    parser.add_argument("--offline", action="store_true", help="use only the store and local folders")
    parser.add_argument("--in-checkout", action="store_true", help="write a shipped stack's lock into the checkout")


def run(args: Namespace) -> Result:
    stack = stack_options.stack(args, ask_engine=True)
    if args.in_checkout and stack.shipped and not resources.IS_CHECKOUT:
        raise BadInput("usage", "this kiln is installed, not run from a checkout", "Leave out --in-checkout.")
    locking.checked(stack)
    path = freshness.beside(stack.path) if args.in_checkout else None
    with open_session(offline=args.offline) as session:
        target = locking.ensure(stack, session, locked=args.locked, upgrade=args.upgrade, path=path)
    path = path or freshness.current_path(stack.path)
    return Result(
        {"lock": str(path), "platform": target.platform, "packages": target.versions},
        f"{path}: {len(target.packages)} packages for {target.platform}",
        locking.checked(stack, target.versions),
    )
