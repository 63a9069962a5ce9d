"""The wheels that a build uses and the image does not get."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.formats.lockfile import Base, Package
from kiln.resolver import layers, uv
from kiln.resolver.finder import PackageFinder
from kiln.resolver.solver import Solver
from kiln.stack import direct_urls
from kiln.util.errors import Refused

_INSTALLER = "uv>=0.9.8"


class BuildTools:
    def __init__(self, finder: PackageFinder, solver: Solver, domain_libraries: Mapping[str, str]) -> None:
        self._finder, self._stack, self._solver, self._domain_libraries = finder, finder.stack, solver, domain_libraries

    def installer(self) -> list[Package]:
        return self._lock("installer", [_INSTALLER])

    def of_ops(self, base: Base) -> list[Package]:
        lines = self._stack.dependencies.ops.requirements
        return self._lock("ops", [line for line in lines if not self._is_in(base, Requirement(line))])

    def _is_in(self, base: Base, tool: Requirement) -> bool:
        """An adopted base's GPU compiler fits its torch, so it stands for all of the SDK's wheels at any version."""
        name, vendor = canonicalize_name(tool.name), self._stack.vendor
        if any(fnmatch(name, pattern) for pattern in vendor.torch_runtime):
            return any(Path(place).name in base.programs for place in vendor.sdk_compiler)
        version = base.programs.get(name)
        return version is not None and tool.specifier.contains(version)

    def of_source(self, layer: str, name: str, declared: list[str]) -> list[Package]:
        """A source is built against the very torch and numpy that it will run with, so no tool may bring another."""
        stack, pins = self._stack, self._stack.dependencies.pins
        wanted = [*declared, *stack.dependencies.build_of(name).requirements]
        wanted = [line for line in wanted if not direct_urls.parse(line, name)]
        asked = set(layers.names_in(wanted))
        domain_libraries = [
            self._finder.pin(each, version) for each, version in self._domain_libraries.items() if each in asked
        ]
        under_pins = [covered for overlay, covered in stack.dependencies.overlays.items() if overlay in pins]
        excluded = {*pins, *under_pins, *stack.dependencies.provides.values(), *self._domain_libraries, "numpy"}
        return self._lock(layer, wanted, sorted(excluded - {each.name for each in domain_libraries}), domain_libraries)

    def _lock(
        self, layer: str, requirements: list[str], excluded: Iterable[str] = (), preselected: Iterable[Package] = ()
    ) -> list[Package]:
        if not requirements:
            return []
        files = [f"{each.name} @ {self._finder.path_of(each).as_uri()}" for each in preselected]
        answer = self._solver.solve(uv.ResolveInput(requirements, overrides=files, excluded=list(excluded)))
        tools = [replace(each, layer=layer) for each in (*self._solver.files_for(answer), *preselected)]
        if source := next((each for each in tools if not each.is_wheel), None):
            fix = "Put one in a folder under `wheels`."
            raise Refused("lock.no-wheel", f"the build tool {source.name} has no wheel", fix)
        return tools
