"""kiln save"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kiln.bundle.save import save
from kiln.cli import image_names
from kiln.cli.result import Result, table
from kiln.engine.session import open_session
from kiln.util.files import human_size


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGE", nargs="+", help="images that have passed their self-test")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help="the bundle to write")
    parser.add_argument("--inputs", action="store_true", help="add base, OS stage, wheels and kiln, to rebuild from")


def run(args: Namespace) -> Result:
    path: Path = args.output
    with open_session() as session:
        names = [image_names.of(name, session) for name in args.images]
        saved = save(session.engine(), names, path, with_inputs=args.inputs)
    size = path.stat().st_size
    rows = [("bundle", f"{path} ({human_size(size)})"), ("sha256", saved.sha256), ("images", "  ".join(saved.images))]
    fields = {"bundle": str(path), "bytes": size, "sha256": saved.sha256, "images": saved.images, "inputs": args.inputs}
    return Result(fields, table(rows))
