"""What there is to import: the stack's modules, and the modules and console scripts of what it asked for."""

import os
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from kiln_selftest.inspection import installed, modules
from kiln_selftest.inspection.installed import Package
from kiln_selftest.manifest import Manifest
from kiln_selftest.runner.imports.interpreter import Step


@dataclass(frozen=True)
class Subject:
    """What one check loads: a module, a package's share of a namespace, or a script's entry point."""

    kind: Literal["import", "script"]
    name: str
    steps: tuple[Step, ...]  # none, for a package with no module
    package: Package | None = None
    ancillary: bool = False  # the package is of use without it
    one_of_several: bool = False  # of its package's scripts, and not the one that bears its name
    extras: tuple[str, ...] = ()  # that a script says it needs

    def id(self, tier: str) -> str:
        return f"{tier}.{self.kind}[{self.name}]"

    @property
    def names(self) -> list[str]:
        """A waiver may give either."""
        return list(dict.fromkeys([self.name, self.package.name] if self.package else [self.name]))


def of(manifest: Manifest) -> list[Subject]:
    """torch first, and the scripts last."""
    packages = _with_what_metapackages_stand_for(installed.asked_for(manifest))
    named = ["torch", *filter(None, [manifest.plugin]), *manifest.if_present(manifest.imports)]
    named += manifest.if_present(manifest.device_imports)
    imports = {name: Subject("import", name, (Step.importing(name),)) for name in named}
    for subject in (subject for package in packages for subject in _modules_of(package)):
        if subject.name in named:
            steps = dict.fromkeys([*imports[subject.name].steps, *subject.steps])
            subject = replace(subject, steps=tuple(steps), ancillary=subject.ancillary and len(steps) > 1)
        elif subject.name in imports:  # two packages share a namespace
            subject = replace(subject, name=subject.package.name if subject.package else subject.name)
        imports[subject.name] = subject
    for package in (package for package in packages if not modules.of(package)):
        imports.setdefault(package.name, Subject("import", package.name, (), package))
    scripts = {script.name: script for package in packages for script in _scripts_of(package)}
    return [*imports.values(), *scripts.values()]


def _with_what_metapackages_stand_for(packages: list[Package]) -> list[Package]:
    found = list(packages)
    for package in found:
        if not modules.of(package):
            required = (installed.packages().get(each.name) for each in package.needs())
            found += [each for each in dict.fromkeys(required) if each and each not in found]
    return found


def _modules_of(package: Package) -> list[Subject]:
    names = modules.of(package)
    subjects = []
    for _, members in groupby(names, lambda name: name.partition(".")[0]):
        group = list(members)
        shared = os.path.commonpath([name.replace(".", "/") for name in group]).replace("/", ".")
        is_main = len(names) == 1 or (len(group) == 1 and modules.is_named_for(package, shared))
        subjects.append(Subject("import", shared, tuple(map(Step.importing, group)), package, ancillary=not is_main))
    return subjects


def _scripts_of(package: Package) -> list[Subject]:
    scripts = []
    entries = package.distribution.entry_points.select(group="console_scripts")
    for entry in entries:
        # As the launcher that an installer writes has it.
        statement = f"from {entry.module} import {entry.attr.partition('.')[0]}; {entry.attr}" if entry.attr else ""
        step = Step(entry.module, statement) if statement else Step.importing(entry.module)
        one_of_several = len(entries) > 1 and not modules.is_named_for(package, entry.name)
        script = Subject("script", entry.name, (step,), package, ancillary=True, one_of_several=one_of_several)
        scripts.append(replace(script, extras=tuple(entry.extras)))
    return scripts
