"""Which shipped stack a draft should extend, and what of the project must give way to it."""

import re

from packaging.requirements import Requirement

from kiln.scaffold.draft import Draft, Missing
from kiln.scaffold.project import Project
from kiln.stack import devices, moves
from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln.stack.model import Stack
from kiln.stack.ruleset import RuleSet

# Images and indexes that are for NVIDIA's cards without saying so.
_CUDA = re.compile(r"\bcu\d{3}\b|\bgpu\b|pytorch/pytorch|vllm/vllm-openai(:|$)|lmsysorg/sglang")
_PYTHONS = [f"3.{minor}" for minor in range(10, 15)]


def choose(draft: Draft, asked: list[Requirement]) -> Stack:
    words = re.split(r"[-_/:@]|\.(?=[a-z])", draft.base.lower())
    vendor = vendors.load(_vendor(draft, words, asked))
    served = (name for name in vendor.stacks() if name in words and load(f"{vendor.name}/{name}").service.serve)
    # A bare number in a tag is more likely a version than an alias.
    chips = (word for word in words if word in vendor.chips or (re.search("[a-z]", word) and vendor.has_chip(word)))
    chip = next(chips, None) if len(vendor.chips) > 1 else None
    return load(f"{vendor.name}/{next(served, vendor.default_stack)}", chip=chip)


def _vendor(draft: Draft, words: list[str], asked: list[Requirement]) -> str:
    packages = {each.name for each in asked}
    for name, data in devices.by_clue_order().items():
        is_named = any(re.fullmatch(rf"({name}|{data.runtime.name})[\d.]*", word) for word in words)
        if is_named or packages & {clue.package for clue in data.image.vendor}:
            return name
    if vendors.WITHOUT_CARDS in words or "rocm" in draft.base:
        return vendors.WITHOUT_CARDS
    builds = " ".join([*draft.installs.indexes, *(str(each.specifier) for each in asked)])
    # A lock may hold a torch for each of the project's extras.
    is_for_cuda = _CUDA.search(draft.base) or (_CUDA.search(builds) and "+cpu" not in builds)
    return "cuda" if is_for_cuda else vendors.WITHOUT_CARDS


def python(draft: Draft, project: Project, parent: Stack) -> str | None:
    """None for the parent's, with which its pins were tested. It gives way only to `requires-python`."""

    def is_allowed(release: str) -> bool:
        bounds = [each.version.removesuffix(".*") for each in project.pythons if each.version.startswith(f"{release}.")]
        return any(map(project.pythons.contains, [release, f"{release}.99", *bounds]))

    of_base = re.search(r"\bpy(?:thon)?[:-]?(3\.\d+)", draft.base)
    used = of_base[1] if of_base else project.preferred_python
    if not is_allowed(parent.base.python):
        if allowed := next((each for each in [used, *_PYTHONS] if each in _PYTHONS and is_allowed(each)), None):
            return allowed
        draft.remark("requires-python", Missing(f"kiln's images have Python {_PYTHONS[0]} or newer."))
    elif used and used != parent.base.python:
        keep = f' To keep yours, add python = "{used}".' * (used in _PYTHONS)
        draft.remark(f"Python {used}", f"{parent.id} is tested with {parent.base.python}.{keep}")
    return None


def displaced(draft: Draft, asked: list[Requirement], parent: Stack) -> list[str]:
    """The packages of which the project asks for another version than the vendor's."""
    rules, pins = RuleSet.of(parent.vendor), parent.dependencies.pins
    versions = {each.package: rules.version_beside(pins, each.package) for each in rules.pairings} | pins
    clashes = {each.name: each for each in asked if not _allows(each, versions.get(each.name))}
    for name, each in clashes.items():
        advice = f"{parent.id} has {versions[name]}, so `overrides` sets yours aside. {moves.way_back(parent, each)}"
        draft.remark(f"{name}{each.specifier}", advice.strip())
    return list(clashes)


def _allows(requirement: Requirement, version: str | None) -> bool:
    return not version or requirement.specifier.contains(version, prereleases=True)
