"""From a stack and its base's facts to a locked target, keeping every earlier version that still fits."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kiln.formats.lockfile import Base, Package, Target
from kiln.lock import freshness, guards, layers, metadata, models, preflight, projects, python, uv
from kiln.lock.build_tools import BuildTools
from kiln.lock.catalogue import Catalogue
from kiln.lock.faults import Faults
from kiln.lock.metadata import Metadata
from kiln.lock.solver import Answer, Solver
from kiln.lock.sources import SourceReader, layer_of
from kiln.lock.wheel_tags import Interpreter
from kiln.site.config import Site
from kiln.stack import demands, remotes
from kiln.stack.model import Stack
from kiln.stack.remotes import Remote
from kiln.store import wheels
from kiln.store.indexes import Sources
from kiln.util import progress
from kiln.util.errors import Finding, Refused, Unavailable
from kiln.util.parallel import in_parallel


def _no_engine(*_: object) -> NoReturn:
    raise Unavailable("engine.missing", "this lock needs a container engine", "Start one.")


@dataclass(frozen=True)
class InEngine:
    """What only a container can tell."""

    # From the names of an adopted base's packages to the requirements of all their extras.
    extras: Callable[[Base, list[str]], Mapping[str, list[str]]] = lambda base, names: {}
    # Builds a source on a target that has only the pins, and returns its wheel.
    wheel: Callable[[Target, Package], Path] = _no_engine


def resolve(
    stack: Stack,
    site: Site,
    read_base: Callable[[], Base],
    previous: Target | None,
    in_engine: InEngine | None = None,
    upgraded: Collection[str] = (),
) -> Target:
    """`upgraded` names the packages whose earlier versions are not kept."""
    sources = Sources(stack, site)
    earlier = freshness.still_good(stack, previous, upgraded)
    preflight.require_indexes(sources, known={package.name for package in earlier.packages})
    base = read_base()
    interpreter = Interpreter(stack.base.python, stack.platform, base.glibc)
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as scratch:
        catalogue = Catalogue(sources, interpreter, [*earlier.tools, *earlier.packages])
        return _Resolver(catalogue, base, earlier, Path(scratch), in_engine or InEngine()).target()


class _Resolver:
    def __init__(self, catalogue: Catalogue, base: Base, earlier: Target, scratch: Path, in_engine: InEngine) -> None:
        self.catalogue, self.stack, self.site = catalogue, catalogue.stack, catalogue.site
        self.base, self.earlier, self.in_engine, self.faults = base, earlier, in_engine, Faults()
        self.solver = Solver(catalogue, scratch, self.faults, lambda each: self._by_name(self.reader.of_package(each)))
        self.reader = SourceReader(catalogue, earlier.source_inputs, self._build_in_image)
        self.overridden = {each.name for each in self.stack.asks_for(self.stack.dependencies.overrides)}
        self.companions = demands.companions(self.stack)
        self.tools = BuildTools(catalogue, self.solver, self.companions)
        self.handed: dict[str, Package] = {}  # the packages whose file is not uv's to choose
        # How uv is told of each of those. An adopted image's are fixed, and their requirements are not ours to judge.
        self.fixed = {name: self.solver.stand_in(name, version) for name, version in base.installed.items()}

    def target(self) -> Target:
        stack, faults = self.stack, self.faults
        self._refuse(guards.adopted_pins(stack, self.base))
        self.python = python.lock(stack, self.base, self.site, self.earlier.python)
        self._pin([name for name in stack.dependencies.pins if name not in self.fixed])
        faults.raise_any()

        local, locked_models = {}, []
        for path in projects.of(stack):
            with faults.noted():
                local[path] = self.reader.of_project(path)
        names = [each.name for each in local.values()]
        self._refuse(guards.replaced_by_source(stack, self.base, names))
        self._refuse(guards.pins_from_source(stack, self.base, self.companions))
        with faults.noted():
            locked_models = models.lock(stack, self.site, self.earlier)
        packages = self._packages([each for each in local.values() if each.name not in self.fixed])
        faults.raise_any()
        self._refuse(guards.idle_tables(stack, self.base, packages, names))

        tools, inputs = self._for_builds(local.values(), [each for each in packages if not each.is_wheel])
        faults.raise_any()
        entries = [freshness.entry_of(stack, path, found) for path, found in local.items()]
        return replace(self._target(packages, tools, inputs), projects=entries, models=locked_models)

    def _for_builds(self, local: Iterable[Metadata], sources: list[Package]) -> tuple[list[Package], list[Package]]:
        """The tools of every build, and the inputs of those from source."""
        tools, inputs = self.tools.installer() + self.tools.of_ops(self.base), []
        for number, project in enumerate(local):
            with self.faults.noted():
                tools += self.tools.of_source(f"project-{number}", project.name, project.build_requires)
        for source in sources:
            with self.faults.noted():
                declared = self.reader.of_package(source).build_requires
                tools += self.tools.of_source(layer_of(source.name), source.name, declared)
            with self.faults.noted():
                inputs += self.reader.inputs_of(source.name)
        return tools, inputs

    def _target(self, packages: list[Package], tools: list[Package], source_inputs: list[Package]) -> Target:
        return Target(
            platform=self.stack.platform.name,
            chip=freshness.chip_key(self.stack),
            vendor=freshness.vendor_key(self.stack),
            inputs=freshness.inputs_of(self.stack),
            base=self.base,
            python=self.python,
            packages=packages,
            tools=tools,
            source_inputs=source_inputs,
        )

    def _packages(self, local: list[Metadata]) -> list[Package]:
        stack, lines = self.stack, demands.lines_within(self.stack, self._bounds())
        for remote in stack.dependencies.parsed.remotes:
            if (name := self._hand_remote(remote)) and remote.name is None:
                lines.append(name)
        self._hand_chosen_files(taken={*self.fixed, *(each.name for each in local)})
        own_lines = [
            self.solver.stand_in(each.name, each.version, self._by_name(each, is_local=True)) for each in local
        ]
        # Those that could not be had are among the faults already.
        named = {*(each.name for each in stack.dependencies.parsed.remotes), *stack.dependencies.parsed.from_source}
        failed = named - self.fixed.keys()
        return self._solved([line for line in lines if layers.name_in(line) not in failed], own_lines)

    def _bounds(self) -> list[Requirement]:
        """What the user's own lock has to keep within."""
        stack = self.stack
        if not stack.dependencies.parsed.their_lock:
            return []
        pinned = [self.catalogue.path_of(self.handed[name]) for name in stack.dependencies.pins if name in self.handed]
        needs = [line for wheel in pinned for line in metadata.parse(wheels.metadata_of(wheel)).requires]
        adopted = [f"{name}=={version}" for name, version in self.base.installed.items()]
        return stack.asks_for(
            [
                *needs,
                *stack.dependencies.constraints,
                *stack.dependencies.requirements["pins"],
                *stack.undeclared,
                *adopted,
            ]
        )

    def _hand_chosen_files(self, taken: set[str]) -> None:
        """A wheel in the stack's folders, never a public namesake; failing that, the sdist that --no-binary names."""
        direct = freshness.direct_specifiers(self.stack)
        for name, allowed in direct.items():
            if name not in taken and (own := self.catalogue.in_folders(name, allowed)):
                self._hand(own)
        for name in self.stack.dependencies.parsed.from_source:
            if name not in taken and name not in self.fixed:
                with self.faults.noted():
                    self._hand_source(*self.reader.of_sdist(name, direct.get(name, SpecifierSet())))

    def _solved(self, lines: list[str], own_lines: list[str]) -> list[Package]:
        """Some things are looked at only once they turn out to be asked for, and then all is solved again."""
        extras_read = set[str]()
        while True:
            before = dict(self.fixed)
            answer = self.solver.solve_past_faults(self._question(lines, own_lines), lines)
            self._pin([name for name in self.companions if name in answer and name not in before])
            unread = self.base.installed.keys() - extras_read
            with_extras = [name for name in answer if answer[name].unknown_extras and name in unread]
            self._read_extras(with_extras)
            extras_read.update(with_extras)
            if self.fixed == before and not with_extras:
                return self._placed(answer)

    def _question(self, lines: list[str], own_lines: list[str]) -> uv.ResolveInput:
        stack = self.stack
        unasked = {name: version for name, version in self.companions.items() if name not in self.fixed}
        files = self.fixed | {name: self.solver.stand_in(name, version) for name, version in unasked.items()}
        theirs = [
            line for line in lines if line in stack.dependencies.parsed.their_lock
        ]  # which an override would erase
        return uv.ResolveInput(
            requirements=[*(files[name] for name in stack.dependencies.pins), *stack.undeclared, *lines, *own_lines],
            constraints=[*stack.dependencies.constraints, *theirs, *files.values()],
            overrides=[self._override(line, files) for line in stack.dependencies.overrides],
            excluded=list(stack.dependencies.provides.values()),
        )

    def _read_extras(self, adopted: list[str]) -> None:
        """Each new stand-in replaces the file that uv is told of."""
        if adopted:
            for name, requires in self.in_engine.extras(self.base, adopted).items():
                self.solver.stand_in(name, self.base.installed[name], requires)

    def _placed(self, answer: Answer) -> list[Package]:
        self._refuse(guards.idle_extras(answer))
        chosen = [*self.solver.files_for(answer), *(self.handed[name] for name in answer if name in self.handed)]
        self._refuse(guards.public_namesakes(self.stack, chosen, answer))
        layer = layers.assign(self.stack, answer)
        # What is built needs the pins, and so cannot lie among them.
        placed = [
            replace(each, layer=layer[each.name] if each.is_wheel or layer[each.name] == "framework" else "user")
            for each in chosen
        ]
        return sorted(placed, key=lambda package: (layers.ORDER.index(package.layer), package.name))

    def _by_name(self, found: Metadata, *, is_local: bool = False) -> list[str]:
        """Its requirements, as uv may see them: what it names by URL is fetched and handed over here."""
        stack, lines = self.stack, []
        asked = [each for each in stack.asks_for(stack.dependencies.lines) if each.name == found.name]
        extras = {extra for each in asked for extra in each.extras}
        contexts = [stack.platform.markers(stack.base.python) | {"extra": extra} for extra in ("", *extras)]
        for line in found.requires:
            remote = remotes.parse(line, found.name)
            requirement = Requirement(remote.requirement or "" if remote else line)
            name = canonicalize_name(requirement.name)
            applies = requirement.marker is None or any(map(requirement.marker.evaluate, contexts))
            if (
                is_local
                and stack.dependencies.parsed.their_lock
                and name in {*stack.dependencies.pins, *self.companions}
            ):
                requirement.specifier = SpecifierSet()  # it gives way, as the project's lock does
            elif remote and applies and name not in self.fixed:
                self._hand_remote(remote)
            lines.append(str(requirement))
        return lines

    def _hand_remote(self, remote: Remote) -> str | None:
        """Its name, unless it could not be had."""
        from_their_lock = remote.requirement in self.stack.dependencies.parsed.their_lock
        if remote.name in {*self.fixed, *self.companions} and (from_their_lock or remote.name in self.overridden):
            return remote.name
        with self.faults.noted():
            package, found = self.reader.of_remote(remote)
            self._hand_source(package, found)
            return package.name
        return None

    def _hand_source(self, package: Package, found: Metadata) -> None:
        if wrong := list(guards.replaced_by_source(self.stack, self.base, [package.name])):
            raise Refused.of(wrong)
        self.handed[package.name] = package
        self.fixed[package.name] = self.solver.stand_in(package.name, package.version)  # ends a circle
        self.solver.stand_in(package.name, package.version, self._by_name(found))

    def _pin(self, names: list[str]) -> None:
        """uv's own binding of a name to an index can be overridden, so it is handed each pin as a file."""
        versions = self.companions | self.stack.dependencies.pins

        def one(name: str) -> None:
            with self.faults.noted():
                self._hand(self.catalogue.pin(name, versions[name]))

        in_parallel(one, names)

    def _hand(self, package: Package) -> None:
        self.handed[package.name] = package
        self.fixed[package.name] = f"{package.name} @ {self.catalogue.path_of(package).as_uri()}"

    def _build_in_image(self, package: Package, build_requires: list[str]) -> bytes:
        """Only the pins can be locked yet, and they are all that its build needs."""
        stack = self.stack
        question = uv.ResolveInput(
            [*(self.fixed[name] for name in stack.dependencies.pins), *stack.dependencies.requirements["pins"]],
            [*stack.dependencies.constraints, *(self.fixed[name] for name in self.base.installed)],
            [self._override(line, self.fixed) for line in stack.dependencies.overrides],
            list(stack.dependencies.provides.values()),
        )
        tools = self.tools.installer() + self.tools.of_source(layer_of(package.name), package.name, build_requires)
        packages = [*self._placed(self.solver.solve(question)), replace(package, layer="user")]
        target = self._target(packages, tools, self.reader.inputs_of(package.name))
        self.faults.raise_any()
        return wheels.metadata_of(self.in_engine.wheel(target, package))

    def _override(self, line: str, files: Mapping[str, str]) -> str:
        """An override silences what others ask of a pin, and never moves it."""
        requirement = Requirement(line)
        name = canonicalize_name(requirement.name)
        fixed = self.base.installed.get(name) or self.stack.dependencies.pins.get(name) or self.companions.get(name)
        if fixed is None or name not in files:
            return files.get(name, line) if name in self.handed else line
        if not requirement.specifier.contains(fixed, prereleases=True):
            raise Refused(
                "lock.override", f"the override {line} would move {name} from {fixed}", "Change the pin instead."
            )
        return files[name]

    def _refuse(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.severity == "error":
                self.faults.add(Refused.of([finding]))
            else:
                progress.report(finding)
