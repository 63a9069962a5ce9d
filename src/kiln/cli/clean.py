"""kiln clean"""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext

from kiln.cli.result import Result
from kiln.engine.connect import connect, would_install
from kiln.maintenance import clean
from kiln.site.config import Site
from kiln.util import home
from kiln.util.files import human_size


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would be freed, and free nothing")


def run(args: Namespace) -> Result:
    site = Site.load()
    with (
        home.mutex("home", waiting_for="running builds to finish"),
        nullcontext() if would_install(site) else connect(site) as engine,
    ):
        garbage = clean.find(engine)
        size = garbage.file_bytes
        if not args.dry_run:
            clean.remove(garbage, engine)
    return Result(
        {"images": garbage.images, "containers": garbage.containers, "bytes": size, "dry_run": args.dry_run},
        f"{'would free' if args.dry_run else 'freed'} {len(garbage.images)} images, "
        f"{len(garbage.containers)} containers and {human_size(size)} of files under {home.root()}",
    )
