"""Machines that move one alias at once. They share no home, so the lock that kiln keeps there is switched off."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta
from subprocess import CompletedProcess
from unittest import mock

import pytest

from kiln.registry.oras import Repository
from kiln.release import aliases, published
from kiln.site.config import Site
from kiln.util import home, platforms, processes
from kiln.util.errors import Unavailable
from support import shipping

pytestmark = pytest.mark.extended
AMD64, ARM64 = platforms.PLATFORMS


class Machine(Repository):
    """A client of the real registry, with something that happens just before it first writes the alias."""

    def __init__(self, *arguments, meanwhile=None):
        super().__init__(*arguments)
        self.meanwhile = [meanwhile] if meanwhile else []

    def put_manifest(self, manifest, tag=None):
        if tag and self.meanwhile:
            self.meanwhile.pop()()
        super().put_manifest(manifest, tag)


class Fleet:
    def __init__(self, images, registry):
        self.images, self.registry, self.site = images, registry, Site.load()
        self.name, self.alias = f"{registry.host}/kiln/cpu", f"{images.name}-generic"

    def upload(self, platform):
        toy = self.images.make(None, arch=platform.arch)
        shipping.engine_push(self.images.engine, toy, self.registry)
        return self.registry.digest("kiln/cpu", toy.tag)

    def move(self, digest, meanwhile=None):
        image = published.require(Machine(self.name, self.site, meanwhile=meanwhile), digest, None)
        return aliases.move(image, self.alias, "push")

    def held(self):
        manifest = self.registry.manifest("kiln/cpu", self.alias)
        members = [each["digest"] for each in manifest.get("manifests", [])]
        return members or [self.registry.digest("kiln/cpu", self.alias)]

    def history(self, platform):
        return [move.digest for move in aliases.history(Repository(self.name, self.site), self.alias, platform)]


@pytest.fixture
def fleet(pusher, images, plain):
    with mock.patch.dict(os.environ, pusher.env), mock.patch.object(home, "mutex", lambda *_, **__: nullcontext()):
        yield Fleet(images, plain)


class Killed(Exception):
    pass


def kill():
    raise Killed


@pytest.mark.parametrize("earlier", [(), (AMD64, ARM64)], ids=["new alias", "held alias"])
def test_a_move_that_ends_between_our_last_look_and_our_write_is_put_back(fleet, earlier):
    old = [fleet.upload(platform) for platform in earlier]
    for digest in old:
        fleet.move(digest)
    ours, theirs = fleet.upload(AMD64), fleet.upload(ARM64)
    reported = fleet.move(ours, meanwhile=lambda: fleet.move(theirs))
    assert fleet.held() == [ours, theirs]
    assert reported == fleet.registry.digest("kiln/cpu", fleet.alias)
    assert (fleet.history(AMD64), fleet.history(ARM64)) == ([*old[:1], ours], [*old[1:], theirs])


def test_two_platforms_that_write_in_the_same_instant_are_both_kept(fleet):
    for _ in range(3):
        digests, start = [fleet.upload(AMD64), fleet.upload(ARM64)], threading.Barrier(2)

        def move(digest, start=start):
            start.wait()
            return fleet.move(digest)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(move, digests))
        assert fleet.held() == digests


@pytest.mark.parametrize("denials", [2, 100])
def test_a_registry_that_denies_a_blob_for_a_moment_is_asked_again(fleet, monkeypatch, denials):
    digest, run, left = fleet.upload(AMD64), processes.run, iter(range(denials))

    def denying(command, **options):
        if command[1] == "push" and next(left, None) is not None:
            return CompletedProcess(command, 1, "", "manifest blob unknown: blob unknown to registry")
        return run(command, **options)

    monkeypatch.setattr(processes, "run", denying)
    if denials == 2:
        assert fleet.move(digest) == digest
    else:
        with pytest.raises(Unavailable, match="blob unknown"):
            fleet.move(digest)


def test_of_two_moves_on_one_platform_the_later_stands_and_the_other_is_told(fleet):
    ours, theirs = fleet.upload(AMD64), fleet.upload(AMD64)
    with pytest.raises(Unavailable) as refusal:
        fleet.move(ours, meanwhile=lambda: fleet.move(theirs))
    assert refusal.value.findings[0].rule == "alias.overtaken"
    assert fleet.held() == [theirs] == fleet.history(AMD64)


def test_a_killed_move_is_finished_by_another_platform_unless_it_was_taken_back(fleet):
    old, new, newer, other = (fleet.upload(platform) for platform in (AMD64, AMD64, AMD64, ARM64))
    fleet.move(old)
    with pytest.raises(Killed):
        fleet.move(new, meanwhile=kill)
    fleet.move(other)
    assert fleet.held() == [new, other]

    with pytest.raises(Killed):
        fleet.move(newer, meanwhile=kill)
    fleet.move(new)
    fleet.move(other)
    assert (fleet.held(), fleet.history(AMD64)) == ([new, other], [old, new])


def test_what_was_withdrawn_by_hand_does_not_come_back_later(fleet, monkeypatch):
    good, bad, other = fleet.upload(AMD64), fleet.upload(AMD64), fleet.upload(ARM64)
    fleet.move(good)
    fleet.move(bad)
    shipping.tool(fleet.registry, "oras", "tag", f"{fleet.name}@{good}", fleet.alias).check_returncode()
    monkeypatch.setattr(aliases, "_UNDER_WAY", timedelta(0))
    time.sleep(1)  # times are kept to the second
    fleet.move(other)
    assert fleet.held() == [good, other]
