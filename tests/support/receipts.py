"""Whether a command would be answered from its receipt, asked without running it."""

import sys

from support.runner import Kiln

_ASK = "import sys; from kiln.receipt import stored; print(stored.answer(sys.argv[1:]) is not None)"


def holds(runner, *words, **options):
    asking = Kiln(runner.env, runner.cwd, (sys.executable, "-c", _ASK))
    return asking(*words, **options).ok().stdout == "True\n"
