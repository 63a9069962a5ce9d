"""--upgrade-package: saying what moved, or why nothing did."""

from collections.abc import Collection

from kiln.formats.lockfile import Target
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Refused, did_you_mean


def report(stack: Stack, names: Collection[str], previous: Target | None, target: Target) -> None:
    """Raises, before the lock is written, if a name is not one that can move."""
    before, after = _versions(previous) if previous else {}, _versions(target)
    for name in names:
        if name in stack.pins or name in target.base.installed:
            fix = "Adopt a newer image." if stack.settings.adopt else f"Change [pins] {name}, or extend a newer stack."
            raise Refused(
                "lock.pinned", f"{name} is fixed at {target.versions.get(name)}, and no upgrade moves it", fix
            )
        if name not in after:
            raise BadInput("usage", f"the lock has no package {name}", did_you_mean(name, after) or "Check the name.")
        if before.get(name) == after[name]:
            progress.report(Finding("note", "lock.newest", f"{name} stays at {after[name]}: nothing newer fits"))
    for name in sorted(after) if names else ():
        if before.get(name) != after[name]:
            progress.say(f"{name}: {before.get(name, 'absent')} -> {after[name]}")


def _versions(target: Target) -> dict[str, str]:
    packages = (*target.tools, *target.python, *target.packages)
    versions = {model.name: str(model) for model in target.models} | {each.name: each.release for each in packages}
    for each in target.source_inputs:  # they move with their source
        versions[each.layer.removeprefix("source-")] += f" with {each.name} at {(each.commit or each.sha256)[:12]}"
    return versions
