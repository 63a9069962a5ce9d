"""kiln lock"""

from argparse import ArgumentParser, Namespace

from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.engine.session import open_session
from kiln.formats import lockfile
from kiln.lock import location, siblings
from kiln.lock.update import LockOptions, update


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--upgrade", action="store_true", help="take the newest versions and base digest")
    mode.add_argument(
        "-P",
        "--upgrade-package",
        action="append",
        default=[],
        metavar="NAME",
        help="move a wheel, deb or model, and only what must follow; may be repeated",
    )
    mode.add_argument("--locked", action="store_true", help="write nothing; fail if the lock is missing or stale")
    parser.add_argument("--no-debs", action="store_true", help="leave the debs to a build; this may need no engine")
    parser.add_argument("--offline", action="store_true", help="use only the store and local folders")
    stack_options.add_in_checkout(parser)


def run(args: Namespace) -> Result:
    with open_session(offline=args.offline) as session:
        stack = stack_options.stack(args, session)
        path = stack_options.shipped_lock(args, stack)
        # A shipped lock has no debs. To write one they are needed only to build its sources on.
        asked = stack.dependencies.parsed
        is_bare = (path and not (asked.direct_urls or asked.from_source)) or (args.locked and stack.identity.shipped)
        options = LockOptions(args.locked, args.upgrade, args.upgrade_package, not (args.no_debs or is_bare), path)
        target = update(stack, session, options)
    path = path or location.current_path(stack.path)
    debs = {name: deb.version for name, deb in target.os.installed.items()} if target.os else None
    differences = list(siblings.differences(stack, lockfile.read(path), target))
    lines = [f"{path}: {len(target.packages)} packages{f' and {len(debs)} debs' if debs else ''} for {target.platform}"]
    for each in differences:
        reason = each.reason or f"nothing known requires that; try `kiln lock -P {each.name}`"
        lines.append(f"  {each.name} is {each.version} here, and {each.other_version} on {each.other}: {reason}")
    fields = {"lock": str(path), "platform": target.platform, "packages": target.versions, "debs": debs}
    return Result(fields | {"differences": [each._asdict() for each in differences]}, "\n".join(lines))
