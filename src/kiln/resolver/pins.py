"""Choosing each pin's file from the one index that it is bound to."""

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kiln.resolver.wheel_tags import Interpreter, version_of
from kiln.stack.schema import PUBLIC
from kiln.store.download import Source
from kiln.store.indexes import WHEEL_FOLDERS, Indexes
from kiln.util.errors import Refused, Unavailable


def locate(name: str, version: str, interpreter: Interpreter, indexes: Indexes) -> tuple[Source, str]:
    """The pin's file, and the logical index to lock for it."""
    bound = indexes.stack.dependencies.index_of(name)
    seen: list[Source] = []
    for offers, index in _places(name, version, bound, indexes):
        seen += (offers := [source for source in offers if not source.yanked])
        # `==2.10.0` also matches 2.10.0+cpu, which serves only where there is no plain one.
        exact = [source for source in offers if version_of(source.file) == Version(version)]
        wanted = SpecifierSet(f"=={version}")
        if found := interpreter.best(exact, wanted) or interpreter.best(filter(_is_release, offers), wanted):
            return found, index
    if indexes.site.offline:
        raise Unavailable(
            "fetch.missing",
            f"no local folder has {name} {version}, and --offline was given",
            f'Map its index to a folder in {indexes.site.file_name}: [indexes] {bound} = "...".',
        )
    usable = sorted({version_of(source.file) for source in seen if interpreter.accepts(source.file)})
    offered = ", ".join(map(str, usable[-8:])) or "none"
    raise Refused(
        "lock.pin-missing",
        f"the `{bound}` index has no wheel of {name} {version} for {interpreter}; it offers {offered}",
        f"Pin one of those, or map [indexes] {bound} in {indexes.site.file_name} to a source that has it.",
    )


def _is_release(source: Source) -> bool:
    """Vendors mark nightly builds in the local version, as in 3.6.0+dev20261215."""
    return not re.search(r"dev|nightly|git|20\d{6}", version_of(source.file).local or "")


def _places(name: str, version: str, bound: str, indexes: Indexes) -> Iterator[tuple[list[Source], str]]:
    if bound == PUBLIC:
        yield indexes.in_stack_folders(name), WHEEL_FOLDERS
    # A local version such as +cpu names its build. Without one, a folder's file could be anybody's.
    if Version(version).local:
        yield indexes.in_local_folders(name), bound
    for offers in indexes.on_index(bound, name):
        yield offers, bound
