"""kiln promote"""

from argparse import ArgumentParser, Namespace

import msgspec

from kiln.cli import device_options, registry_options, stack_options
from kiln.cli.result import Result, table
from kiln.engine.base import Image
from kiln.engine.session import Session, open_session
from kiln.release import aliases, promote, tags
from kiln.release.published import Published


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a candidate; or an earlier immutable tag, to roll back to")
    parser.add_argument("--history", action="store_true", help="move nothing; list where its alias has been")
    parser.add_argument("--platform", help="which of an alias's images; default: this host's")
    registry_options.add(parser)
    device_options.add(parser)


def run(args: Namespace) -> Result:
    request = promote.Request(args.image, args.registry, stack_options.platform(args))
    with open_session() as session:
        image = promote.locate(session, request)
        if args.history:
            return _history(session, image, "candidate" if args.image.endswith("-candidate") else "verified")
        if isinstance(image, Published):
            return registry_options.result(promote.in_registry(session, image, device_options.options(args)))
        report, names = promote.in_engine(session.engine(), image, device_options.options(args))
    fields = {"image": report.image, "tags": names, "verdict": report.verdict, "report": report.document}
    return Result(fields, table([("verdict", report.summary), ("tags", "  ".join(names))]))


def _history(session: Session, image: Published | Image, verdict: str) -> Result:
    if isinstance(image, Published):
        alias = image.repository.reference(image.names.alias(verdict))
        moves = aliases.history(image.repository, image.names.alias(verdict), image.platform)
    else:
        names = image.names
        alias = f"{names.repository}:{names.alias(verdict)}"
        moves = tags.history(session.engine(), alias)
    rows = [(move.time, move.action, move.tag, move.digest) for move in reversed(moves)]
    text = table([("TIME", "BY", "TAG", "DIGEST"), *rows]) if rows else "kiln has never moved it"
    fields = {"alias": alias, "platform": image.platform.name, "history": msgspec.to_builtins(moves[::-1])}
    return Result(fields, f"{alias} on {image.platform}, newest first\n{text}")
