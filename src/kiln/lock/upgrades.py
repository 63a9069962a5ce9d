"""--upgrade and --upgrade-package: refusing what cannot move, and saying what did."""

from collections.abc import Collection

from packaging.utils import canonicalize_name

from kiln.formats.lockfile import Target
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Refused, did_you_mean


def require_movable(stack: Stack, names: Collection[str], previous: Target | None) -> None:
    fixed = stack.dependencies.pins | (previous.base.installed if previous else {})
    for name in map(canonicalize_name, names):
        if name in fixed:
            fix = "Adopt a newer image." if stack.base.adopt else f"Change [pins] {name}, or extend a newer stack."
            raise Refused("lock.pinned", f"{name} is fixed at {fixed[name]}, and no upgrade moves it", fix)


def report(names: Collection[str], previous: Target | None, target: Target) -> None:
    before, after = releases(previous) if previous else {}, releases(target)
    for name in names:
        keys = [key for key in after if key[1] in (name, canonicalize_name(name))]
        if not (keys or (previous and target.os)):  # or apt has known it for one of the base's
            fix = did_you_mean(name, [each for _, each in after]) or "Check the name."
            raise BadInput("usage", f"the lock has no package {name}", fix)
        if all(before.get(key) == after[key] for key in keys):
            version = after[keys[0]] if keys else "the base's version"
            progress.report(Finding("note", "lock.newest", f"{name} stays at {version}: nothing newer fits"))
    for key in sorted(before.keys() | after.keys()) if previous else ():
        if before.get(key) != after.get(key):
            progress.say(f"{key[1]}: {before.get(key, 'absent')} -> {after.get(key, 'absent')}")


def releases(target: Target) -> dict[tuple[str, str], str]:
    """All that an upgrade can move, by kind and name. A package's wheel and its source are one kind."""
    found = {("base", "base"): target.base.digest} if target.base.digest else {}
    found |= {("deb", name): version for name, (version, _) in target.os.packages.items()} if target.os else {}
    for each in sorted(target.artifacts(), key=lambda each: each.scope):  # the image's own release wins over a tool's
        if not (each.url and each.owner):
            found["wheel" if each.kind == "source" else each.kind, each.name] = each.release
    for each in (each for each in target.artifacts() if each.url and each.owner):  # they move with their source
        found["wheel", each.owner or ""] += f" with {each.name} at {(each.commit or each.sha256)[:12]}"
    return found
