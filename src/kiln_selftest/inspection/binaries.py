"""What is wrong with each installed binary, and how much that matters.

Wheels hold more than they load: a build for each GPU toolkit, and plug-ins for libraries that few have.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatch

from packaging.utils import canonicalize_name

from kiln_selftest import vendors
from kiln_selftest.inspection import cures, installed, loader, modules, variants
from kiln_selftest.inspection.linkage import Linkage, describe_symbols, is_torch_symbol
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import Declared, list_faults

_SHARED = re.compile(r"\.so(\.\d+)*$")
_FOR_ANOTHER_PYTHON = re.compile(rf"\.cpython-(?!{sys.version_info[0]}{sys.version_info[1]}\D)")
_NAMED_AS_EXTENSION = re.compile(r"\.(cpython-[^/]+|abi3)\.so$|^(?!lib)\w+\.so$")
_OPS = "kiln-compat"


class Weight(IntEnum):
    NONE = 0
    WARNS = 1
    FAILS = 2


@dataclass(frozen=True)
class Fault:
    text: str
    package: str
    library: str = ""  # that is missing
    symbols: tuple[bytes, ...] = ()  # that nothing defines


class Binaries:
    """Binaries are known by their names in RECORD."""

    def __init__(self, manifest: Manifest, env: Mapping[str, str]) -> None:
        self._manifest = manifest
        self._owners: dict[str, str] = {}
        paths = {}
        for package in installed.of_the_stack(manifest):
            for file in package.files:
                if _SHARED.search(file.name) and not _FOR_ANOTHER_PYTHON.search(file.name):
                    paths[file.name], self._owners[file.name] = file.path, package.name
        for path in map(str, manifest.ops_folder.rglob("*.so") if manifest.ops_folder else []):
            paths[path], self._owners[path] = path, _OPS
        self._linkage = Linkage(paths, env)
        self.names = {path: name for name, path in paths.items() if self._is_for_this_machine(name)}  # by path

        self.drivers: set[str] = set()
        own_faults = {name: list(self._own_faults(name)) for name in self.names.values()}
        faults = {name: self._faults_on_loading(name, own_faults) for name in self.names.values()}
        self.broken = {name: found for name, found in faults.items() if found}

        self._by_package = defaultdict(list)
        for name in self.names.values():
            self._by_package[self._owners[name]].append(name)
        self._linked_to = {path for name in self._linkage.binaries for path in self._linkage.loaded_with(name)}
        self._essential, self._asked_for = _essential(manifest), _asked_for(manifest)

    def weighed_faults(self) -> dict[Fault, Weight]:
        """A library's fault weighs as much as the weightiest binary that it stops from loading."""
        weights: dict[Fault, Weight] = {}
        for name, faults in self.broken.items():
            weight = self.weight_of(name)
            weights |= {fault: max(weight, weights.get(fault, weight)) for fault in faults}
        return weights

    def weight_of(self, name: str) -> Weight:
        """How much it matters that a binary would not load, before any import is seen to want it."""
        package = self._owners[name]
        asked_for, none_loads = package in self._asked_for, self._no_variant_loads(name)
        # A wheel of libraries alone, such as MKL's, has no code that would choose a variant.
        if none_loads and asked_for and modules.of(installed.packages()[package]):
            return Weight.FAILS
        if self._is_optional(name):
            return Weight.NONE
        if package in self._essential:
            return Weight.FAILS
        if none_loads:
            return Weight.WARNS
        if family := self._family_of(name):
            ours = [each for each in family if variants.is_built_for(each, self._manifest.device)]
            is_stranded = self._all_broken(ours if name in ours else family)
            return Weight.WARNS if is_stranded else Weight.NONE
        if self._is_for_another_torch(name):
            return Weight.FAILS
        if not self._is_extension(name):
            is_plug_in = name in self._linkage.damaged or self._linkage.binaries[name].path not in self._linked_to
            return Weight.WARNS if asked_for and is_plug_in else Weight.NONE
        no_extension_loads = self._all_broken(filter(self._is_extension, self._by_package[package]))
        return Weight.FAILS if asked_for and no_extension_loads and not self._is_for_a_gpu(name) else Weight.WARNS

    def weight_on_import(self, name: str, loaded: set[str]) -> Weight:
        """The same for one that an import tried to load and went on without. `loaded` is what it did load."""
        package = self._owners[name]
        is_probe = self._is_for_a_gpu(name) and not self._no_variant_loads(name)
        if is_probe or self._is_optional(name) or loaded.intersection(self._family_of(name)):
            return Weight.NONE
        if package in self._asked_for and loaded.isdisjoint(self._by_package[package]):
            return Weight.FAILS
        return Weight.NONE if self.weight_of(name) else Weight.WARNS  # the image tier's word is not repeated

    def judge(self, weights: Mapping[Fault, Weight]) -> None:
        """End a check by these faults, if there are any."""
        failing, warning = (
            sorted((fault for fault in weights if weights[fault] is weight), key=lambda fault: fault.text)
            for weight in (Weight.FAILS, Weight.WARNS)
        )
        tolerated = sorted({fault.text for fault in weights if weights[fault] is not Weight.FAILS})
        if failing:
            faults = {fault.text: [fault.package] for fault in failing}
            fix, libraries = self._fix(failing), cures.system_libraries(fault.library for fault in failing)
            detail = list_faults(list(faults), fix)
            raise Declared("failed", detail, faults=faults, fix=fix, tolerated=tolerated, missing_libraries=libraries)
        if warning:
            fix = "if your service uses that part, " + self._fix(warning)
            fix += "; if not, name the binary under [selftest.optional_binaries]"
            texts = list(dict.fromkeys(fault.text for fault in warning))
            detail = f"Parts that seem optional would not load:\n{list_faults(texts, fix, limit=8)}"
            raise Declared("warned", detail, fix=fix, tolerated=tolerated)
        if tolerated:
            raise Declared("passed", "", tolerated=tolerated)

    def _fix(self, faults: list[Fault]) -> str:
        libraries = defaultdict(list)
        for fault in (fault for fault in faults if fault.library):
            libraries[fault.package].append(fault.library)
        fixes = [fix for name in libraries for fix in cures.for_libraries(libraries[name], [name], self._manifest)]
        if any(fault.symbols for fault in faults):
            fixes.append(cures.OTHER_TORCH)
        if any(not fault.symbols and not fault.library for fault in faults):
            fixes.append("install a wheel that is whole and was built for this base")
        needing_one = (name for name, own in self.broken.items() if set(own) & set(faults))
        if name := next(filter(self._no_variant_loads, needing_one), None):
            fixes.insert(0, f"one variant of {name} must load, and none does")
        return "; ".join(dict.fromkeys(fixes))

    def _is_for_this_machine(self, name: str) -> bool:
        return name in self._linkage.binaries or name in self._linkage.damaged

    def _own_faults(self, name: str) -> Iterator[Fault]:
        package = self._owners[name]
        if name in self._linkage.damaged:
            yield Fault(f"{name} is damaged: {self._linkage.damaged[name]}", package)
            return
        for version, library in self._linkage.missing_versions(name):
            yield Fault(f"{library} is too old: {name} needs {version}", package)
        if symbols := self._linkage.missing_symbols(name):
            yield Fault(f"{name} has unresolved symbols: {describe_symbols(symbols)}", package, symbols=tuple(symbols))

    def _faults_on_loading(self, name: str, own_faults: dict[str, list[Fault]]) -> list[Fault]:
        faults = list(own_faults[name])
        if name in self._linkage.damaged:
            return faults
        for path in self._linkage.loaded_with(name):
            faults += own_faults.get(self.names.get(path, ""), [])
        for library, path in self._linkage.missing_libraries(name):
            asker = self.names.get(path, path)
            if loader.matches(library, self._manifest.driver_libraries):
                self.drivers.add(library)
            else:
                package = self._owners.get(asker, self._owners[name])
                faults.append(Fault(f"{library} is not found; {asker} needs it", package, library))
        if any(cures.foreign_toolkit(fault.library, self._manifest) for fault in faults):
            return [fault for fault in faults if not fault.symbols]  # those are in the libraries that it lacks
        return faults

    def _family_of(self, name: str) -> list[str]:
        return next((each for each in variants.families(self._by_package[self._owners[name]]) if name in each), [])

    def _no_variant_loads(self, name: str) -> bool:
        # Kernels for several chips of a GPU that the stack does not have are no alternatives here.
        families = [] if self._is_extension(name) and self._is_for_a_gpu(name) else [self._family_of(name)]
        for pattern in filter(variants.is_pattern_for_variants, self._manifest.optional_binaries):
            families.append([each for each in self._by_package[self._owners[name]] if fnmatch(each, pattern)])
        return any(name in family and variants.are_several(family) and self._all_broken(family) for family in families)

    def _all_broken(self, names: Iterable[str]) -> bool:
        return all(name in self.broken for name in names)

    def _is_optional(self, name: str) -> bool:
        return loader.matches(name, list(self._manifest.optional_binaries))

    def _is_extension(self, name: str) -> bool:
        binary = self._linkage.binaries.get(name)
        entry = f"PyInit_{name.rpartition('/')[2].partition('.')[0]}".encode()
        return bool(_NAMED_AS_EXTENSION.search(name) or (binary and entry in binary.defined))

    def _is_for_another_torch(self, name: str) -> bool:
        faults = self.broken[name]
        has_its_libraries = not any(fault.library for fault in faults)
        return has_its_libraries and any(is_torch_symbol(symbol) for fault in faults for symbol in fault.symbols)

    def _is_for_a_gpu(self, name: str) -> bool:
        """Another vendor's, that is: many packages hold kernels for one, and work without."""
        return any(cures.foreign_toolkit(fault.library, self._manifest) for fault in self.broken[name])


def _essential(manifest: Manifest) -> set[str]:
    """The packages whose every binary must load: torch with its runtime, the vendor's plugin, and the pins."""
    names = ["torch", _OPS, *manifest.torch_layer, *manifest.pins, *vendors.packages()]
    return set(map(canonicalize_name, [*names, *["triton"] * manifest.has_triton]))


def _asked_for(manifest: Manifest) -> set[str]:
    """Where no stack says, those packages that nothing else requires."""
    if manifest.asked_for is not None:
        return {package.name for package in installed.asked_for(manifest)}
    packages = installed.of_the_stack(manifest)
    required = {each.name for package in packages for each in package.requires}
    return {package.name for package in packages if package.name not in required and modules.of(package)}
