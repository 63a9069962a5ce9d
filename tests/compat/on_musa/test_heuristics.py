"""Real torch.compile runs on the host-memory device, with the templates executed by Triton's interpreter."""

import sys
import types

import host_device
import pytest
import torch
from compat import builds

if torch.__version__ < "2.9":
    pytest.skip("this torch has no template heuristics", allow_module_level=True)

import host_device_inductor  # noqa: F401
from torch._inductor import choices
from torch._inductor.utils import run_and_get_code

import kiln_compat
from kiln_compat import _cache_key, _heuristics
from kiln_compat._activation import NotApplicable
from kiln_compat._vendors import musa
from kiln_compat._vendors.musa import patches

pytestmark = pytest.mark.rehearsal

TEMPLATES_ONLY = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
MM = ("triton::mm", "musa", "mm")
CASES = {
    "mm": (lambda a, b: a @ b, [(40, 48), (48, 24)]),
    "addmm": (lambda c, a, b: torch.addmm(c, a, b, alpha=2, beta=3), [(24,), (40, 48), (48, 24)]),
    "int_mm": (lambda a, b: torch._int_mm(a, b), [(40, 48), (48, 24)]),
    "bmm": (lambda a, b: torch.bmm(a, b), [(2, 40, 48), (2, 48, 24)]),
    "baddbmm": (lambda c, a, b: torch.baddbmm(c, a, b), [(2, 40, 24), (2, 40, 48), (2, 48, 24)]),
    "mm_plus_mm": (lambda a, b, c, d: a @ b + c @ d, [(40, 48), (48, 24)] * 2),
}


@pytest.fixture
def registry():
    entries = _heuristics._registry()
    cache = sys.modules[choices.get_template_heuristic.__module__]._HEURISTIC_CACHE
    before = dict(entries)
    yield entries
    entries.clear(), entries.update(before), cache.clear()


def is_borrowed(*key):
    return isinstance(choices.get_template_heuristic(*key), _heuristics._Pruned)


def compile_case(name, **options):
    function, shapes = CASES[name]
    torch.manual_seed(0)
    torch._dynamo.reset()
    operands = [torch.randint(-5, 6, shape).to(torch.int8 if name == "int_mm" else torch.float32) for shape in shapes]
    compiled = torch.compile(function, fullgraph=True, options={**TEMPLATES_ONLY, **options})
    result, (code,) = run_and_get_code(compiled, *(x.to("musa") for x in operands))
    assert torch.equal(result.cpu(), function(*operands))
    return code


@pytest.mark.parametrize("name", [operator for _, operator in _heuristics._PORTABLE])
def test_every_lent_template_runs(name):
    code = compile_case(name)
    assert code.count("async_compile.triton(") == 1 and "tl.dot(" in code and "extern_kernels." not in code


COMPILE_TWICE = f"""
import sys, kiln_compat, torch_musa, torch, host_device_inductor

def attempt():
    torch._dynamo.reset()
    try:
        torch.compile(lambda a: a @ a, options={TEMPLATES_ONLY})(torch.ones(32, 32, device="musa"))
    except Exception as error:
        return "no choices" if "NoValidChoicesError" in str(error) else error
    return "compiled"

def under_the_given_key(self, *args, keyed=torch._inductor.codecache.FxGraphHashDetails.__init__):
    keyed(self, *args)
    self.kiln_compat = sys.argv[1]

print(attempt())
torch._inductor.codecache.FxGraphHashDetails.__init__ = under_the_given_key
print(attempt())
"""


def test_without_the_patch_it_fails_even_with_a_warm_cache(tmp_path):
    """Each second attempt takes the key of the patched process. It shows that the cache would hide the loss."""
    for switches, expected in [(None, "compiled"), ("-inductor_heuristics", "no choices")]:
        env = {"KILN_COMPAT": switches, "TORCHINDUCTOR_CACHE_DIR": tmp_path}
        done = builds.run(sys.executable, "-c", COMPILE_TWICE, _cache_key.fingerprint(musa.DEVICE), env=env)
        assert done.stdout.splitlines() == [expected, "compiled"]


def test_configurations_are_pruned_to_the_device(monkeypatch):
    offered = []
    allow = _heuristics.Limits.allow

    def spy(limits, config, element_size):
        offered.append((config, allow(limits, config, element_size)))
        return offered[-1][1] and sum(allowed for _, allowed in offered) == 1  # one is enough to run

    monkeypatch.setattr(_heuristics.Limits, "allow", spy)
    monkeypatch.setattr(host_device.properties, "shared_memory_per_block", 24 * 1024, raising=False)
    compile_case("mm", **{"test_configs.max_mm_configs": None})
    assert {allowed for _, allowed in offered} == {True, False}
    for config, allowed in offered:
        needed = 4 * config["num_stages"] * config["BLOCK_K"] * (config["BLOCK_M"] + config["BLOCK_N"])
        assert allowed == (needed <= 24 * 1024)


def test_wide_warps_limit_their_number():
    config = {"BLOCK_M": 16, "BLOCK_N": 16, "BLOCK_K": 16, "num_stages": 1}
    limits = _heuristics.Limits(None, warp_size=128, threads_per_block=1024)
    assert [limits.allow({**config, "num_warps": warps}, 2) for warps in (8, 16)] == [True, False]


def test_limits_come_from_triton_where_torch_musa_has_none(monkeypatch):
    active = types.SimpleNamespace(
        utils=types.SimpleNamespace(get_device_properties=lambda index: {"max_shared_mem": 73728}),
        get_current_target=lambda: types.SimpleNamespace(warp_size=128),
    )
    monkeypatch.setattr("triton.runtime.driver", types.SimpleNamespace(active=active))
    monkeypatch.delattr(host_device.properties, "warp_size")
    assert patches._limits_of(torch.device("musa")) == _heuristics.Limits(73728, 128, 1024)


def test_nothing_is_written_to_the_registry_and_nvidia_only_templates_are_not_lent(registry):
    assert is_borrowed(*MM) and not any(key[1] == "musa" for key in registry)
    nvidia_only = [key for key in registry if key[1] == "cuda" and ("tma" in key[0] or "blackwell" in key[0])]
    assert nvidia_only and not any(is_borrowed(template, "musa", op or "mm") for template, _, op in nvidia_only)


@pytest.mark.parametrize("key", [MM, ("triton::mm", "musa", None), ("triton::mm", None, "mm")], ids=str)
def test_a_late_entry_of_the_vendors_wins(registry, key):
    assert is_borrowed(*MM)
    registry[key] = vendors = type("Vendors", (), {})
    assert type(choices.get_template_heuristic(*MM)) is vendors


def test_other_keys_pass_through(registry):
    registry.update({"no tuple": object, ("triton::mm",): object, ("triton::mm", "cuda", "mm", "extra"): object})
    assert is_borrowed(*MM)
    for key in [("triton::mm", "cpu", "mm"), ("triton::mm", "musa", "scaled_mm"), (None, "musa", None), (1, 2, 3)]:
        assert not is_borrowed(*key)


def test_the_report_of_served_keys(registry):
    assert _heuristics.heuristic_keys("musa")["missing"] == [] == _heuristics.heuristic_keys("npu")["served"]


def test_a_lookup_with_another_signature_is_left_alone(monkeypatch):
    changed = lambda template_name, device_type, op_name, layout: None  # noqa: E731
    monkeypatch.setattr(choices, "get_template_heuristic", changed)
    (patch,) = [patch for patch in musa.PATCHES if patch.name == "inductor_heuristics"]
    monkeypatch.setattr(patch, "state", "pending"), monkeypatch.setattr(patch, "reason", "")
    patch.run()
    (row,) = [row for row in kiln_compat.status() if row["name"] == patch.name]
    assert row["state"] == "skipped" and "(template_name, device_type, op_name, layout)" in row["reason"]
    assert choices.get_template_heuristic is changed


def test_an_untested_torch_is_left_alone(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.raises(NotApplicable, match="not among those tested"):
        patches.borrow_heuristics(musa.DEVICE)


def test_sample_and_attention_trace_as_one_graph(device):
    def step(x, offsets):
        attended = kiln_compat.flash_attn_varlen_func(x, x, x, offsets, offsets, 3, 3, causal=True)
        return kiln_compat.ops.sample(attended[:, 0])

    x, offsets = torch.eye(3, 8).half()[:, None] * 30, torch.tensor([0, 3]).int()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    assert compiled(x.to(device), offsets.to(device)).tolist() == [0, 1, 2]
