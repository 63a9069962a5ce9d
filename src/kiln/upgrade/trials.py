"""Building a mix and testing it, for each entry of the lock that this host can test."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from kiln.audit import gate
from kiln.build import warming
from kiln.build.image import LocalBuilder, gather
from kiln.engine.base import Image
from kiln.engine.session import Session
from kiln.formats.lockfile import Target
from kiln.formats.reports import WHOLE_RUN, Report
from kiln.host import probe
from kiln.inputs import kinds
from kiln.lock import chip_marks
from kiln.selftest import runner
from kiln.stack import rules
from kiln.stack.model import Stack
from kiln.stack.schema import CHECK_PREFIXES
from kiln.upgrade.mixes import Entry, Mixes
from kiln.upgrade.repeats import Repeats
from kiln.upgrade.search import Failures, Mix
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Refused


class Trials:
    def __init__(self, mixes: Mixes, options: runner.Options) -> None:
        self.tried: set[Mix] = set()
        self.repeats = Repeats()
        self.verdicts: dict[Entry, str] = {}  # of each one's latest whole self-test
        self._mixes, self._options = mixes, options
        self._testable = [mixes.entries[0], *filter(_can_be_tested, mixes.entries[1:])]

    def test(self, mix: Mix, checks: Collection[str] | None) -> Failures:
        self.tried.add(mix)
        scope = "the whole self-test" if checks is None else ", ".join(checks)
        progress.say(f"trial {len(self.tried)}: {len(mix)} of {len(self._mixes.moves)} upgrades, with {scope}")
        for entry, target in zip(self._mixes.entries, self._mixes.targets(mix) or (), strict=True):
            if entry in self._testable and (failures := self._of_entry(entry, target, checks)):
                progress.say(f"trial {len(self.tried)} fails {', '.join(failures)}")
                where = f"on {entry}: " * (len(self._testable) > 1)
                return {check: where + detail for check, detail in failures.items()}
        return {}

    def _of_entry(self, entry: Entry, target: Target, checks: Collection[str] | None) -> Failures:
        try:
            image = self._image(entry.stack, target, entry.session)
        except Refused as error:
            return _errors(error.findings)
        return self.repeats.steady(partial(self._run, entry, image), checks)

    def _image(self, stack: Stack, target: Target, session: Session) -> Image:
        rules.require_valid(stack, target.versions)
        chip_marks.require_own_chip(stack, target, session.site)
        kinds.fetch_all(stack, target, session)
        engine, builder = session.engine(), LocalBuilder()
        image = builder.build(gather(stack, target, engine, builder, use_cache=True), engine, use_cache=True)
        return warming.warmed(stack, image, engine, self._options, use_cache=True) if stack.service.warm else image

    def _run(self, entry: Entry, image: Image, checks: Collection[str] | None) -> Failures:
        engine, options = entry.session.engine(), replace(self._options, reuse=False)
        if checks is None or not self.repeats.can_narrow or WHOLE_RUN in checks:
            report = runner.run(engine, image, options)
            self.verdicts[entry] = report.verdict
            return _failures(report)
        # Any other id is an advisory's, or that of a build that failed.
        own = [check for check in checks if check.startswith(CHECK_PREFIXES)]
        audit = gate.run(engine, image) if len(own) < len(checks) else None
        failures = {name: text for name, text in _failures(audit).items() if name in checks} if audit else {}
        if not own:
            return failures
        keyword = " or ".join(re.split(r"[^\w:+.\[\]/-]", check)[0] for check in own)  # as far as -k can spell it
        try:
            report = runner.run(engine, image, replace(options, extras=runner.Extras([f"-k={keyword}"])))
        except BadInput as error:
            if error.rule != "selftest.usage":
                raise
            return failures  # this mix has no such check
        return failures | _failures(report)


def _can_be_tested(entry: Entry) -> bool:
    host = probe.of_engine(entry.session.engine())
    if entry.old.os is None or entry.old.platform != host.platform:
        return False
    hardware = host.hardware(entry.stack.vendor.name)
    return hardware is None or hardware.chip == entry.stack.chip or bool(hardware.cards and entry.old.chip is None)


def _failures(report: Report) -> dict[str, str]:
    return _errors(report.findings) if report.verdict == "failed" else {}


def _errors(findings: list[Finding]) -> dict[str, str]:
    return {each.rule: each.message for each in findings if each.severity == "error" and each.rule != gate.CHECK}
