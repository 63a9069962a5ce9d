"""What a lock holds that it would no longer choose, though the stack's own text is the same."""

from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from kiln.formats.lockfile import Package, Target
from kiln.resolver import metadata
from kiln.resolver import projects as local_projects
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.stack.model import Stack
from kiln.stack.ruleset import RuleSet
from kiln.stack.schema import PUBLIC
from kiln.stack.user_requirements import torch_domain_libraries
from kiln.store import by_url
from kiln.store.indexes import WHEEL_FOLDERS, Indexes
from kiln.util.digests import sha256_of
from kiln.util.errors import Unavailable
from kiln.util.files import short_hash


def packages(stack: Stack, target: Target, site: Site | None) -> list[Package]:
    by_urls = (each for each in (*target.packages, *target.source_inputs) if each.url and not each.commit)
    other_query = [each for each in by_urls if by_url.has_other_query(each, stack, site or Site.load())]
    return [*_ruled_out_by_hashes(stack, target), *_replaced_by_folders(stack, target), *other_query]


def projects(stack: Stack, target: Target, site: Site | None) -> Iterator[str]:
    """A backend is asked again once any of the project's files has changed."""
    for path, locked in zip(local_projects.of(stack), target.projects, strict=False):
        if locked.watched and locked.contents != local_projects.contents(stack, path):
            try:
                found = metadata.of_project(stack, path, site or Site.load(), None)
                is_same = (found.version, short_hash(*found.requires)) == (locked.version, locked.requires)
            except (metadata.NeedsImage, Unavailable):
                is_same = local_projects.watched_files(stack, path).startswith(locked.watched)
            if not is_same:
                yield locked.name


def direct_specifiers(stack: Stack) -> dict[str, SpecifierSet]:
    allowed: dict[str, SpecifierSet] = {}
    for requirement in stack.asks_for(stack.dependencies.lines):
        allowed[requirement.name] = allowed.get(requirement.name, SpecifierSet()) & requirement.specifier
    return allowed


def _ruled_out_by_hashes(stack: Stack, target: Target) -> list[Package]:
    """The user's hashes say nothing of the vendor's builds, or of what git gives."""
    if not stack.dependencies.parsed.hashes:
        return []
    vendors_own = {*stack.dependencies.pins, *(each.package for each in RuleSet.of(stack.vendor).pairings)}
    theirs = [each for each in target.packages if each.name not in vendors_own and not each.commit]
    return [each for each in theirs if not stack.dependencies.allows_file(each.name, each.version, each.sha256)]


def _replaced_by_folders(stack: Stack, target: Target) -> Iterator[Package]:
    """Locked files in whose place a lock would now take another wheel from `wheels`."""
    if not stack.dependencies.wheels:
        return
    from kiln.resolver.wheel_tags import Interpreter  # slow to import

    interpreter, direct = Interpreter(stack.base.python, stack.platform, target.base.glibc), direct_specifiers(stack)
    indexes, pinned = Indexes(stack, Site(offline=True)), {*stack.dependencies.pins, *torch_domain_libraries(stack)}
    for package in (each for each in (*target.packages, *target.tools) if each.index in (PUBLIC, WHEEL_FOLDERS)):
        is_direct = package.name in direct and package.name not in pinned and package in target.packages
        offers, exactly = indexes.in_stack_folders(package.name), SpecifierSet(f"=={package.version}")
        best = interpreter.best(offers, direct[package.name] if is_direct else exactly)
        is_other = best and (best.file, sha256_of(local_path(best.url) or Path())) != (package.file, package.sha256)
        if is_other or (offers and best is None and package.index == WHEEL_FOLDERS):
            yield package
