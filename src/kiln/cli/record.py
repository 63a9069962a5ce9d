"""kiln record"""

from argparse import ArgumentParser, Namespace
from textwrap import indent

from kiln.answers import files
from kiln.build import pipeline
from kiln.cli import build, device_options, stack_options
from kiln.cli.result import Result
from kiln.engine.session import open_session


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)
    parser.add_argument("--locked", action="store_true", help="refuse a lock that is missing or stale")
    parser.add_argument("--offline", action="store_true", help="use only the store, local folders and the engine")
    device_options.add(parser)


def run(args: Namespace) -> Result:
    options = pipeline.Options(locked=args.locked, record=True, selftest=device_options.options(args))
    with open_session(offline=args.offline) as session:
        stack = stack_options.stack(args, session)
        built = pipeline.build(stack, session, options)
        result = build.result_of(stack, built, session.engine())
    path = files.reference_path(stack)
    changes = {check.id: check.detail for check in built.recorded}
    result.fields |= {"reference": str(path) if built.tags else None, "changes": changes}
    lines = [f"{name}: {indent(detail, '  ').lstrip()}" for name, detail in changes.items()]
    result.text = "\n".join([*lines, result.text] if built.tags else [f"{path} is left as it was", result.text])
    return result
