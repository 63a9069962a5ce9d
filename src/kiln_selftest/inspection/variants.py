"""Families of variants: one library built several times, for each toolkit, instruction set or release of another."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

_TARGET = r"cpu|cuda|cu|gpu|rocm|hip|xpu|hpu|npu|musa|mps|avx|sse|spr|neon|sve|generic|nocublaslt"
# A number (90a too), or a target's name that is not part of a longer word.
_VARYING = re.compile(rf"(?:[-_.]?(?:\d+(?:(?<=\d\d)[af])?(?![a-z])|(?<![a-z])(?:{_TARGET})(?![a-z])))+", re.IGNORECASE)
_SUFFIX = re.compile(r"(\.cpython-[^.]+|\.abi3)?\.so(\.\d+)*$")


def families(names: Iterable[str]) -> list[list[str]]:
    """Those of one package's binaries whose paths differ only in numbers and targets."""
    groups = defaultdict(list)
    for name in names:
        groups[_VARYING.sub("", _stem(name))].append(name)
    return [group for group in groups.values() if are_several(group)]


def are_several(names: list[str]) -> bool:
    """libfoo.so and libfoo.so.1 are one library."""
    return len(set(map(_stem, names))) > 1


def is_pattern_for_variants(pattern: str) -> bool:
    """`libcodec_*` stands for the variants of a library, and `plugins/*` for whatever a folder holds."""
    return not os.path.basename(pattern).startswith(("*", "lib*"))


def is_built_for(name: str, device: str) -> bool:
    """Whether what varies in the name is this device's toolkit, as in _cuda130 and _cu13."""
    words = {word for part in _VARYING.findall(_stem(name)) for word in re.findall("[a-z]+", part.lower())}
    return device in {"cuda" if word == "cu" else word for word in words}


def _stem(name: str) -> str:
    return _SUFFIX.sub("", name)
