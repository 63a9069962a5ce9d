"""Which layer each resolved package goes to: the slowest-changing one that needs it."""

from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatch

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.resolver.uv import Resolved
from kiln.stack.model import Stack

ORDER = ("torch", "pins", "framework", "user")


def name_in(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def names_in(lines: list[str]) -> list[str]:
    return [name_in(line) for line in lines]


def assign(stack: Stack, answer: Mapping[str, Resolved]) -> dict[str, str]:
    needs = defaultdict(list)
    for name, choice in answer.items():
        for parent in choice.required_by:
            needs[parent].append(name)

    def closure(roots: list[str]) -> set[str]:
        reached, frontier = set(), list(roots)
        while frontier:
            if (name := frontier.pop()) not in reached:
                reached.add(name)
                frontier += needs[name]
        return reached

    # torch's layer leaves out its loosely bound dependencies, which other requirements move.
    runtime = ["torch", *stack.vendor.torch_runtime]
    members = {
        "torch": {name for name in closure(["torch"]) if any(fnmatch(name, pattern) for pattern in runtime)},
        "pins": closure(
            [*stack.dependencies.pins, *names_in([*stack.dependencies.requirements["pins"], *stack.undeclared])]
        ),
        "framework": closure(names_in(stack.dependencies.requirements["framework"])),
        "user": set(answer),
    }
    layers = {name: next(layer for layer in ORDER if name in members[layer]) for name in answer}
    # What an overlay covers must not be installed after it. Each pass settles one level of a stack of overlays.
    for _ in stack.dependencies.overlays:
        for overlay, covered in stack.dependencies.overlays.items():
            if overlay in layers and covered in layers:
                layers[covered] = min(layers[covered], layers[overlay], key=ORDER.index)
    return layers


def chain_to(name: str, answer: Mapping[str, Resolved]) -> str:
    """Who asks for a package, from the top: `vllm -> xgrammar -> triton`."""
    chain = [name]
    while parents := [each for each in answer[chain[0]].required_by if each in answer and each not in chain]:
        chain.insert(0, parents[0])
    return " -> ".join(chain)
