"""The three answers of the rules, through `kiln check`, and the tables' own consistency."""

import re

import pytest

from kiln.formats import lockfile
from kiln.lock.location import beside
from kiln.stack import rules, vendor
from kiln.stack.load import load
from kiln.stack.ruleset import RuleSet
from kiln.util import platforms
from support import toys

MUSA_29 = "2.9.1.post1+musa5.2.0"


@pytest.fixture
def check(tmp_path):
    """Findings by rule, for a stack that extends `parent`."""

    def run(parent, top="", tables="", resolved=None, **pins):
        lines = [f'extends = "{parent}"', top, "[pins]", *(f'{name} = "{pin}"' for name, pin in pins.items()), tables]
        stack = load(str(toys.write(tmp_path / "mine.toml", "\n".join(lines))))
        return {finding.rule: finding for finding in rules.check(stack, resolved or {})}

    return run


def errors(findings):
    return sorted(rule for rule, finding in findings.items() if finding.severity == "error")


def test_a_refusal_exits_1_and_names_the_versions_that_go_together(kiln, tmp_path):
    pins = 'extends = "ascend"\n[pins]\ntorch = "2.12.0"\ntorchvision = "0.27.0"\ntorch_npu = '
    refused = kiln.json("check", toys.write(tmp_path / "bad.toml", pins + '"2.8.0.post2"'))
    assert (refused.status, refused.rules) == (1, ["ascend.torch-pairing"])
    fix = refused.json["findings"][0]["fix"]
    assert "To keep torch 2.12.0, set torch-npu 2.12.0." in fix
    assert "To keep torch-npu 2.8.0.post2, set torch 2.8.0, torchvision 0.23.0" in fix
    kiln("check", toys.write(tmp_path / "good.toml", pins + '"2.12.0"')).ok()


def test_musa_triton_36_is_refused_under_torch_29_only(check):
    refused = check("musa/torch2.9", triton="3.6.0")
    assert errors(refused) == ["musa.triton-pairing"]
    assert "cluster_dims" in refused["musa.triton-pairing"].message
    assert "set triton 3.2.0" in refused["musa.triton-pairing"].fix
    assert not errors(check("musa", triton="3.6.0"))


def test_triton_ascend_320_is_refused_on_cann_9_only(check):
    refused = check("ascend/torch2.9", 'sdk = "9.0.0"\npython = "3.11"', triton_ascend="3.2.0")
    assert errors(refused) == ["ascend.triton-sdk"]
    assert "To keep triton-ascend 3.2.0, set sdk 8.5" in refused["ascend.triton-sdk"].fix
    assert check("ascend/torch2.9", 'sdk = "8.5.0"\npython = "3.11"', triton_ascend="3.2.0") == {}


@pytest.mark.parametrize(
    ("parent", "pins", "moves"),
    [
        ("ascend", {"torch": "2.12.0"}, "torch-npu 2.12.0, torchvision 0.27.0"),
        ("ascend", {"torch": "2.13.0"}, "torch-npu 2.13.0, torchvision 0.28.0, triton-ascend 3.6.0.post2, sdk 9.2.0"),
        ("ascend", {"torch": "2.9.0"}, "torch-npu 2.9.0, torchvision 0.24.0, triton-ascend 3.2.2"),
        ("musa", {"torch": MUSA_29}, f"torch-musa {MUSA_29}, torchvision 0.24.1.post1+musa5.2.0"),
        (
            "musa",
            {"torch": "2.11.0.post1+musa5.2.0"},
            "torch-musa 2.11.0.post1+musa5.2.0, torchvision 0.26.0.post1+musa5.2.0",
        ),
        ("cuda", {"torch": "2.13.0", "torchvision": "0.26.0"}, "triton 3.7.1, torchvision 0.28.0"),
        ("cuda", {"torch": "2.9.1", "torchaudio": "2.11.0"}, "triton 3.5.1, torchaudio 2.9.1, sdk 12.8"),
        ("cpu", {"torch": "2.12.0+cpu", "torchvision": "0.28.0+cpu"}, "torchvision 0.27.0"),
    ],
)
def test_moving_torch_alone_names_the_whole_new_set_which_then_passes(check, parent, pins, moves):
    findings = check(parent, **pins)
    assert errors(findings)
    for rule in errors(findings):
        assert f"To keep torch {pins['torch']}, set {moves}." in findings[rule].fix
    advised = dict(move.replace("-", "_").split() for move in moves.split(", "))
    top = f'sdk = "{advised.pop("sdk")}"' if "sdk" in advised else ""
    assert not errors(check(parent, top, **pins | advised))


@pytest.mark.parametrize(
    ("parent", "top", "pins"),
    [
        ("cpu", "", {"torch": "2.40.0+cpu"}),
        ("cuda", "", {"torch": "2.40.0"}),
        ("cuda", "", {"triton": "9.0.0"}),
        ("ascend", "", {"torch": "2.40.0", "torch_npu": "2.40.0"}),
        ("ascend", "", {"torch_npu": "2.10.0.post99"}),
        ("ascend/torch2.10-post4", "", {"triton_ascend": "9.0.0"}),
        ("ascend", 'sdk = "12.0.T3"', {}),
        ("musa", 'sdk = "6.0.0"', {"torch": "2.40.0+musa6.0.0", "torch_musa": "2.40.0+musa6.0.0"}),
    ],
)
def test_a_release_newer_than_the_tables_is_unlisted_not_refused(check, parent, top, pins):
    findings = check(parent, top, **pins)
    assert not errors(findings)
    assert findings[f"{parent.partition('/')[0]}.unlisted"].severity == "warning"


# Every rule of every book: what trips it, on a stack that is otherwise clean.
TRIPS = [
    ("cpu.torchvision-pairing", "cpu", "", {"torchvision": "0.26.0"}),
    ("cpu.torchaudio-pairing", "cpu", "", {"torchaudio": "2.10.0"}),
    ("cpu.torchcodec-pairing", "cpu", "", {"torchcodec": "0.10.0"}),
    ("cuda.triton-pairing", "cuda", "", {"triton": "3.5.1"}),
    ("cuda.torch-build", "cuda", "", {"torch": "2.11.0+cpu"}),
    ("cuda.chip-kernels", "cuda", 'chip = "sm120"\nsdk = "12.6"', {"torch": "2.7.1", "triton": "3.3.1"}),
    ("cuda.chip-kernels", "cuda", 'chip = "sm120"', {"torch": "2.7.1", "triton": "3.3.1"}),
    ("cuda.chip-kernels", "cuda", 'chip = "sm100"', {"torch": "2.11.0+cu126"}),
    ("cuda.nvcc-runtime", "cuda", "", {"nvidia-cuda-nvcc": "13.5.37", "nvidia-cuda-runtime": "13.0.96"}),
    ("cuda.ctranslate2-cublas", "cuda", 'requirements = ["ctranslate2==4.6.0"]', {}),
    ("musa.torch-pairing", "musa", "", {"torch_musa": "2.11.0.post1+musa5.2.0"}),
    ("musa.torch-build", "musa", "", {"torch": "2.11.0.post2+cpu"}),
    ("musa.triton-pairing", "musa/torch2.9", "", {"triton": "3.6.0"}),
    ("musa.triton-backend", "musa", "", {"triton": "3.6.0"}),
    ("musa.sdk-pairing", "musa", 'sdk = "4.3.6"', {}),
    ("musa.sdk-pairing", "musa/torch2.9", "", {"torch": "2.9.1.post1+musa.4.3.6"}),
    ("musa.sdk-pairing", "musa", "", {"torch": "2.11.0.post2+musa5.1.0"}),
    ("musa.sdk-pairing", "musa", "", {"torch_musa": "2.11.0.post2+musa5.1.0"}),
    ("musa.sdk-pairing", "musa/torch2.13", "", {"torch": "2.13.0.post1+musa20261110"}),
    ("musa.triton-twice", "musa/torch2.13", "", {"triton-musa": "3.6.0+musa5.3.0"}),
    ("musa.numpy", "musa/torch2.13", "", {"numpy": "2.2.0"}),
    ("musa.mkl", "musa/torch2.13", "", {"mkl": "2025.0.0"}),
    ("musa.python-wheels", "musa/torch2.13", 'python = "3.10"', {}),
    ("musa.mate-dynamo", "musa", "", {"mate": "0.2.4"}),
    ("musa.sdk-packages", "musa", 'sdk = "5.3.0"', {}),
    ("musa.numpy", "musa", "", {"numpy": "2.2.0"}),
    ("musa.python-wheels", "musa", 'python = "3.12"', {}),
    ("musa.mkl", "musa", "", {"mkl": "2025.0.0"}),
    ("musa.mate-chip", "musa", 'chip = "s4000"\nchips = ["s4000"]', {"mate": "0.2.7"}),
    ("ascend.torch-pairing", "ascend", "", {"torch_npu": "2.9.0"}),
    ("ascend.torchcodec-pairing", "ascend", "", {"torchcodec": "0.9.1"}),
    ("ascend.torch-build", "ascend", "", {"torch": "2.10.0+cu128"}),
    ("ascend.triton-sdk", "ascend", 'python = "3.11"', {"triton_ascend": "3.2.0"}),
    ("ascend.triton-python", "ascend", 'sdk = "8.5.0"', {"triton_ascend": "3.2.0"}),
    ("ascend.triton-chip", "ascend", 'chip = "310p"\nchips = ["310p"]', {}),
    ("ascend.triton-underneath", "ascend", "", {"triton": "3.5.0"}),
    ("ascend.triton-underneath", "ascend/torch2.9", "", {"triton": "3.6.0"}),
    ("ascend.triton-underneath", "ascend", "", {"triton_ascend": "3.2.0", "triton": "3.2.0"}),
    ("ascend.numpy", "ascend/cann9.2", "", {"numpy": "2.2.0"}),
    ("ascend.numpy", "ascend/torch2.9", "", {"numpy": "2.2.0"}),
    ("ascend.numpy", "ascend", "", {"triton_ascend": "3.2.2.post2", "numpy": "2.2.0"}),
    ("ascend.numpy", "ascend", 'sdk = "8.2.RC1"\nrequirements = ["numpy==2.2.0"]', {}),
    ("ascend.python-wheels", "ascend/torch2.9", 'python = "3.14"', {}),
]


@pytest.mark.parametrize(("rule", "parent", "top", "pins"), TRIPS)
def test_each_rule_trips_with_its_evidence_and_a_fix(check, rule, parent, top, pins):
    finding = check(parent, top, **pins)[rule]
    assert "(source: " in finding.message
    assert finding.fix
    assert check(parent) == {}


def test_no_shipped_rule_lacks_such_a_case():
    def bare(ids):
        return {each.partition(".")[2] if re.search("torch(vision|audio)", each) else each for each in ids}

    shipped = {each for name in vendor.names() for each in RuleSet.of(vendor.load(name)).ids}
    assert bare(each for each in shipped if not each.endswith((".unlisted", ".python"))) == bare(t[0] for t in TRIPS)


def test_what_goes_together_is_left_alone(check):
    blackwell = check("cuda", 'chip = "sm120"\nsdk = "12.8"', torch="2.7.1+cu128", triton="3.3.1")
    assert not errors(blackwell) and not errors(check("cuda", 'sdk = "12.6"', torch="2.7.1", triton="3.3.1"))
    assert check("cuda", resolved={"ctranslate2": "4.6.0", "nvidia-cublas-cu12": "12.9.1.4"}) == {}
    assert "musa.sdk-pairing" not in check("musa", torch="2.11.0.post2+musa5.2.1")
    assert check("musa", 'requirements = ["numpy==2.2.0"]\noverrides = ["numpy"]') == {}


@pytest.mark.parametrize("name", [name for name, path in vendor.all_stacks().items() if beside(path).exists()])
def test_no_shipped_lock_breaks_a_rule(name):
    stack = load(name, platform=platforms.parse("amd64"))
    assert rules.check(stack, lockfile.read(beside(stack.path)).target("linux/amd64", None, None).versions) == []


def test_an_image_with_too_old_a_python_is_refused():
    def judged(python):
        return [each.rule for each in rules.apply(vendor.load("cpu"), {"torch": "2.13.0+cpu", "python": python})]

    assert (judged("3.9"), judged("3.10")) == (["cpu.python"], [])


@pytest.mark.parametrize(("platform", "right", "wrong"), [("amd64", "3.2.0", "3.5.0"), ("arm64", "3.5.0", "3.2.0")])
def test_the_triton_underneath_depends_on_the_platform(platform, right, wrong):
    def judged(triton):
        subjects = {"triton-ascend": "3.2.2", "triton": triton, "platform": f"linux/{platform}"}
        return [each.rule for each in rules.apply(vendor.load("ascend"), subjects)]

    assert (judged(wrong), judged(right)) == (["ascend.triton-underneath"], [])


@pytest.mark.parametrize("name", vendor.names())
def test_no_known_set_breaks_a_rule(name):
    judge = RuleSet.of(vendor.load(name))
    assert judge.known
    assert [finding for known in judge.known for finding in judge.findings(known.versions)] == []


def test_rules_see_what_resolution_chose(check):
    assert errors(check("cuda", resolved={"torchaudio": "2.10.0"})) == ["cuda.torchaudio-pairing"]
    assert check("cuda", resolved={"torchaudio": "2.11.1"}) == {}


def test_what_an_adopted_base_breaks_is_a_warning_and_what_its_pins_break_an_error(check):
    assert check("ascend/vllm", resolved={"numpy": "2.2.0"})["ascend.numpy"].severity == "warning"
    assert errors(check("ascend/vllm", numpy="2.2.0")) == ["ascend.numpy"]


def test_a_waiver_turns_a_refusal_into_a_note_with_its_reason(check):
    findings = check("musa/torch2.9", tables='[waive]\n"musa.triton-pairing" = "eager only"', triton="3.6.0")
    assert findings["musa.triton-pairing"].severity == "note"
    assert "waived: eager only" in findings["musa.triton-pairing"].message
    assert "stack.waiver" not in findings


def test_a_misspelt_waiver_is_pointed_out(check):
    assert "`musa.triton-pairing`" in check("musa", tables='[waive]\n"musa.triton-paring" = "x"')["stack.waiver"].fix


OWN_RULE = """
[[rules]]
id = "site.old-driver"
when = {{ chip = ["a2"] }}
require = {{ sdk = "{}" }}
message = "our A2 nodes run an old driver"
"""


def test_a_stack_adds_rules_of_its_own(check):
    assert errors(check("ascend", tables=OWN_RULE.format("<9.1"))) == ["site.old-driver"]
    assert check("ascend", 'chip = "a3"', OWN_RULE.format("<9.1")) == {}


def test_a_rule_that_cannot_be_read_is_bad_input(kiln, tmp_path):
    result = kiln("check", toys.write(tmp_path / "mine.toml", 'extends = "cpu"' + OWN_RULE.format("9.1")))
    assert result.status == 2
    assert "mine.toml" in result.stderr and "neither a version specifier" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "rule", "advice"),
    [
        (["ascend", "--chip=310p"], "stack.chip", "ascend/torch2.10-post4"),
        (["musa", "--chip=s4000"], "stack.chip", "No shipped stack does"),
        (["musa", "--platform=arm64"], "stack.platform", "linux/amd64"),
    ],
)
def test_an_unsupported_chip_or_platform_is_refused_with_what_would_do(kiln, arguments, rule, advice):
    result = kiln.json("check", "--platform=amd64", *arguments)
    assert result.status == 1
    assert advice in next(each["fix"] for each in result.json["findings"] if each["rule"] == rule)
