"""What a resolution may not do to the pins."""

import difflib
import json
from collections.abc import Collection, Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kiln.formats.lockfile import Base, Package
from kiln.resolver import layers, uv
from kiln.stack.model import Stack
from kiln.stack.schema import PUBLIC
from kiln.stack.user_requirements import FOR_CUDA
from kiln.stack.vendor import WITHOUT_CARDS
from kiln.util.errors import Finding, nearest


def adopted_pins(stack: Stack, base: Base) -> Iterator[Finding]:
    for name, version in stack.dependencies.pins.items() if stack.base.adopt else ():
        if not ((have := base.installed.get(name)) and SpecifierSet(f"=={version}").contains(have, True)):
            yield Finding(
                "error",
                "adopt.pin",
                f"{stack.base.image} has {name} {have or 'not installed'}, and the stack pins {version}",
                "An adopted image's packages are not reinstalled. Pin what it has, or adopt another image.",
            )


def replaced_by_source(stack: Stack, base: Base, names: list[str]) -> Iterator[Finding]:
    for name in names:
        if name in stack.dependencies.pins or name in base.installed:
            message = f"the project {name} would replace a pinned or adopted package of that name"
            yield Finding(
                "error", "lock.project", message, f'Remove it or the pin; or ignore it with overrides = ["{name}"].'
            )


def pins_from_source(stack: Stack, base: Base, domain_libraries: Collection[str]) -> Iterator[Finding]:
    for name in stack.dependencies.parsed.from_source:
        if name in stack.dependencies.pins or name in domain_libraries or name in base.installed:
            message = f"--no-binary names {name}, which is pinned or adopted, and is never built here"
            yield Finding("error", "lock.project", message, "Take it out of that line.")


def cannot_be_excluded(stack: Stack, base: Base, projects: list[str]) -> Iterator[Finding]:
    for name in stack.dependencies.exclude:
        if name in base.installed or name in projects:
            reason = "is among `projects`" if name in projects else "is in the adopted image, whose packages stay"
            message = f"`exclude` names {name}, which {reason}"
            yield Finding("error", "stack.exclude", message, "Take it out of `exclude`.")


def worth_excluding(stack: Stack, answer: Mapping[str, uv.Resolved]) -> Iterator[Finding]:
    """A GPU's wheels where there is no GPU, and what a misspelt `exclude` has let in."""
    for name in stack.dependencies.exclude:
        if meant := difflib.get_close_matches(name, answer, n=1, cutoff=0.9):
            message = f"`exclude` names {name}, and {meant[0]} is installed"
            yield Finding("note", "stack.exclude", message, f"If you meant {meant[0]}, write that.")
    if stack.vendor.name != WITHOUT_CARDS:
        return
    layer = layers.assign(stack, answer)
    if names := [name for name in filter(FOR_CUDA.fullmatch, answer) if answer[name].version and layer[name] == "user"]:
        chains = "; ".join(layers.chain_to(name, answer) for name in names)
        fix = f"Unless your code needs them, add exclude = {json.dumps([*stack.dependencies.exclude, *names])}."
        yield Finding("warning", "lock.gpu-wheels", f"a CPU image would hold wheels for GPUs: {chains}", fix)


def idle_extras(answer: Mapping[str, uv.Resolved]) -> Iterator[Finding]:
    for name, choice in answer.items():
        for extra in choice.unknown_extras:
            message = f"{name}[{extra}] adds nothing: {name} has no such extra"
            yield Finding("warning", "lock.extra", message, "Check its spelling, and that version.")


def idle_tables(stack: Stack, base: Base, packages: list[Package], projects: list[str]) -> Iterator[Finding]:
    present = [*base.installed, *(package.name for package in packages)]
    sources = [package.name for package in packages if not package.is_wheel]
    for name, build in stack.dependencies.builds.items():
        if name in projects and build.inputs:
            message = f"[build.{name}] has inputs, and {name} is a local project"
            yield Finding("error", "build.idle", message, "Put those files in the project itself.")
        elif name not in (*sources, *projects):
            fix = f'To build it, add "--no-binary {name}" to `requirements`, or require it by the URL of its source.'
            message = f"[build.{name}] has no effect: {name} is not built from source here"
            yield Finding("warning", "build.idle", message, fix if name in present else nearest(name, present))
    for name in stack.dependencies.patches:
        if name not in present:
            fix = "Edit the project itself." if name in projects else nearest(name, present)
            yield Finding(
                "error", "patch.package", f"[patches] names {name}, which is not a package to patch here", fix
            )


def public_namesakes(stack: Stack, chosen: list[Package], answer: Mapping[str, uv.Resolved]) -> Iterator[Finding]:
    never_public: set[str] = {canonicalize_name(name) for name in stack.vendor.never_public}
    # An overlay that requires what it covers was built to lie on that very release. Any other is a whole copy.
    overlay_of = {
        covered: overlay
        for overlay, covered in stack.dependencies.overlays.items()
        if overlay in stack.dependencies.pins
    }
    underneath = {name for name in answer if overlay_of.get(name) in answer[name].required_by}
    for package in chosen:
        if package.index == PUBLIC and package.name in never_public - underneath:
            yield Finding(
                "error",
                "lock.never-public",
                f"{package.name} would come from the public index, where that name is not "
                f"{stack.vendor.title}'s build. It is required by: {layers.chain_to(package.name, answer)}",
                _fix_for_namesake(stack, package.name, overlay_of.get(package.name)),
            )


def _fix_for_namesake(stack: Stack, name: str, overlay: str | None) -> str:
    if overlay:
        return f'Let {overlay} stand in for it: [provides] {overlay} = "{name}".'
    if stack.base.adopt:
        return "Put the vendor's wheel in a folder under `wheels`, or declare in [provides] what replaces it."
    if stack.dependencies.pin_index.get(name) == PUBLIC:
        return f"That build does not load beside this torch. Remove {name} from [pin_index], or put yours in `wheels`."
    if name in stack.dependencies.pin_index:
        return f'Pin it, and it comes from the `{stack.dependencies.index_of(name)}` index: [pins] {name} = "...".'
    return f"Pin {name} and name its index in [pin_index], or declare in [provides] what replaces it."
