"""kiln test"""

import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import get_args

import msgspec

from kiln.cli import device_options, image_names
from kiln.cli.result import Result, table
from kiln.engine.base import Engine, Image
from kiln.engine.session import open_session
from kiln.formats.lockfile import MODELS
from kiln.formats.reports import Report
from kiln.host import image_needs, launch, models, probe, run_options, service_runtime
from kiln.selftest import junit, matrix, runner
from kiln.stack.service import Offer
from kiln.util import progress
from kiln.util.errors import BadInput, KilnError
from kiln.util.files import MIB, read_text

_EVAL_FOLDER = "/opt/kiln-eval"


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", metavar="IMAGE", nargs="+", help="or stacks; with several, the result is a matrix")
    add("--tier", action="append", default=[], choices=(*runner.STANDARD_TIERS, "serve"), help="may be repeated")
    add("-k", dest="keyword", metavar="EXPR", help="run only matching checks, as in: -k 'matmul or pins'")
    add("--junit", type=Path, metavar="FILE", help="also write the result as JUnit XML")
    add("--overlay", action="store_true", help="test with this kiln's kiln_compat laid over the image")
    add("--python", metavar="PATH", help="the Python of a foreign image; default: the one that has torch")
    add("--fragile", action="store_true", help="also run the canaries that may fault the card")
    device_options.add_devices(parser)
    device_options.add_sharing(parser)
    add = parser.add_argument_group("the serve tier; a command after `--` replaces the stack's server").add_argument
    add("--offers", action="append", default=[], choices=get_args(Offer), help="default: told from the model's files")
    add("--eval", type=Path, metavar="FILE", help="score the model on these questions, in GSM8K's JSON lines")
    add("--shots", type=int, metavar="N", help="how many of the first questions are worked examples (5)")
    add("--questions", type=int, metavar="N", help="score at most so many")
    add("--min-accuracy", type=float, metavar="SHARE", help="fail below this, from 0 to 1")


def run(args: Namespace) -> Result:
    options = replace(device_options.options(args), tiers=args.tier, refuse_misfit=True)
    _check_usage(args)
    extras = _extras(args)
    with junit.written_to(args.junit) as by_image, open_session() as session:
        engine = session.engine()
        names = [image_names.of(name, session) for name in args.images]
        images = {name: engine.require_image(name) for name in names}
        if "serve" in args.tier:
            for name, image in images.items():
                _require_servable(args, engine, image, name)
        options = replace(options, extras=_with_mounts(extras, args, engine))
        if len(args.images) > 1:
            return _matrix(engine, images, options, by_image)
        by_image[names[0]] = runner.run(engine, images[names[0]], options, names[0])
        return _single(by_image[names[0]])


def _require_servable(args: Namespace, engine: Engine, image: Image, name: str) -> None:
    if not args.model and not image_needs.is_server(image):
        message = "the serve tier needs a model, unless the image starts a server of its own"
        raise BadInput("usage", message, "Add --model with a hub's name or a folder.")
    if args.model and not args.command and (server := service_runtime.of(engine, image, name).server).command:
        launch.require_model_blank(server, name)


def _check_usage(args: Namespace) -> None:
    """Refuse now what would otherwise spoil the end of a long run."""
    serving = "serve" in args.tier
    if not serving and (args.model or args.eval or args.offers or args.command):
        message = "--model, --eval, --offers and a command after `--` belong to the serve tier"
        raise BadInput("usage", message, "Add --tier serve.")
    if not args.eval and (args.shots, args.questions, args.min_accuracy) != (None, None, None):
        raise BadInput("usage", "--shots, --questions and --min-accuracy belong to --eval", "Add --eval FILE.")
    if args.require_device and args.tier and not {"device", "serve"} & set(args.tier):
        raise BadInput("usage", "--require-device needs the device tier", "Add --tier device.")


def _extras(args: Namespace) -> runner.Extras:
    questions = f"{_EVAL_FOLDER}/{args.eval.name}" if args.eval else None
    valued = {
        "-k": args.keyword or None,
        "--server": shlex.join(args.command) or None,
        "--eval": questions,
        "--shots": args.shots,
        "--questions": args.questions,
        "--min-accuracy": args.min_accuracy,
    }
    arguments = [f"{flag}={value}" for flag, value in valued.items() if value is not None]
    arguments += [f"--offers={kind}" for kind in args.offers] + ["--fragile"] * args.fragile
    files = {questions: read_text(args.eval, 64 * MIB).encode()} if questions else {}
    return runner.Extras(
        arguments, device_options.variables(args), files=files, overlay=args.overlay, python=args.python
    )


def _with_mounts(extras: runner.Extras, args: Namespace, engine: Engine) -> runner.Extras:
    remote = probe.of_engine(engine).is_remote
    binds = [run_options.volume(entry, remote=remote) for entry in args.volume]
    if not args.model:
        return replace(extras, binds=binds)
    model = models.mount(args.model, remote=remote)
    return replace(extras, model=model.name, binds=binds + model.binds, workdir=MODELS)


def _single(report: Report) -> Result:
    score = report.check("serve.eval")
    text = f"eval: {score.detail}\n{report.summary}" if score else report.summary
    return Result(report.document, text, report.findings, int(report.verdict == "failed"))


def _matrix(engine: Engine, images: dict[str, Image], options: runner.Options, by_image: dict[str, Report]) -> Result:
    """An image that cannot be tested gets its row too, and does not stop the others."""
    findings, statuses = [], []
    for name, image in images.items():
        progress.say(f"image: {name}")
        try:
            by_image[name] = runner.run(engine, image, options, name)
            one = _single(by_image[name])
        except KilnError as error:
            by_image[name] = Report.of_failure(f"not tested: {error}")
            one = Result(findings=error.findings, status=error.exit_status)
        findings += [msgspec.structs.replace(each, message=f"{name}: {each.message}") for each in one.findings]
        statuses.append(one.status)
    rows = [matrix.Row.of(name, report) for name, report in by_image.items()]
    text = table([matrix.HEADINGS, *(row.cells() for row in rows)])
    status = min(filter(None, statuses), default=0)
    documents = {name: report.document for name, report in by_image.items()}
    return Result({"matrix": rows, "reports": documents}, text, findings, status)
