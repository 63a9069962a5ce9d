"""The keys of a stack file, and the stack that a chain of such files adds up to. See docs/stacks.md."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kiln.stack.bootstrap import Bootstrap
from kiln.stack.rule_schema import Rule
from kiln.stack.serve import Serve
from kiln.stack.vendor import Vendor
from kiln.util.files import short_hash
from kiln.util.platforms import Platform
from kiln.util.toml import Table

FORMAT = 1
PUBLIC = "public"  # the logical index of everything that is not bound elsewhere
CHECK_PREFIXES = ("image.", "host.", "device.", "serve.")  # of the self-test's ids, which a stack may waive too
PACKAGE_CHECKS = ("image.records", "image.ownership", "image.requirements")  # may be waived as `id[package]`
DTYPES = ("float32", "float16", "bfloat16")  # that the self-test has a tolerance for


class Ops(Table):
    gpu: Literal["required", "optional", "off"] = "off"
    requirements: list[str] = []  # build tools, present in the ops stage only


class Selftest(Table):
    """Passed to the self-test through the manifest. See docs/selftest.md."""

    device: str | None = None
    plugin: str | None = None
    imports: list[str] = []
    device_imports: list[str] = []
    driver_libraries: list[str] = []
    driver_stubs: list[str] = []
    optional_binaries: dict[str, str] = {}
    programs: list[str] = []
    triton_backend: str | None = None
    collective_backend: str | None = None
    tolerances: dict[str, float] = {}
    timeout: float | None = None


class Settings(Table):
    """What a file, or one of its [[when]] tables, can set. In a table, `false` removes the parent's entry."""

    base: str | None = None
    adopt: bool = False
    bootstrap: str | None = None
    sdk: str | None = None
    python: str | None = None
    env_scripts: list[str] = []
    apt: list[str] = []
    requirements: list[str] = []
    requirement_files: list[str] = []
    constraints: list[str] = []
    overrides: list[str] = []
    wheels: list[str] = []
    projects: list[str] = []
    tests: list[str] = []
    kernels: list[str] = []
    skip_bytecode: list[str] = []
    pins: dict[str, str | bool] = {}
    pin_index: dict[str, str | bool] = {}
    provides: dict[str, str | bool] = {}
    overlays: dict[str, str | bool] = {}
    env: dict[str, str | bool] = {}
    paths: dict[str, list[str]] = {}
    waive: dict[str, str] = {}
    rules: list[Rule] = []
    ops: Ops = Ops()
    selftest: Selftest = Selftest()
    serve: Serve | None = None


class When(Settings):
    """Settings for some chips or platforms only."""

    chips: list[str] = []
    platforms: list[str] = []


class StackFile(Settings):
    format: int = FORMAT
    extends: str | None = None
    name: str | None = None
    description: str = ""
    tested: Literal["untested", "rehearsed", "built", "hardware"] = "untested"
    chip: str | None = None
    chips: list[str] = []
    platforms: list[str] = []
    when: list[When] = []


@dataclass(frozen=True)
class Stack:
    """A stack with its parents merged in, for one chip and one platform."""

    path: Path
    lineage: list[Path]  # its parents' files, nearest first
    shipped: bool
    name: str
    description: str
    tested: str
    vendor: Vendor
    chip: str
    chip_origin: str  # how the chip was chosen, in words
    chips: list[str]
    varies_by_chip: bool
    platform: Platform
    platforms: list[str]
    base: str
    bootstrap: Bootstrap | None
    python: str
    pins: dict[str, str]
    pin_index: dict[str, str]
    provides: dict[str, str]
    overlays: dict[str, str]
    requirements: dict[str, list[str]]  # by the layer that they go to
    sdk_env: dict[str, str]  # set before anything is installed
    user_env: dict[str, str]  # set last, so that changing it rebuilds nothing
    settings: Settings  # the rest, merged; paths are absolute

    @property
    def slug(self) -> str:
        """The name as an image tag can hold it."""
        plain = re.sub(r"[^a-z0-9_.]+", "-", self.name.lower()).strip("-.")
        if self.name.isascii() and 0 < len(plain) <= 64:
            return plain
        return f"{plain[:55] or 'stack'}-{short_hash(self.name)[:8]}"

    @property
    def id(self) -> str:
        return f"{self.vendor.name}/{self.slug}"

    def index_of(self, pin: str) -> str:
        return self.pin_index.get(pin, PUBLIC)

    @property
    def chip_facts(self) -> dict[str, Any]:
        return {"name": self.chip, **self.vendor.chips[self.chip].selftest}
