"""kiln push"""

from argparse import ArgumentParser, Namespace

from kiln.cli import image_names, registry_options
from kiln.cli.result import Result
from kiln.engine.session import open_session
from kiln.release import resolve
from kiln.release.push import publish


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="an image in the engine that has passed its self-test")
    registry_options.add(parser)
    parser.add_argument(
        "--compression",
        choices=("gzip", "zstd"),
        default="gzip",
        help="of the layers; zstd pulls faster, and nodes need Docker 23, containerd 1.5 or Podman",
    )


def run(args: Namespace) -> Result:
    with open_session() as session:
        if args.registry or resolve.kind_of(args.image) == "tag":
            resolve.prefix(session.site, args.registry)  # a mistake here needs no engine to be told
        name = image_names.of(args.image, session)
        release = publish(session.engine(), name, args.registry, with_zstd=args.compression == "zstd")
        return registry_options.result(release)
