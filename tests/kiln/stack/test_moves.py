import pytest

from kiln.stack import moves
from kiln.stack.load import load
from support.toys import write


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ('extends = "cpu"\nrequirements = ["torch==2.8.0+cu126"]', 'To keep yours, add pins.torch = "2.8.0+cpu".'),
        ('extends = "cuda"\nrequirements = ["torch==2.8.0"]', '"2.8.0", and pin the triton that goes with it.'),
        ('extends = "cpu"\nprojects = ["."]', "write that as pins.torch."),
        ('extends = "cpu"\nrequirements = ["torch>=2.8"]', None),
        ('extends = "cpu"\nrequirements = ["torch==2.13.0+cu126"]', None),
    ],
)
def test_a_failure_can_name_the_torch_that_was_set_aside(tmp_path, keys, fix):
    write(tmp_path / "pyproject.toml", "")
    stack = load(str(write(tmp_path / "mine.toml", f'{keys}\noverrides = ["torch"]')))
    assert [each.fix.endswith(fix) for each in moves.as_suspects(stack)] == [True] * bool(fix)
