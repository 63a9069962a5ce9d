"""The whole way through: check, lock, fetch, build, audit, warm, self-test, tag."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from kiln.answers import recording
from kiln.audit import gate, subjects
from kiln.build import checkout, own_files, warming
from kiln.build.image import BuildInputs, ImageBuilder, LocalBuilder, gather
from kiln.build.plan import plan
from kiln.dockerfile import context
from kiln.engine.base import Image
from kiln.engine.session import Session
from kiln.formats.reports import Check, Report
from kiln.inputs import kinds
from kiln.lock.update import LockOptions, update
from kiln.release import tags
from kiln.selftest import configuration, runner
from kiln.stack import moves
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.errors import Finding, Unavailable
from kiln.util.files import write_atomically


@dataclass(frozen=True)
class Options:
    locked: bool = False
    use_cache: bool = True
    record: bool = False  # replace the reference of [answers]
    labels: Mapping[str, str] = field(default_factory=dict)  # beside the stack's, and in no layer
    selftest: runner.Options = field(default_factory=runner.Options)
    builder: ImageBuilder = field(default_factory=LocalBuilder)


@dataclass(frozen=True)
class Built:
    image: Image
    report: Report
    tags: list[str]
    recorded: list[Check] = field(default_factory=list)  # how each answer changed, if they were recorded


def build(stack: Stack, session: Session, options: Options) -> Built:
    progress.say(f"stack: {stack.id} for {stack.chip} ({stack.hardware.chip_origin}) on {stack.platform}")
    configuration.secrets(stack.service.serve)  # refuses a missing one before anything is built
    to_record = recording.if_due(stack, asked=options.record, locked=options.locked)
    own_files.of(to_record or stack)  # likewise a file that cannot be taken
    source = checkout.of(stack)  # before the build writes a lock, and before anybody edits on
    options = replace(options, selftest=replace(options.selftest, source=source))
    if to_record is None:
        return _tagged(*_tested(stack, session, options), session)

    # The reference goes into the image. So one image gives the answers, and a second, which has them, is tested.
    first = untested_image(to_record, session, options)
    recorded = recording.record(stack, session.engine(), first, options.selftest)
    if not recorded.reference:
        return Built(first, recorded.report, [])
    image, report = _tested(recording.carrying(stack, recorded.reference), session, replace(options, use_cache=True))
    if report.verdict != "failed":
        recorded.approve(stack)
    return replace(_tagged(image, report, session), recorded=recorded.changes)


def untested_image(stack: Stack, session: Session, options: Options) -> Image:
    try:
        return options.builder.build(prepare(stack, session, options), session.engine(), use_cache=options.use_cache)
    except Unavailable as error:
        error.findings.append(_leave_dockerfile(stack))
        raise


def prepare(stack: Stack, session: Session, options: Options) -> BuildInputs:
    """Check, lock and fetch: every step before the image's own build."""
    target = update(stack, session, LockOptions(options.locked))
    engine = session.engine()  # before gigabytes are fetched for an engine that is not there
    kinds.fetch_all(stack, target, session)
    return gather(stack, target, engine, options.builder, use_cache=options.use_cache, labels=options.labels)


def _tested(stack: Stack, session: Session, options: Options) -> tuple[Image, Report]:
    image, engine = untested_image(stack, session, options), session.engine()
    arguments = subjects.arguments_of(stack, stack.id if stack.identity.shipped else str(stack.path))
    if stack.service.warm:
        # The self-test starts with the audit. Here that is done early too, before warming takes a card.
        gate.require_not_failed(gate.run(engine, image, arguments))
        image = warming.warmed(stack, image, engine, options.selftest, use_cache=options.use_cache)
    progress.report(*_left_untested(stack))
    with home.mutex(f"selftest-{image.id[-16:]}", waiting_for="another kiln to test the same image"):
        report = runner.run(engine, image, replace(options.selftest, stack_arguments=arguments))
    if report.verdict == "failed":
        progress.report(*moves.as_suspects(stack))
    gate.require_not_failed(report)  # a new advisory takes no alias from an image that already has one
    return image, report


def _tagged(image: Image, report: Report, session: Session) -> Built:
    return Built(image, report, tags.apply(session.engine(), image, report.verdict, "build"))


def _left_untested(stack: Stack) -> Iterator[Finding]:
    if (serve := stack.service.serve) and serve.command and not serve.default:
        fix = "Set default = true in [serve], or run `kiln test IMAGE --tier serve --model MODEL`."
        yield Finding(
            "note", "serve.not-started", "the server in [serve] is not started, so the tag says nothing of it", fix
        )
    for number, step in enumerate(stack.service.steps, 1):
        if step.network:
            yield Finding("note", "step.unlocked", f"step {number} has the network, so what it fetches is unlocked")


def _leave_dockerfile(stack: Stack) -> Finding:
    """Somebody who cannot build here can still read what would have been built."""
    path = home.folder("dockerfiles") / f"{context.name_of(stack)}.Dockerfile"
    write_atomically(path, plan(stack, None).dockerfile().encode())
    return Finding("note", "build.dockerfile", f"the Dockerfile is at {path}")
