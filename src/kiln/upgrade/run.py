"""From a lock to the newest one that passes. It is written once, at the end."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kiln.answers import files as answers
from kiln.audit import inventory, policy
from kiln.audit.remedies import Origin
from kiln.audit.subjects import Subject
from kiln.audit.vulnerabilities import Vulnerability
from kiln.engine.session import Session
from kiln.formats import lockfile
from kiln.formats.lockfile import Lock, Target
from kiln.inputs import kinds
from kiln.lock import location, siblings
from kiln.lock.update import LockOptions, update, writing
from kiln.lock.upgrades import releases
from kiln.selftest import configuration, runner
from kiln.stack.model import Stack
from kiln.upgrade import outcome, search
from kiln.upgrade.cooldown import Cooldown
from kiln.upgrade.mixes import Entry, Mixes
from kiln.upgrade.outcome import Outcome
from kiln.upgrade.search import Hold, Mix
from kiln.upgrade.trials import Trials
from kiln.util import progress
from kiln.util.errors import Finding, Refused


@dataclass(frozen=True)
class Options:
    cooldown: int
    selftest: runner.Options
    shipped_as: Path | None = None  # as for `kiln lock`


def upgrade(stack: Stack, session: Session, options: Options) -> Outcome:
    configuration.secrets(stack.service.serve)  # a missing one is told before anything is built
    has_answers = _has_answers(stack)
    old = update(stack, session, LockOptions(locked=True))
    lock = lockfile.read(location.current_path(stack.path))
    audit = _audit(stack, old, session)
    cooldown = Cooldown(options.cooldown, audit.counted if audit else [])
    entries = [Entry(stack, old, session, cooldown)]
    for other in (each for each in lock.targets if each.key != old.key and not stack.identity.shipped):
        entries.append(Entry(_stack_of(stack, other, session), other, session, cooldown))

    mixes = Mixes(entries, audit.upgrades if audit else [], move_models=has_answers)
    trials = Trials(mixes, options.selftest)
    mix, holds = _search(mixes, trials)
    targets = mixes.targets(mix) or []
    path = _write(stack, lock, targets, options.shipped_as) if mix else None

    after = _audit(stack, targets[0], session)
    moved = outcome.changes(mixes.before, releases(targets[0]))
    return Outcome(
        lock=str(path or options.shipped_as or location.current_path(stack.path)),
        moved=moved,
        held=outcome.held(holds, mixes.before, mixes.after),
        trials=len(trials.tried),
        waiting={name: young[0] for name, young in sorted(cooldown.waiting.items())},
        undated=sorted(cooldown.undated & {each.name for each in moved}),
        flaky=sorted(trials.repeats.flaky),
        verdicts={str(entry): trials.verdicts.get(entry) for entry in entries},
        closed=_closed(audit, after) if audit and after and audit.dates else None,
    )


def _search(mixes: Mixes, trials: Trials) -> tuple[Mix, list[Hold]]:
    oracle = search.Oracle(mixes.needs, lambda mix: mixes.targets(mix) is not None, trials.test)
    while True:
        try:
            mix, holds = search.largest_passing(mixes.moves, oracle)
        except search.OldLockFails as error:
            findings = [Finding("error", check, detail) for check, detail in error.failures.items()]
            message, fix = "the current lock fails too, so no upgrade can be tested", "Fix what `kiln build` shows."
            refusal = Refused.of([Finding("error", "upgrade.baseline", message, fix), *findings])
            refusal.fields = {"trials": len(trials.tried)}
            raise refusal from error
        # A check may have shown itself flaky only after it had convicted something.
        if not any(hold.failures and hold.failures.keys() <= trials.repeats.flaky for hold in holds):
            return mix, holds


def _stack_of(stack: Stack, target: Target, session: Session) -> Stack:
    other = siblings.stack_of(stack, target)
    if changes := kinds.changes(other, target, session.site):
        flags = {"--vendor": target.vendor, "--chip": target.chip, "--platform": target.platform}
        words = " ".join(f"{flag} {value}" for flag, value in flags.items() if value)
        message = f"the lock's entry for {words} no longer matches the stack: {', '.join(changes)} changed"
        raise Refused("lock.stale", message, f"All entries move together. Run `kiln lock {stack.path} {words}`.")
    return other


def _has_answers(stack: Stack) -> bool:
    if stack.checks.answers and not answers.check(stack):
        message = f"{stack.path} has [answers], and no reference to judge an upgrade by"
        raise Refused("answers.unrecorded", message, "Run `kiln record` first.")
    return stack.checks.answers is not None


def _write(stack: Stack, lock: Lock, targets: list[Target], shipped_as: Path | None) -> Path:
    path = shipped_as or location.writable_path(stack.path)
    with writing(path):
        if lockfile.read(location.current_path(stack.path)) != lock:
            raise Refused(
                "upgrade.conflict", f"{path} was changed during the upgrade, so kiln left it alone", "Run it again."
            )
        lock = lockfile.read(path) if shipped_as else lock
        for target in targets:
            lock = lock.with_target(replace(target, os=None) if shipped_as else target)
        lockfile.write(path, lock)
    progress.say(f"wrote {path}")
    return path


def _audit(stack: Stack, target: Target, session: Session) -> policy.Audit | None:
    if session.site.settings.advisories is None:
        return None
    return policy.apply(stack.checks.audit, Subject(stack.id, inventory.of_lock(target), Origin(target)), session.site)


def _closed(before: policy.Audit, after: policy.Audit) -> list[Vulnerability]:
    left = {(each.package, each.id) for each, _ in after.found}
    return [each for each, _ in reversed(before.found) if (each.package, each.id) not in left]
