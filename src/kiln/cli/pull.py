"""kiln pull"""

from argparse import ArgumentParser, Namespace

from kiln.cli import registry_options, stack_options
from kiln.cli.result import Result, table
from kiln.engine.session import Session, open_session
from kiln.release import pull, resolve


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "stack", metavar="STACK", nargs="?", help=f"{stack_options.STACK_HELP}; or an image's name with its tag"
    )
    parser.add_argument("--vendor", help="for a stack file: as for `kiln build`")
    parser.add_argument("--chip", help="default: this host's, else the stack's")
    parser.add_argument("--platform", help="linux/amd64 or linux/arm64; default: this host's")
    parser.add_argument("--candidate", action="store_true", help="where nothing verified fits, take a candidate")
    registry_options.add(parser)


def run(args: Namespace) -> Result:
    with open_session() as session:
        choice = _choose(session, args)
        image, names = pull.take(session.engine(), choice)
    signed = bool(session.site.settings.verify_key)
    fields = {
        "image": image.id,
        "source": choice.image.reference,
        "digest": choice.image.manifest.digest,
        "signature_checked": signed,
        "tags": names,
        "verdict": choice.report.verdict,
        "report": choice.report.document,
    }
    rows = [
        ("verdict", choice.report.summary),
        ("source", choice.image.reference),
        ("signed", "by this site's key" if signed else "not checked: the site names no verify_key"),
        ("tags", "  ".join(names)),
        ("run it", f"kiln run {names[-1]} -- kiln-selftest"),
    ]
    return Result(fields, table(rows), choice.findings)


def _choose(session: Session, args: Namespace) -> pull.RemoteImage:
    asked = pull.PullFilter(args.chip, stack_options.platform(args), args.candidate, args.vendor)
    if resolve.kind_of(args.stack or "") in ("tag", "remote"):
        repository, version = resolve.in_registry(args.stack, session.site, args.registry)
        return pull.by_reference(session.engine(), repository.mirror(), version, asked)
    if not (args.stack or "").endswith(".toml"):  # a file may name its own repository
        resolve.prefix(session.site, args.registry)  # a mistake here needs no engine to be told
    return pull.by_stack(session.engine(), args.registry, args.stack, asked)
