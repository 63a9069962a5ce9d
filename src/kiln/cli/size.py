"""kiln size"""

from argparse import ArgumentParser, Namespace

from kiln.cli import image_names
from kiln.cli.result import Result, table
from kiln.engine.session import open_session
from kiln.maintenance import size
from kiln.util.files import human_size

_SHOWN = 20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="any image, or a stack for its image")
    parser.add_argument("--all", action="store_true", help=f"list every part, and not the {_SHOWN} largest")


def run(args: Namespace) -> Result:
    with open_session() as session:
        name, engine = image_names.of(args.image, session), session.engine()
        image = engine.require_image(name)
        total, parts = size.of_layers(engine, image), size.parts(engine, image, name)
    shown = parts if args.all else parts[:_SHOWN]
    rows = [(human_size(each.bytes), each.kind, each.name, " > ".join(each.required_by)) for each in shown]
    rows.append((human_size(max(total - sum(each.bytes for each in shown), 0)), "", "all else", ""))
    text = table([("SIZE", "KIND", "NAME", "REQUIRED BY"), *rows, (human_size(total), "", "unpacked, in all", "")])
    return Result({"image": image.id, "bytes": total, "parts": [each._asdict() for each in parts]}, text)
