"""kiln clean"""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext

from kiln.cli.result import Result, table
from kiln.engine.connect import connect, would_install
from kiln.maintenance import clean
from kiln.site.config import Site
from kiln.util import home
from kiln.util.files import human_size


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would be freed, and free nothing")
    parser.add_argument("--store", action="store_true", help="also free the downloads that no tagged image needs")


def run(args: Namespace) -> Result:
    site = Site.load()
    with (
        home.mutex("home", waiting_for="running builds to finish"),
        nullcontext() if would_install(site) else connect(site) as engine,
    ):
        garbage = clean.find(engine)
        every = clean.sizes(garbage.paths | garbage.stored)
        kept = {} if args.store else {kind: size for kind, size in every.items() if kind in garbage.stored}
        garbage.paths |= garbage.stored if args.store else {}
        freed = clean.sizes(garbage.paths)
        if not args.dry_run:
            clean.remove(garbage, engine)
    total = sum(freed.values())
    lines = [
        f"{'would free' if args.dry_run else 'freed'} {len(garbage.images)} images, "
        f"{len(garbage.containers)} containers and {human_size(total)} of files under {home.root()}",
        _listing(freed),
        "kept these downloads, which no tagged image needs and `--store` frees too:" if kept else "",
        _listing(kept),
    ]
    fields = {"images": garbage.images, "containers": garbage.containers, "bytes": total, "dry_run": args.dry_run}
    return Result(fields | {"freed": freed, "kept": kept}, "\n".join(filter(None, lines)))


def _listing(sizes: dict[str, int]) -> str:
    return table([("", kind, human_size(size)) for kind, size in sizes.items()])
