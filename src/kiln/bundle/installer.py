"""kiln itself, its libraries and its helper programs, as files from which a site with no network installs them."""

import json
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kiln import __version__
from kiln.bundle import members
from kiln.resolver import uv
from kiln.resolver.wheel_tags import Interpreter
from kiln.selftest import libraries
from kiln.site import tools
from kiln.site.config import Site
from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln.stack.schema import PUBLIC
from kiln.store import download, wheels
from kiln.store.download import Source
from kiln.store.indexes import Indexes
from kiln.util import progress, resources
from kiln.util.errors import Refused
from kiln.util.files import tree
from kiln.util.parallel import in_parallel
from kiln.util.platforms import Platform

_NAME = "torchkiln"
_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_GLIBC = "2.28"
_HELPERS = ["podman", "docker-buildx", "oras", "cosign"]


def files(platforms: set[Platform], site: Site) -> dict[str, Path | bytes]:
    name, wheel = own_wheel()
    with progress.step("gather kiln, its libraries and its helper programs"):
        libraries = {source.file: source for each in sorted(platforms) for source in _libraries(each, site)}
        paths = in_parallel(lambda source: download.fetch(source, site), libraries.values())
        return {
            "kiln/install.py": resources.TEMPLATES / "bundle" / "install_kiln.py",
            f"kiln/wheels/{name}": wheel,
            **{f"kiln/wheels/{path.name}": path for path in paths},
            **_channel(platforms, site),
        }


def own_wheel() -> tuple[str, bytes]:
    """This very kiln, packed from its files: an installed one has no sources to build from."""
    data = (
        resources.IMAGES,
        resources.TEMPLATES,
        resources.OPS,
        resources.COMPAT,
        resources.SELFTEST,
        resources.REFERENCE,
    )
    folders = {
        "kiln": resources.PACKAGE,
        **{f"kiln/_bundled/{each.relative_to(resources.ROOT)}": each for each in data},
    }
    contents = {
        f"{folder}/{name}": path.read_bytes() for folder, root in folders.items() for name, path in tree(root).items()
    }
    contents[f"{_NAME}-{__version__}.dist-info/entry_points.txt"] = b"[console_scripts]\nkiln = kiln.cli:main\n"
    return wheels.make(_NAME, __version__, contents, _requirements())


def _requirements() -> list[str]:
    return [line for line in metadata.requires(_NAME) or [] if "extra" not in str(Requirement(line).marker)]


def _libraries(platform: Platform, site: Site) -> list[Source]:
    """Wheels for whichever Python the site has, in this installation's versions wherever those fit."""
    installed = {canonicalize_name(each.metadata["Name"]): each.version for each in metadata.distributions()}
    for_selftest = {each.name: each.version for each in libraries.locked()}  # so that a build there needs no others
    question = uv.ResolveInput(_requirements(), preferred=dict(installed.items()) | for_selftest)
    sources = Indexes(load(vendors.WITHOUT_CARDS), site)  # the public index is the same for every stack

    def wheel_for(interpreter: Interpreter, name: str, version: str | None) -> Source:
        best = (interpreter.best(offers, SpecifierSet(f"=={version}")) for offers in sources.on_index(PUBLIC, name))
        if source := next(filter(None, best), None):
            return source
        raise Refused("lock.no-wheel", f"{name} {version} has no wheel for {interpreter}", "Use a fuller index.")

    wanted = []
    for interpreter in (Interpreter(python, platform, _GLIBC) for python in _PYTHONS):
        with tempfile.TemporaryDirectory(prefix="kiln-lock-") as scratch:
            answer = uv.solve(question, interpreter, site, Path(scratch)).answer()
        wanted += [(interpreter, name, choice.version) for name, choice in answer.items()]
    return in_parallel(lambda each: wheel_for(*each), wanted)


def _channel(platforms: set[Platform], site: Site) -> dict[str, Path | bytes]:
    """A conda channel that holds just the helpers. Each is solved alone, as it will be installed."""
    subdirs = [platform.conda for platform in sorted(platforms)]
    records = {
        each["url"]: each for subdir in subdirs for name in _HELPERS for each in tools.packages(name, subdir, site)
    }
    sources = [Source(record["fn"], url, record["sha256"]) for url, record in records.items()]
    paths = in_parallel(lambda source: download.fetch(source, site), sources)

    found: dict[str, Path | bytes] = {}
    listings: dict[str, dict[str, Any]] = {
        each: {"packages": {}, "packages.conda": {}} for each in (*subdirs, "noarch")
    }
    for record, path in zip(records.values(), paths, strict=True):
        subdir, file = record["subdir"], record["fn"]
        # The address names this site's mirror, and may hold its password.
        entry = {key: value for key, value in record.items() if key not in ("url", "channel", "fn")}
        listings[subdir]["packages.conda" if file.endswith(".conda") else "packages"][file] = entry
        found[f"{members.CHANNEL}/{subdir}/{file}"] = path
    for subdir, listing in listings.items():
        found[f"{members.CHANNEL}/{subdir}/repodata.json"] = json.dumps(
            {"info": {"subdir": subdir}, **listing}
        ).encode()
    return found
