"""From a stack and its base's facts to a locked target, keeping every earlier version that still fits."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kiln.base import inspect, select
from kiln.engine.session import Session
from kiln.formats.lockfile import Package, Project, Target, source_layer
from kiln.resolver import guards, layers, metadata, projects, superseded, uv
from kiln.resolver.build_tools import BuildTools
from kiln.resolver.error_collector import ErrorCollector
from kiln.resolver.finder import PackageFinder
from kiln.resolver.metadata import Metadata
from kiln.resolver.solver import Resolution, Solver
from kiln.resolver.sources import SourceReader
from kiln.resolver.wheel_tags import Interpreter
from kiln.sandbox import source_wheel
from kiln.stack import direct_urls, user_requirements
from kiln.stack.direct_urls import DirectUrl
from kiln.stack.model import Stack
from kiln.store import wheels
from kiln.store.indexes import Indexes
from kiln.util import progress
from kiln.util.errors import Finding, Refused
from kiln.util.files import short_hash
from kiln.util.parallel import in_parallel


def resolve(
    stack: Stack,
    session: Session,
    target: Target,
    preferences: Iterable[Package] = (),
    versions: Mapping[str, str] = {},
) -> Target:
    """`target`, which has its base, debs and Python, with its packages.

    `preferences` stay where they still fit. For any other package, the release in `versions` is tried first.
    """
    interpreter = Interpreter(stack.base.python, stack.platform, target.base.glibc)
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as scratch:
        finder = PackageFinder(Indexes(stack, session.site), interpreter, preferences, versions)
        return _Resolver(finder, session, target, Path(scratch)).resolve()


class _Resolver:
    def __init__(self, finder: PackageFinder, session: Session, target: Target, scratch: Path) -> None:
        self.finder, self.stack, self.session = finder, finder.stack, session
        self.target, self.base, self.errors = target, target.base, ErrorCollector()
        self.solver = Solver(finder, scratch, self.errors, lambda each: self._by_name(self.reader.of_package(each)))
        self.reader = SourceReader(finder, self._build_in_image)
        self.overridden = {each.name for each in self.stack.asks_for(self.stack.dependencies.overrides)}
        self.domain_libraries = user_requirements.torch_domain_libraries(self.stack)
        self.pinned = self.domain_libraries | self.stack.dependencies.pins
        self.tools = BuildTools(finder, self.solver, self.domain_libraries)
        self.preselected: dict[str, Package] = {}  # the packages whose file is not uv's to choose
        # How uv is told of each of those. An adopted image's are fixed, and their requirements are not ours to judge.
        self.fixed = {name: self.solver.metadata_stub(name, version) for name, version in self.base.installed.items()}

    def resolve(self) -> Target:
        stack, errors = self.stack, self.errors
        self._note(guards.adopted_pins(stack, self.base))
        self._pin([name for name in stack.dependencies.pins if name not in self.fixed])
        errors.raise_any()

        local = {}
        for path in projects.of(stack):
            with errors.noted():
                local[path] = self.reader.of_project(path)
        names = [each.name for each in local.values()]
        self._note(guards.replaced_by_source(stack, self.base, names))
        self._note(guards.cannot_be_excluded(stack, self.base, names))
        self._note(guards.pins_from_source(stack, self.base, self.domain_libraries))
        packages = self._packages([each for each in local.values() if each.name not in self.fixed])
        errors.raise_any()
        self._note(guards.idle_tables(stack, self.base, packages, names))

        tools, inputs = self._for_builds(local.values(), [each for each in packages if not each.is_wheel])
        errors.raise_any()
        entries = [_entry_of(stack, path, found) for path, found in local.items()]
        return replace(self.target, projects=entries, packages=packages, tools=tools, source_inputs=inputs)

    def _for_builds(self, local: Iterable[Metadata], sources: list[Package]) -> tuple[list[Package], list[Package]]:
        """The tools of every build, and the inputs of those from source."""
        tools, inputs = self.tools.installer() + self.tools.of_ops(self.base), []
        for number, project in enumerate(local):
            with self.errors.noted():
                tools += self.tools.of_source(f"project-{number}", project.name, project.build_requires)
        for source in sources:
            with self.errors.noted():
                declared = self.reader.of_package(source).build_requires
                tools += self.tools.of_source(source_layer(source.name), source.name, declared)
            with self.errors.noted():
                inputs += self.reader.inputs_of(source.name)
        return tools, inputs

    def _packages(self, local: list[Metadata]) -> list[Package]:
        stack, lines = self.stack, user_requirements.lines_within(self.stack, self._bounds())
        for direct_url in stack.dependencies.parsed.direct_urls:
            if (name := self._pin_direct_url(direct_url)) and direct_url.name is None:
                lines.append(name)
        self._pin_chosen_files(taken={*self.fixed, *stack.dependencies.exclude, *(each.name for each in local)})
        own_lines = [
            self.solver.metadata_stub(each.name, each.version, self._by_name(each, is_local=True)) for each in local
        ]
        # Those that could not be had are among the errors already.
        named = {*(each.name for each in stack.dependencies.parsed.direct_urls), *stack.dependencies.parsed.from_source}
        failed = named - self.fixed.keys()
        return self._solved([line for line in lines if layers.name_in(line) not in failed], own_lines)

    def _bounds(self) -> list[Requirement]:
        """What the user's own lock has to keep within."""
        stack = self.stack
        if not stack.dependencies.parsed.project_lock:
            return []
        pinned = [
            self.finder.path_of(self.preselected[name]) for name in stack.dependencies.pins if name in self.preselected
        ]
        needs = [line for wheel in pinned for line in metadata.parse(wheels.metadata_of(wheel)).requires]
        adopted = [f"{name}=={version}" for name, version in self.base.installed.items()]
        own = [*stack.dependencies.constraints, *stack.dependencies.requirements["pins"], *stack.undeclared]
        return stack.asks_for([*needs, *own, *stack.dependencies.overrides, *adopted])

    def _pin_chosen_files(self, taken: set[str]) -> None:
        """A wheel in the stack's folders, never a public namesake; failing that, the sdist that --no-binary names."""
        direct = superseded.direct_specifiers(self.stack)
        for name, allowed in direct.items():
            if name not in taken and (own := self.finder.in_folders(name, allowed)):
                self._pin_to_file(own)
        for name in self.stack.dependencies.parsed.from_source:
            if name not in taken and name not in self.fixed:
                with self.errors.noted():
                    self._pin_source(*self.reader.of_sdist(name, direct.get(name, SpecifierSet())))

    def _solved(self, lines: list[str], own_lines: list[str]) -> list[Package]:
        """Some things are looked at only once they turn out to be asked for, and then all is solved again."""
        extras_read = set[str]()
        while True:
            before = dict(self.fixed)
            answer = self.solver.solve_past_errors(self._resolver_input(lines, own_lines), lines)
            self._pin([name for name in self.domain_libraries if name in answer and name not in before])
            unread = self.base.installed.keys() - extras_read
            with_extras = [name for name in answer if answer[name].unknown_extras and name in unread]
            self._read_extras(with_extras)
            extras_read.update(with_extras)
            if self.fixed == before and not with_extras:
                self._note(guards.worth_excluding(self.stack, answer))
                return self._placed(answer)

    def _resolver_input(self, lines: list[str], own_lines: list[str]) -> uv.ResolveInput:
        stack = self.stack
        unasked = {name: version for name, version in self.domain_libraries.items() if name not in self.fixed}
        files = self.fixed | {name: self.solver.metadata_stub(name, version) for name, version in unasked.items()}
        # The user's own lock is a constraint too, since an override would erase its requirements.
        theirs = [line for line in lines if line in stack.dependencies.parsed.project_lock]
        return uv.ResolveInput(
            requirements=[*(files[name] for name in stack.dependencies.pins), *stack.undeclared, *lines, *own_lines],
            constraints=[*stack.dependencies.constraints, *theirs, *files.values()],
            overrides=[self._override(line, files) for line in stack.dependencies.overrides],
            excluded=stack.dependencies.left_out,
        )

    def _read_extras(self, adopted: list[str]) -> None:
        """Each new stub replaces the file that uv is told of."""
        if adopted:
            image = select.obtain(self.stack, self.base, engine := self.session.engine())
            for name, requires in inspect.extras(engine, image, self.stack, self.base, adopted).items():
                self.solver.metadata_stub(name, self.base.installed[name], requires)

    def _placed(self, answer: Resolution) -> list[Package]:
        self._note(guards.idle_extras(answer))
        chosen = [
            *self.solver.files_for(answer),
            *(self.preselected[name] for name in answer if name in self.preselected),
        ]
        self._note(guards.public_namesakes(self.stack, chosen, answer))
        layer = layers.assign(self.stack, answer)
        # What is built needs the pins, and so cannot lie among them.
        placed = [
            replace(each, layer=layer[each.name] if each.is_wheel or layer[each.name] == "framework" else "user")
            for each in chosen
        ]
        return sorted(placed, key=lambda package: (layers.ORDER.index(package.layer), package.name))

    def _by_name(self, found: Metadata, *, is_local: bool = False) -> list[str]:
        """Its requirements, as uv may see them: what it names by URL is fetched and pinned here."""
        stack, lines = self.stack, []
        asked = [each for each in stack.asks_for(stack.dependencies.lines) if each.name == found.name]
        extras = {extra for each in asked for extra in each.extras}
        contexts = [stack.platform.markers(stack.base.python) | {"extra": extra} for extra in ("", *extras)]
        for line in found.requires:
            direct_url = direct_urls.parse(line, found.name)
            requirement = Requirement(direct_url.requirement or "" if direct_url else line)
            name = canonicalize_name(requirement.name)
            applies = requirement.marker is None or any(map(requirement.marker.evaluate, contexts))
            if is_local and stack.dependencies.parsed.project_lock and name in self.pinned:
                requirement.specifier = SpecifierSet()  # the pin wins, as it does over the project's lock
            elif direct_url and applies and name not in self.fixed:
                self._pin_direct_url(direct_url)
            lines.append(str(requirement))
        return lines

    def _pin_direct_url(self, direct_url: DirectUrl) -> str | None:
        """Its name, unless it could not be had."""
        from_project_lock = direct_url.requirement in self.stack.dependencies.parsed.project_lock
        if direct_url.name in self.stack.dependencies.exclude:
            return None
        is_taken = direct_url.name in {*self.fixed, *self.domain_libraries}
        if is_taken and (from_project_lock or direct_url.name in self.overridden):
            return direct_url.name
        with self.errors.noted():
            package, found = self.reader.of_direct_url(direct_url)
            self._pin_source(package, found)
            return package.name
        return None

    def _pin_source(self, package: Package, found: Metadata) -> None:
        if wrong := list(guards.replaced_by_source(self.stack, self.base, [package.name])):
            raise Refused.of(wrong)
        self.preselected[package.name] = package
        self.fixed[package.name] = self.solver.metadata_stub(package.name, package.version)  # ends a circle
        self.solver.metadata_stub(package.name, package.version, self._by_name(found))

    def _pin(self, names: list[str]) -> None:
        """uv's own binding of a name to an index can be overridden, so it is handed each pin as a file."""

        def one(name: str) -> None:
            with self.errors.noted():
                self._pin_to_file(self.finder.pin(name, self.pinned[name]))

        in_parallel(one, names)

    def _pin_to_file(self, package: Package) -> None:
        self.preselected[package.name] = package
        self.fixed[package.name] = f"{package.name} @ {self.finder.path_of(package).as_uri()}"

    def _build_in_image(self, package: Package, build_requires: list[str]) -> bytes:
        """Only the pins can be locked yet, and they are all that its build needs."""
        stack = self.stack
        request = uv.ResolveInput(
            [*(self.fixed[name] for name in stack.dependencies.pins), *stack.dependencies.requirements["pins"]],
            [*stack.dependencies.constraints, *(self.fixed[name] for name in self.base.installed)],
            [self._override(line, self.fixed) for line in stack.dependencies.overrides],
            stack.dependencies.left_out,
        )
        tools = self.tools.installer() + self.tools.of_source(source_layer(package.name), package.name, build_requires)
        packages = [*self._placed(self.solver.solve(request)), replace(package, layer="user")]
        target = replace(self.target, packages=packages, tools=tools, source_inputs=self.reader.inputs_of(package.name))
        self.errors.raise_any()
        return wheels.metadata_of(source_wheel.build(stack, target, package, self.session.engine()))

    def _override(self, line: str, files: Mapping[str, str]) -> str:
        """An override silences what others ask of a pin, and never moves it."""
        requirement = Requirement(line)
        name = canonicalize_name(requirement.name)
        fixed = self.base.installed.get(name) or self.pinned.get(name)
        if fixed is None or name not in files:
            return files.get(name, line) if name in self.preselected else line
        if not requirement.specifier.contains(fixed, prereleases=True):
            raise Refused(
                "lock.override", f"the override {line} would move {name} from {fixed}", "Change the pin instead."
            )
        return files[name]

    def _note(self, findings: Iterable[Finding]) -> None:
        """Errors are collected, to be raised together. The others are shown now."""
        for finding in findings:
            if finding.severity == "error":
                self.errors.add(Refused.of([finding]))
            else:
                progress.report(finding)


def _entry_of(stack: Stack, project: Path, found: Metadata) -> Project:
    if not found.computed or project.is_file():
        return Project(found.name, found.version)
    watched, contents = projects.watched_files(stack, project), projects.contents(stack, project)
    return Project(found.name, found.version, watched, short_hash(*found.requires), contents)
