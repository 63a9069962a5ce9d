"""Getting started, followed from its first command to its last, with a real model and the real CUDA packages."""

import pytest

from support import transcripts
from support.runner import CHECKOUT

PAGE = (CHECKOUT / "docs/getting-started.md").read_text()


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "sentiment").mkdir()
    return made


@pytest.mark.heavy
def test_it_goes_as_the_page_says(lab, folder):
    assert transcripts.follow(PAGE, lab.env, folder) == []


def test_its_first_steps_need_no_engine(kiln, folder):
    assert transcripts.follow(PAGE.partition("\n## Edit it")[0], kiln.env, folder) == []


def test_a_page_that_is_wrong_is_noticed(kiln, folder):
    page = "```console\n$ echo took 12 s in /a/b\ntook 3 s in .../b\ntook a while\n```\n"
    assert transcripts.follow(page, kiln.env, folder) == ["took a while"]
    with pytest.raises(AssertionError):
        transcripts.follow("```console\n$ kiln biuld\n```\n", kiln.env, folder)
