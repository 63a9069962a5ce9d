"""Start-up, switches and the import hook. Toy modules stand where torch would, so these are quick."""

import json
import subprocess
import sys
import textwrap
import venv

import pytest
from compat.builds import ROOT, run

PRELUDE = """
import sys
from kiln_compat import _activation
from kiln_compat._activation import NotApplicable, Patch, activate, status
_activation._patches.clear(), _activation._waiting.clear()
sys.meta_path.remove(_activation._watcher)
"""


@pytest.fixture
def python(tmp_path):
    """Runs a program beside the given modules, with warnings as errors and without site-packages."""

    def call(program, modules=None, **env):
        for name, source in (modules or {}).items():
            (tmp_path / f"{name}.py").write_text(source)
        unset = dict.fromkeys(["KILN_COMPAT", "MUSA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
        env = {**unset, "PYTHONPATH": f"{tmp_path}:{ROOT / 'src'}", **env}
        return run(sys.executable, "-S", "-W", "error", "-c", textwrap.dedent(program), env=env)

    return call


@pytest.fixture
def states(python):
    def call(switches):
        program = "import json, kiln_compat; print(json.dumps(kiln_compat.status()))"
        done = python(program, {"torch": "", "torch_musa": ""}, KILN_COMPAT=switches)
        return {row["name"]: row["state"] for row in json.loads(done.stdout)}

    return call


def test_start_up_loads_nothing_but_itself(python):
    program = """
        import os, sys
        before = set(sys.modules)
        import kiln_compat
        kiln_compat.status()
        print(*sorted(name for name in set(sys.modules) - before if not name.startswith("kiln_compat")))
    """
    assert python(program, {"torch": "", "torch_musa": ""}).stdout.split() == ["__future__"]


def test_the_pth_file_activates_every_process(tmp_path):
    venv.create(tmp_path)
    (site,) = tmp_path.glob("lib/python*/site-packages")
    (site / "kiln_compat").symlink_to(ROOT / "src/kiln_compat")
    command = [tmp_path / "bin/python", "-I", "-B", "-c", "import sys; print('kiln_compat' in sys.modules)"]
    assert subprocess.check_output(command, text=True) == "False\n"
    (site / "kiln_compat.pth").symlink_to(site / "kiln_compat/kiln_compat.pth")
    assert subprocess.check_output(command, text=True) == "True\n"


@pytest.mark.parametrize(
    "order",
    [
        "start(); import core",
        "start(); import plugin",
        "import core; start()",
        "start(); import importlib; importlib.reload(importlib.import_module('core'))",
        "start(); import importlib.util; importlib.util.find_spec('core'); import core",
        "sys.midway = start; import core; status()",
    ],
)
def test_a_patch_runs_once_and_only_on_finished_modules(python, order):
    """The two import each other, as torch and a plugin that it autoloads do."""
    modules = {
        "core": "import sys, plugin\ngetattr(sys, 'midway', int)()\nfinished = True",
        "plugin": "import core\nfinished = True",
    }
    program = f"""
def apply():
    print(sys.modules["core"].finished and sys.modules["plugin"].finished)
    return "done"
def start():
    for _ in range(2):
        activate([Patch("toy", apply, after=("core", "plugin"))])
{order}
print(type(sys.modules["core"].__loader__).__name__, type(sys.modules["core"].__spec__.loader).__name__)
"""
    assert python(PRELUDE + program, modules).stdout.split() == ["True", "SourceFileLoader", "SourceFileLoader"]


def test_a_failing_patch_breaks_neither_the_import_nor_the_next_patch(python):
    program = """
def refuse():
    raise NotApplicable("not here")
activate([Patch(name, apply, after=("toy",)) for name, apply in [("a", lambda: 1 / 0), ("b", refuse), ("c", str)]])
print([row["state"] for row in status()])
import toy
print([tuple(row.values()) for row in status()])
"""
    done = python(PRELUDE + program, {"toy": ""})
    assert done.stdout.splitlines() == [
        str(["pending"] * 3),
        str(
            [("a", "failed", "ZeroDivisionError: division by zero"), ("b", "skipped", "not here"), ("c", "applied", "")]
        ),
    ]
    assert "a failed" in done.stderr


def test_a_module_that_fails_keeps_its_own_error_and_is_patched_on_a_retry(python):
    program = """
activate([Patch("toy", str, after=("toy",)), Patch("absent", str, after=("absent",))])
for attempt in range(2):
    try:
        import toy
    except AttributeError as error:
        print("ready" in str(error))
    print(status()[0]["state"])
    sys.ready = True
try:
    import absent
except ModuleNotFoundError:
    print(status()[1]["reason"])
"""
    lines = python(PRELUDE + program, {"toy": "import sys; sys.ready"}).stdout.splitlines()
    assert lines == ["True", "pending", "applied", "absent is not installed"]


def test_beside_another_hook_that_asks_the_other_finders(python):
    program = """
import importlib.util
class Other:
    busy = False
    def find_spec(self, name, path=None, target=None):
        if name == "toy" and not self.busy:
            self.busy = True
            return importlib.util.find_spec(name)
sys.meta_path.insert(0, Other())
activate([Patch("toy", lambda: print("applied"), after=("toy",))])
import toy
"""
    assert python(PRELUDE + program, {"toy": ""}).stdout == "applied\n"


def test_switches(states):
    default = states("")
    assert (default["log"], default["fast_multinomial"]) == ("pending", "skipped")
    assert states(" -log, +FAST-multinomial") == {**default, "log": "skipped", "fast_multinomial": "pending"}
    assert set(states("off").values()) == {"skipped"}
    assert states("off,+log") == {**states("off"), "log": "pending"}
    assert states("-lgo") == {**default, "KILN_COMPAT": "failed"}


SHOW_CHILD = "import os; os.system('echo ${MUSA_VISIBLE_DEVICES-unset}/${CUDA_VISIBLE_DEVICES-unset}')"


@pytest.mark.parametrize(
    ("musa", "cuda", "expected"),
    [("2,3", "0", "2,3/2,3"), ("", "0", "/"), (None, "0", "unset/0"), ("1", None, "1/unset")],
)
def test_musa_visible_devices_wins_in_children_too(python, musa, cuda, expected):
    variables = {"MUSA_VISIBLE_DEVICES": musa, "CUDA_VISIBLE_DEVICES": cuda}
    assert python(f"import kiln_compat; {SHOW_CHILD}", {"torch_musa": ""}, **variables).stdout == f"{expected}\n"


def test_variables_set_by_the_program_itself(python):
    program = "import os, kiln_compat; os.environ.update(MUSA_VISIBLE_DEVICES='1'); import torch_musa; "
    assert python(program + SHOW_CHILD, {"torch_musa": ""}, CUDA_VISIBLE_DEVICES=0).stdout == "1/1\n"


@pytest.mark.parametrize(("modules", "switches"), [({}, ""), ({"torch_musa": ""}, "-visible_devices")])
def test_variables_stay_for_another_vendor_or_when_switched_off(python, modules, switches):
    variables = {"MUSA_VISIBLE_DEVICES": 1, "CUDA_VISIBLE_DEVICES": 0, "KILN_COMPAT": switches}
    assert python(f"import kiln_compat; {SHOW_CHILD}", modules, **variables).stdout == "1/0\n"
