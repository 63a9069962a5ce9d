"""The workspace default, on the real triton-ascend 3.2.0. No later wheel is public, so 3.6 is that one renamed."""

import json
import sys

import pytest
from compat import builds

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.version_info >= (3, 12), reason="triton-ascend 3.2.0 has no wheel for this Python"),
]

PROGRAM = """
import json, kiln_compat, triton
from triton.backends.compiler import GPUTarget

def options(chip, **given):
    return triton.compiler.compiler.make_backend(GPUTarget("npu", chip, 0)).parse_options(given)

def slots(chip, **given):
    return getattr(options(chip, **given), "set_workspace_multibuffer", "no such option")

(row,) = [row for row in kiln_compat.status() if row["name"] == "workspace_multibuffer"]
report = {"status": f"{row['state']}: {row['reason']}", "default": slots("Ascend910B1")}
"""

KERNEL = """
import triton.language as tl

@triton.jit
def double(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)) * 2)
"""


@pytest.fixture
def report(tmp_path):
    def run(more="", version=None, before="", **env):
        if version:
            (metadata := tmp_path / f"triton_ascend-{version}.dist-info").mkdir()
            (metadata / "METADATA").write_text(f"Name: triton-ascend\nVersion: {version}\n")
        (tmp_path / "main.py").write_text(f"{before}\n{PROGRAM}\n{more}\nprint(json.dumps(report))")
        paths = f"{builds.triton_ascend()}:{builds.ROOT / 'src'}"
        env = {**builds.BYTECODE, "PYTHONPATH": paths, "KILN_COMPAT": None, "TRITON_CACHE_DIR": tmp_path, **env}
        return json.loads(builds.run(sys.executable, tmp_path / "main.py", env=env).stdout.splitlines()[-1])

    return run


def test_from_3_6_small_buffers_get_one_slot(report):
    more = """
report["chips"] = [slots(chip) for chip in ("Ascend910B4", "Ascend910_9382", "Ascend910_9579", "Ascend950PR_9579")]
report["explicit"] = [slots("Ascend910B1", set_workspace_multibuffer=n) for n in (0, 2, 4)]
report["keyed"] = options("Ascend910B1").hash() != options("Ascend910B1", set_workspace_multibuffer=4).hash()
"""
    assert report(more, version="3.6.0.post2") == {
        "status": "applied: set_workspace_multibuffer defaults to 1 on A2 and A3 chips",
        "default": 1,
        "chips": [1, 1, None, None],
        "explicit": [0, 2, 4],
        "keyed": True,
    }


def test_3_2_is_unchanged_though_it_has_the_option(report):
    result = report()
    assert result["default"] is None and result["status"].startswith("skipped: triton-ascend 3.2.0 has an old")


@pytest.mark.parametrize(
    ("version", "cann", "slots"), [("3.2.2.post2", "9.1.0", 1), ("3.2.2", "9.2.1", 1), ("3.2.2", "9.1.0", None)]
)
def test_the_compiler_with_four_slots_comes_with_either(report, tmp_path, version, cann, slots):
    (tmp_path / "latest").symlink_to(tmp_path / f"cann-{cann}")
    assert report(version=version, ASCEND_HOME_PATH=tmp_path / "latest")["default"] == slots


def test_opting_in_reaches_triton_compile_which_inductor_calls(report):
    more = f"""{KERNEL}
class Reached(Exception):
    pass

def add_stages(self, stages, options):
    raise Reached(options.set_workspace_multibuffer)

triton.backends.backends["ascend"].compiler.add_stages = add_stages  # the stages need CANN
source = triton.compiler.ASTSource(double, {{"x": "*fp32"}}, {{"BLOCK": 8}})
try:
    triton.compile(source, target=GPUTarget("npu", "Ascend910B1", 0), options={{"num_warps": 1}})
except Reached as reached:
    report["compiled with"] = reached.args[0]
"""
    assert report(more, KILN_COMPAT="+workspace_multibuffer")["compiled with"] == 1


def test_an_interpreted_launch_is_untouched(report):
    more = f"{KERNEL}\nimport torch\nx = torch.ones(2)\ndouble[(1,)](x, BLOCK=2)\nreport['x'] = x.tolist()"
    result = report(more, version="3.6.0", TRITON_INTERPRET=1)
    assert (result["default"], result["x"]) == (1, [2, 2])


BACKEND = "import triton\nbackend = triton.backends.backends['ascend'].compiler\n"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            "del backend.parse_options.__globals__['NPUOptions'].__dataclass_fields__['set_workspace_multibuffer']",
            "has no option set_workspace_multibuffer",
        ),
        (
            "old = backend.parse_options\nNPUOptions = old.__globals__['NPUOptions']\n"
            "backend.parse_options = lambda self, opts, strict=False: old(self, opts)",
            "is (self, opts, strict), but the patch was written for (self, opts)",
        ),
    ],
    ids=["no-option", "other-signature"],
)
def test_a_backend_that_we_do_not_know_is_untouched(report, change, reason):
    result = report(version="3.6.0", before=BACKEND + change)
    assert result["default"] is None and result["status"].startswith("skipped") and reason in result["status"]
