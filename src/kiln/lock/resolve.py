"""From a stack and its base's facts to a locked target, keeping every earlier version that still fits."""

import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from kiln.formats.lockfile import Base, Package, Project, Target
from kiln.lock import freshness, layers, models, pins, preflight, projects, uv
from kiln.lock.wheel_tags import Interpreter, version_of
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.stack.ruleset import RuleSet
from kiln.stack.schema import PUBLIC
from kiln.store import download, layout, locked, wheels
from kiln.store.download import Source
from kiln.store.indexes import WHEEL_FOLDERS, Sources, project_of
from kiln.util import progress
from kiln.util.errors import Finding, Refused
from kiln.util.parallel import in_parallel

_INSTALLER = "uv>=0.9.8"

# From the names of an adopted base's packages to the requirements of all their extras.
ReadExtras = Callable[[Base, list[str]], Mapping[str, list[str]]]


def resolve(
    stack: Stack,
    site: Site,
    read_base: Callable[[], Base],
    previous: Target | None,
    read_extras: ReadExtras = lambda base, names: {},
) -> Target:
    sources = Sources(stack, site)
    kept = []
    if previous:
        rebuilt = freshness.rebuilt_wheels(stack, previous)
        kept = [package for package in (*previous.tools, *previous.packages) if package.file not in rebuilt]
    preflight.require_indexes(sources, known={package.name for package in kept})
    base = read_base()
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as scratch:
        target = _Resolver(sources, base, kept, Path(scratch), read_extras).target()
    return msgspec.structs.replace(target, models=models.lock(stack, site, previous))


class _Resolver:
    def __init__(
        self, sources: Sources, base: Base, kept: list[Package], scratch: Path, read_extras: ReadExtras
    ) -> None:
        self.sources, self.stack, self.site = sources, sources.stack, sources.site
        self.base, self.read_extras = base, read_extras
        self.interpreter = Interpreter(self.stack.python, self.stack.platform, base.glibc)
        self.kept = [package for package in kept if self.interpreter.accepts(package.file)]
        self.scratch = scratch
        # An adopted image's packages are fixed, and their own requirements are not ours to judge.
        self.installed = {name: self._stand_in(name, version) for name, version in base.installed.items()}

    def target(self) -> Target:
        self._assert_adopted_pins()
        metadata = [projects.read_metadata(path) for path in projects.of(self.stack)]
        self._refuse_projects_over_pins(metadata)
        packages = self._runtime_packages(metadata)
        present = [*self.installed, *(package.name for package in packages)]
        tools = self._tools("installer", [_INSTALLER]) + self._tools("ops", self.stack.settings.ops.requirements)
        for number, project in enumerate(metadata):
            # A project builds on top of the image's packages, against the very torch it will run with.
            protected = [name for name in present if name in self.stack.pins or name == "numpy"]
            tools += self._tools(f"project-{number}", project.build_requires, excluded=protected)
        return Target(
            platform=self.stack.platform.name,
            chip=freshness.chip_key(self.stack),
            vendor=freshness.vendor_key(self.stack),
            inputs=freshness.inputs_of(self.stack),
            base=self.base,
            projects=[Project(project.name, project.version) for project in metadata],
            packages=packages,
            tools=tools,
        )

    def _runtime_packages(self, metadata: list[projects.Metadata]) -> list[Package]:
        stack = self.stack
        lines = [line for layer in stack.requirements.values() for line in layer]
        pinned = self._pinned_packages()
        handed = pinned | self._from_wheel_folders(lines, taken={*pinned, *(each.name for each in metadata)})
        files = self.installed | {
            name: f"{name} @ {layout.path_of(package.sha256, package.file).as_uri()}"
            for name, package in handed.items()
        }
        question = uv.ResolveInput(
            requirements=[
                *(files[name] for name in stack.pins),
                *lines,
                *(self._stand_in(each.name, each.version, each.requires) for each in metadata),
            ],
            constraints=[*stack.settings.constraints, *files.values()],
            overrides=[self._override(line, files) for line in stack.settings.overrides],
            excluded=list(stack.provides.values()),
        )
        answer = self._solve_with_extras(question)
        layer_of = layers.assign(stack, answer)
        chosen = [*self._files_for(answer), *(handed[name] for name in answer if name in handed)]
        self._refuse_public_namesakes(chosen, answer)
        placed = [msgspec.structs.replace(package, layer=layer_of[package.name]) for package in chosen]
        return sorted(placed, key=lambda package: (layers.ORDER.index(package.layer), package.name))

    def _tools(self, layer: str, requirements: list[str], excluded: Iterable[str] = ()) -> list[Package]:
        if not requirements:
            return []
        answer = self._solve(uv.ResolveInput(requirements, excluded=list(excluded)))
        return [msgspec.structs.replace(package, layer=layer) for package in self._files_for(answer)]

    def _solve_with_extras(self, question: uv.ResolveInput) -> dict[str, uv.Resolved]:
        """An adopted package's extras are read from the base only once something turns out to ask for one."""
        unread = set(self.installed)
        answer = self._solve(question)
        while asked := sorted(name for name in answer if answer[name].unknown_extras and name in unread):
            unread -= set(asked)
            for name, requires in self.read_extras(self.base, asked).items():
                self._stand_in(name, self.base.installed[name], requires)  # replaces the file that the question names
            answer = self._solve(question)
        for name, choice in answer.items():
            for extra in choice.unknown_extras:
                message = f"{name}[{extra}] adds nothing: {name} has no such extra"
                progress.warn("lock.extra", message, "Check its spelling, and that version.")
        return answer

    def _solve(self, question: uv.ResolveInput) -> dict[str, uv.Resolved]:
        folders = [Path(folder) for folder in self.stack.settings.wheels]
        own = (path.name for folder in folders for path in sorted(folder.glob("*.whl")))
        preferred = {name: str(version_of(file)) for file in own if (name := self._usable_project(file))}
        preferred |= {package.name: package.version for package in self.kept}
        if self.site.offline:
            stored = (layout.path_of(package.sha256, package.file) for package in self.kept)
            folders += [path.parent for path in stored if path.exists()]
        question = replace(question, preferred=preferred, folders=folders)
        try:
            return uv.solve(question, self.interpreter, self.site, self.scratch)
        except Refused as error:
            # uv passes over an index that refuses it, where there is another. Asking each one ourselves names it.
            for name in re.findall(
                r"([\w.-]+) was not found|no versions? of ([\w.-]+)|only ([\w.-]+)[<>=]", str(error)
            ):
                list(self.sources.on_index(PUBLIC, canonicalize_name("".join(name))))
            raise

    def _usable_project(self, file: str) -> str | None:
        name = project_of(file)
        return name if name and self.interpreter.accepts(file) else None

    def _pinned_packages(self) -> dict[str, Package]:
        """uv's own binding of a name to an index can be overridden, so it is handed each pin as a file."""
        reused = {
            package.name: package
            for package in self.kept
            if package.name in self.stack.pins
            and package.name not in self.installed
            and package.index in (self.stack.index_of(package.name), WHEEL_FOLDERS)
            and SpecifierSet(f"=={self.stack.pins[package.name]}").contains(package.version, prereleases=True)
        }
        wanted = [name for name in self.stack.pins if name not in reused and name not in self.installed]
        located = in_parallel(lambda name: pins.locate(name, self.interpreter, self.sources), wanted)
        locked.fetch(locked.locate(reused.values(), self.sources), self.sources)
        fetched = in_parallel(lambda found: self._fetched(*found), located)
        return reused | {package.name: package for package in fetched}

    def _from_wheel_folders(self, lines: list[str], taken: set[str]) -> dict[str, Package]:
        """A requirement that the stack's own folders can meet is never met by a public namesake."""
        allowed: dict[str, SpecifierSet] = {}
        for requirement in map(Requirement, lines):
            name = canonicalize_name(requirement.name)
            if name not in taken and name not in self.installed:
                allowed[name] = allowed.get(name, SpecifierSet()) & requirement.specifier
        best = (self.interpreter.best(self.sources.in_stack_folders(name), allowed[name]) for name in allowed)
        packages = [self._fetched(source, WHEEL_FOLDERS) for source in best if source]
        return {package.name: package for package in packages}

    def _files_for(self, answer: Mapping[str, uv.Resolved]) -> list[Package]:
        chosen = [(name, choice.version) for name, choice in answer.items() if choice.version]
        return in_parallel(lambda pair: self._file_for(*pair), chosen)

    def _file_for(self, name: str, version: str) -> Package:
        exactly = SpecifierSet(f"=={version}")
        if own := self.interpreter.best(self.sources.in_stack_folders(name), exactly):
            return self._fetched(own, WHEEL_FOLDERS)
        for package in self.kept:
            if (package.name, package.index) == (name, PUBLIC) and Version(package.version) == Version(version):
                return package
        if source := self._best_public_wheel(name, version):
            if source.sha256:
                return Package(name, version, source.file, source.sha256, PUBLIC)
            return self._fetched(source, PUBLIC)
        raise Refused(
            "lock.no-wheel",
            f"{name} {version} has no wheel for {self.interpreter}",
            "Require another version, or build its sdist through `projects`.",
        )

    def _best_public_wheel(self, name: str, version: str) -> Source | None:
        """A pure wheel may be a fallback that lacks its libraries, so look on for one that is built for the platform.

        As in resolution, one index's offer is compared with the next one's only where pip's settings merge them.
        """
        python, seen, best = self.site.python, list[Source](), None
        for place, offers in enumerate(self.sources.on_index(PUBLIC, name)):
            same = [source for source in offers if version_of(source.file) == Version(version)]
            seen += same
            best = self.interpreter.best(seen, SpecifierSet(f"=={version}"))
            is_final = same and place >= len(python.find_links) and not python.merge_indexes
            if best and (is_final or not best.file.endswith("-any.whl")):
                break
        return best

    def _fetched(self, source: Source, index: str) -> Package:
        path = download.fetch(source, self.site)
        name = project_of(source.file) or ""
        return Package(name, str(version_of(source.file)), source.file, path.parent.name, index)

    def _stand_in(self, name: str, version: str, requires: Iterable[str] = ()) -> str:
        """A wheel of metadata alone, for a package that resolution must count on but not fetch."""
        file, data = wheels.make(name, version, requires=requires)
        (self.scratch / file).write_bytes(data)
        return f"{name} @ {(self.scratch / file).as_uri()}"

    def _override(self, line: str, files: Mapping[str, str]) -> str:
        """An override silences what others ask of a pin, and never moves it."""
        requirement = Requirement(line)
        name = canonicalize_name(requirement.name)
        fixed = self.base.installed.get(name) or self.stack.pins.get(name)
        if fixed is None:
            return line
        if not requirement.specifier.contains(fixed, prereleases=True):
            raise Refused(
                "lock.override",
                f"the override {line} would move {name} from {fixed}",
                "Change the pin instead.",
            )
        return files[name]

    def _assert_adopted_pins(self) -> None:
        wrong = [
            Finding(
                "error",
                "adopt.pin",
                f"{self.stack.base} has {name} {have or 'not installed'}, and the stack pins {version}",
                "An adopted image's packages are not reinstalled. Pin what it has, or adopt another image.",
            )
            for name, version in self.stack.pins.items()
            if self.stack.settings.adopt
            and not ((have := self.base.installed.get(name)) and SpecifierSet(f"=={version}").contains(have, True))
        ]
        if wrong:
            raise Refused.of(wrong)

    def _refuse_projects_over_pins(self, metadata: list[projects.Metadata]) -> None:
        for project in metadata:
            if project.name in self.stack.pins or project.name in self.installed:
                raise Refused(
                    "lock.project",
                    f"the project {project.name} would replace a pinned or adopted package of that name",
                    "Remove the project, or the pin.",
                )

    def _refuse_public_namesakes(self, chosen: list[Package], answer: Mapping[str, uv.Resolved]) -> None:
        never_public: set[str] = {canonicalize_name(name) for name in self.stack.vendor.never_public}
        # An overlay that requires what it covers was built to lie on that very release. Any other is a whole copy.
        overlay_of = {
            covered: overlay for overlay, covered in self.stack.overlays.items() if overlay in self.stack.pins
        }
        underneath = {name for name in answer if overlay_of.get(name) in answer[name].required_by}
        wrong = [
            Finding(
                "error",
                "lock.never-public",
                f"{package.name} would come from the public index, where that name is not "
                f"{self.stack.vendor.title}'s build. It is required by: {layers.chain_to(package.name, answer)}",
                self._fix_for_namesake(package.name, overlay_of.get(package.name)),
            )
            for package in chosen
            if package.index == PUBLIC and package.name in never_public - underneath
        ]
        if wrong:
            raise Refused.of(wrong)

    def _fix_for_namesake(self, name: str, overlay: str | None) -> str:
        if overlay:
            return f'Let {overlay} stand in for it: [provides] {overlay} = "{name}".'
        if self.stack.settings.adopt:
            return "Put the vendor's wheel in a folder under `wheels`, or declare in [provides] what replaces it."
        if name in self.stack.pin_index:
            version = RuleSet.of(self.stack.vendor).version_beside(self.stack.pins, name) or "..."
            return f'Pin it, and it comes from the `{self.stack.index_of(name)}` index: [pins] {name} = "{version}".'
        return f"Pin {name} and name its index in [pin_index], or declare in [provides] what replaces it."
