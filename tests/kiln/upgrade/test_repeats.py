import pytest

from kiln.upgrade.repeats import Repeats
from kiln.util.errors import Refused


class Image:
    """Each run fails the checks that are the letters of the next word."""

    def __init__(self, *results):
        self.results, self.runs = iter(results), []

    def __call__(self, checks):
        self.runs.append("whole" if checks is None else "narrow")
        return dict.fromkeys(next(self.results), "")


def test_a_steady_failure_is_confirmed_by_its_own_checks():
    repeats, image = Repeats(), Image("a", "a", "a")
    assert list(repeats.steady(image, None)) == ["a"]
    assert (image.runs, repeats.flaky, repeats.can_narrow) == (["whole", "narrow", "narrow"], set(), True)


def test_a_flaky_check_is_named_and_the_whole_self_test_must_still_pass():
    repeats, image = Repeats(), Image("a", "", "")
    assert not repeats.steady(image, None)
    assert (image.runs[-1], repeats.flaky) == ("whole", {"a"})
    assert list(repeats.steady(Image("ab", "ab", "ab"), ["a", "b"])) == ["b"]
    with pytest.raises(Refused, match="flaky: a"):
        repeats.steady(Image("a", "a", "a"), None)


def test_a_check_that_fails_only_among_the_others_is_not_flaky():
    repeats = Repeats()
    assert list(repeats.steady(Image("a", "", "a", "a"), None)) == ["a"]
    assert (repeats.flaky, repeats.can_narrow) == (set(), False)
