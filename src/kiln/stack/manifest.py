"""/opt/kiln/manifest.json: what an image was built from. Anyone who has the image or its evidence can read it.

A key of a stack is published only if it is a field here. Fields have defaults, so that earlier images open.
"""

import json
from typing import Any

import msgspec
from msgspec import Struct, inspect

from kiln.formats.lockfile import Base, Target
from kiln.formats.manifest import MANIFEST_FORMAT
from kiln.stack.audit import Policy
from kiln.stack.schema import Selftest
from kiln.stack.service import Download, ImageConfig, Serve, Step, Warm
from kiln.util import toml


class StackRecord(Struct, frozen=True):
    id: str = ""
    vendor: str = ""
    name: str = ""
    description: str = ""
    chip: str = ""
    base: str = ""
    adopt: bool = False
    sdk: str | None = None
    python: str | None = None
    apt: list[str] = []
    env: dict[str, str] = {}  # every variable whose value is known before the build
    paths: dict[str, list[str]] = {}
    pins: dict[str, str] = {}
    overlays: dict[str, str] = {}
    provides: dict[str, str] = {}
    overrides: list[str] = []
    exclude: list[str] = []
    skip_bytecode: list[str] = []
    leave_out: list[str] = []
    strip: list[str] = []
    gpu_ops: str = "off"
    patches: dict[str, dict[str, str]] = {}  # by package and file, a hash
    files: dict[str, str] = {}  # a hash of each entry of [files]
    sources: dict[str, str] = {}  # and of each project, test and kernel
    contents: dict[str, str] | None = None  # the start of the hash of each file in those; None if they are too many
    models: dict[str, str] = {}  # their paths
    mounted_models: list[str] = []  # those that are not baked
    downloads: dict[str, Download] = {}
    steps: list[Step] = []
    image: ImageConfig = ImageConfig()
    starts: list[str] = []  # the entrypoint and command
    serve: Serve | None = None
    warm: Warm | None = None
    selftest: Selftest = Selftest()
    audit: Policy = Policy()
    waive: dict[str, str] = {}


class SelftestConfig(Selftest, forbid_unknown_fields=False):
    chip: dict[str, str] = {}
    device_variable: str | None = None  # chooses the cards of a container
    asked_for: list[str] | None = None  # the packages that the stack names itself
    tests: list[str] = []
    serve_tests: list[str] = []
    kernels: list[str] = []
    waive: dict[str, str] = {}
    shipped_waivers: list[str] = []


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = MANIFEST_FORMAT
    kiln: str
    platform: str
    stack: StackRecord
    lock: Target
    base: Base
    selftest: SelftestConfig = SelftestConfig()

    def encode(self) -> bytes:
        document = msgspec.to_builtins(self)
        document["lock"] = {"packages": [], "projects": [], **document["lock"]}
        return json.dumps(document, indent=1).encode() + b"\n"


def parse(data: bytes, origin: str) -> Manifest:
    document: dict[str, Any] = json.loads(data)
    toml.require_format(document, MANIFEST_FORMAT, origin)
    return toml.convert(_known(document, inspect.type_info(Manifest)), Manifest, origin)


def _known(value: Any, kind: inspect.Type) -> Any:
    """Less the keys that a later release has added, which the tables of a stack file would refuse."""
    for each in kind.types if isinstance(kind, inspect.UnionType) else [kind]:
        each = each.type if isinstance(each, inspect.Metadata) else each
        if isinstance(each, inspect.StructType) and isinstance(value, dict):
            fields = {field.encode_name: field.type for field in each.fields}
            return {key: _known(entry, fields[key]) for key, entry in value.items() if key in fields}
        if isinstance(each, inspect.ListType) and isinstance(value, list):
            return [_known(entry, each.item_type) for entry in value]
    return value
