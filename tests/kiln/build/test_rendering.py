"""Every shipped stack, for every chip and platform: clean under the rules and hadolint, and as it was reviewed.

After a change to a template or a stack, run with KILN_UPDATE_GOLDEN=1 and review the difference.
"""

import difflib
import os
from pathlib import Path

import pytest

from kiln import __version__
from kiln.build.plan import plan
from kiln.formats.lockfile import Base, Target
from kiln.stack import rules, vendor
from kiln.stack.load import load
from kiln.util import platforms
from support import toys
from support.hadolint import hadolint
from support.runner import CLOSED

GOLDEN = Path(__file__).parent / "golden"
STACKS = list(vendor.all_stacks())


def variants(name):
    """The default chip on amd64 first."""
    first = load(name, platform=platforms.parse("amd64"))
    chips = sorted(first.hardware.chips, key=lambda chip: chip != first.chip)
    return [
        load(name, chip=chip, platform=platforms.parse(each)) for each in first.hardware.platforms for chip in chips
    ]


def dockerfile(stack, base=None):
    return (
        plan(stack, base and Target(stack.platform.name, {}, base))
        .dockerfile()
        .replace(f'version="{__version__}"', 'version="..."')
    )


def expanded(name):
    """One whole Dockerfile, then the lines that each other chip and platform removes from it and adds to it."""
    first, *others = (dockerfile(stack) for stack in variants(name))
    return first + "".join(f"\n{difference(first, other)}" for other in others)


def difference(first, other):
    lines = difflib.unified_diff(first.splitlines(keepends=True), other.splitlines(keepends=True), n=0)
    return "".join(line for line in list(lines)[2:] if line[0] in "+-")


def golden_path(name):
    return GOLDEN / f"{name.replace('/', '-')}.txt"


@pytest.mark.parametrize("name", STACKS)
def test_every_variant_is_known_good(name):
    assert [each for stack in variants(name) for each in rules.check(stack) if "(waived: " not in each.message] == []


@pytest.mark.parametrize("name", STACKS)
def test_every_variant_renders_as_reviewed(name):
    if os.environ.get("KILN_UPDATE_GOLDEN"):
        toys.write(golden_path(name), expanded(name))
    assert expanded(name) == golden_path(name).read_text()


def test_a_line_that_one_variant_drops_shows_in_the_golden_text():
    whole = dockerfile(load("ascend"))
    assert difference(whole, whole.replace("ENTRYPOINT []\n", "")) == "-ENTRYPOINT []\n"


def test_no_golden_file_has_outlived_its_stack():
    assert set(GOLDEN.iterdir()) == set(map(golden_path, STACKS))


@pytest.mark.extended
def test_hadolint_finds_nothing(tmp_path):
    texts = {f"{s.vendor.name}-{s.slug}-{s.chip}-{s.platform.arch}": dockerfile(s) for n in STACKS for s in variants(n)}
    locked = Base("registry", "2.35", digest=f"sha256:{'0' * 64}", env={"PATH": "/sdk/bin:/usr/bin"})
    with_project = toys.write(tmp_path / "mine.toml", 'extends = "ascend"\nprojects = ["."]')
    texts["locked-with-a-project"] = dockerfile(load(str(with_project)), locked)
    assert hadolint(toys.write(tmp_path / name, text) for name, text in texts.items()) == []
    assert hadolint([toys.write(tmp_path / "control", dockerfile(load("cpu")) + "RUN cd /tmp && sudo true\n")])


@pytest.mark.parametrize("name", ["musa", "musa/vllm"])
def test_no_build_step_sees_the_cards(name):
    lines = dockerfile(load(name)).splitlines()
    steps = [number for number, line in enumerate(lines) if line.startswith("RUN")]
    blank, given = (number for number, line in enumerate(lines) if "MTHREADS_VISIBLE_DEVICES=" in line)
    assert blank < steps[0] and steps[-1] < given
    assert '=""' in lines[blank] and '="all"' in lines[given]


def test_a_stack_may_choose_its_own_version_of_an_sdk_package(tmp_path):
    stack = toys.write(tmp_path / "mine.toml", 'extends = "musa"\napt = ["libmthreads-compute=5.2.1"]')
    text = dockerfile(load(str(stack)))
    assert "libmthreads-compute=5.2.1" in text and "libmthreads-compute=5.2.0" not in text
    assert "musa-mualg-5-2=1.17.2" in text


@pytest.mark.parametrize("name", ["musa", "ascend"])
def test_rendering_needs_no_network_engine_or_lock(kiln, name):
    proxy = f"http://{CLOSED}"
    result = kiln("render", name, "--platform=amd64", env={"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy}).ok()
    assert f"ARG BASE={load(name).base.image}\n" in result.stdout
