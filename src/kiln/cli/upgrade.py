"""kiln upgrade"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from kiln.cli import device_options, stack_options
from kiln.cli.result import Result, table
from kiln.engine.session import open_session
from kiln.upgrade import outcome
from kiln.upgrade.run import Options, upgrade
from kiln.util.errors import BadInput, Finding, KilnError
from kiln.util.files import require_writable, write_atomically

_MOST_DAYS = 36_500


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)
    add = parser.add_argument
    add("--cooldown", type=int, default=7, metavar="DAYS", help="take no younger release, but for a security fix (7)")
    add("--summary", type=Path, metavar="FILE", help="write Markdown for a pull request there")
    stack_options.add_in_checkout(parser)
    device_options.add_devices(parser)


def run(args: Namespace) -> Result:
    if not 0 <= args.cooldown <= _MOST_DAYS:
        raise BadInput("usage", f"--cooldown takes 0 to {_MOST_DAYS} days", "Give 0 for no cooldown.")
    if args.summary:
        require_writable(args.summary, "--summary")
    try:
        with open_session() as session:
            stack = stack_options.stack(args, session)
            options = Options(args.cooldown, device_options.options(args), stack_options.shipped_lock(args, stack))
            done = upgrade(stack, session, options)
    except KilnError as error:
        error.fields = {"moved": [], "held": [], "trials": 0} | error.fields
        raise
    if args.summary:
        write_atomically(args.summary, outcome.markdown(done).encode())
    rows = [
        *(("moved", each.name, f"{each.old or 'absent'} -> {each.new or 'absent'}") for each in done.moved),
        *(("held", each.name, f"at {each.old}: {each.new} {each.reason}") for each in done.held),
        *(("closed", each.package, f"{each.id}, {each.severity}") for each in done.closed or ()),
    ]
    findings = [
        Finding("warning" if rule == "upgrade.flaky" else "note", rule, text) for rule, text in outcome.remarks(done)
    ]
    return Result(msgspec.to_builtins(done), f"{table(rows)}\n{outcome.headline(done)}".strip(), findings)
