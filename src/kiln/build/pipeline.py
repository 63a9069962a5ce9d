"""The whole way through: check, lock, build, audit, warm, self-test, tag."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from kiln.audit import gate, subjects
from kiln.build import foundation, locking, render, stages, warming
from kiln.build.plan import Plan
from kiln.engine.base import Engine, Image
from kiln.engine.session import Session
from kiln.formats.lockfile import Target
from kiln.formats.reports import Report
from kiln.release import tags
from kiln.selftest import configuration, runner
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.errors import Finding, Unavailable
from kiln.util.files import write_atomically


class Maker(Protocol):
    """Turns a locked target into an untagged image in the engine."""

    def __call__(self, stack: Stack, target: Target, engine: Engine, *, locked: bool, use_cache: bool) -> Image: ...


@dataclass(frozen=True)
class Options:
    locked: bool = False
    use_cache: bool = True
    selftest: runner.Options = field(default_factory=runner.Options)
    make: Maker | None = None  # to build somewhere other than in the engine


@dataclass(frozen=True)
class Built:
    image: Image
    report: Report
    tags: list[str]


def build(stack: Stack, session: Session, options: Options) -> Built:
    progress.say(f"stack: {stack.id} for {stack.chip} ({stack.hardware.chip_origin}) on {stack.platform}")
    configuration.secrets(stack.service.serve)  # a missing one is told before anything is built
    try:
        target = locking.ensure(stack, session, locked=options.locked)
        engine = session.engine()
        make = options.make or stages.make
        image = make(stack, target, engine, locked=options.locked, use_cache=options.use_cache)
    except Unavailable as error:
        error.findings.append(_leave_dockerfile(stack))
        raise
    arguments = subjects.arguments_of(stack, stack.id if stack.identity.shipped else str(stack.path))
    if stack.service.warm:
        gate.require_not_failed(gate.run(engine, image, arguments))  # before it takes a card
        image = warming.warmed(stack, image, engine, options.selftest, use_cache=options.use_cache)
    progress.report(*_left_untested(stack))
    with home.mutex(f"selftest-{image.id[-16:]}", waiting_for="another kiln to test the same image"):
        report = runner.run(engine, image, replace(options.selftest, stack_arguments=arguments))
    gate.require_not_failed(report)  # a new advisory takes no alias from an image that already has one
    return Built(image, report, tags.apply(engine, image, report.verdict, "build"))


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
    path = home.folder("dockerfiles") / f"{foundation.work_name(stack)}.Dockerfile"
    write_atomically(path, render.dockerfile(Plan(stack, None)).encode())
    return Finding("note", "build.dockerfile", f"the Dockerfile is at {path}")
