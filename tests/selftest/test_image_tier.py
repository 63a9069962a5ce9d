"""Each fault is planted in a toy image that passes without it."""

import json
import shutil

import pytest

from support.toy_image import PUBLIC_PYTHON

pytestmark = pytest.mark.slow

UPSTREAM = {"triton/__init__.py": "upstream = 1", "triton/backends/nvidia/compiler.py": ""}
ASCEND = {"triton/__init__.py": "ascend = 1", "triton/backends/ascend/compiler.py": ""}
FILE_CHECKS = "records or ownership or triton-backend or pins or requirements"


def outcomes(result):
    return {check["id"].removeprefix("image."): check["outcome"] for check in result.report["checks"]}


def failed(result):
    return {name for name, outcome in outcomes(result).items() if outcome == "failed"}


@pytest.mark.skipif(not PUBLIC_PYTHON, reason="no Python here is open to other users")
def test_a_sound_image_passes_without_importing_torch(image):
    image.install("torch", "2.13.0+cpu", {"torch/__init__.py": "import os; os.abort()"}, ["helper>=1"])
    image.install("helper", "1.0")
    caches = {"TORCHINDUCTOR_CACHE_DIR": "/tmp/inductor", "NOTE": "a b $c"}
    image.stack |= {"pins": {"torch": "2.13.0"}, "env": {**caches, "MTHREADS_VISIBLE_DEVICES": "all"}}
    image.env |= {**caches, "MTHREADS_VISIBLE_DEVICES": "0"}
    result = image.test("image")
    assert (failed(result), result.status, result.report["verdict"]) == (set(), 0, "partial")
    assert result.report["environment"]["packages"] == {"helper": "1.0", "torch": "2.13.0+cpu"}

    (image.site / "helper.py").chmod(0o600)
    assert "helper.py" in image.test("image", "permissions").detail("image.permissions", "failed")


def test_packages_that_differ_from_the_stack(image):
    image.install("torch", "2.12.0", requires=["sympy[fast]", "numpy<2", "absent; python_version < '3'"])
    image.install("sympy", "1.0", requires=["gmpy; extra == 'fast'", "docs; extra == 'docs'"])
    image.install("numpy", "2.1")
    image.install("stowaway", "1.0", locked=False)
    image.locked["lost"] = "3"
    image.stack |= {"pins": {"torch": "2.13.0", "torch-npu": "2.13.0"}, "python": "3.1"}
    result = image.test("image", "pins or lock or requirements")

    pins = result.detail("image.pins", "failed")
    assert all(text in pins for text in ("torch 2.12.0", "torch-npu is not installed", "but 3.1 is pinned"))
    assert result["image.lock"]["faults"] == [
        "lost is not installed, but 3 is locked",
        "stowaway 1.0 is installed, but not locked",
    ]
    assert result["image.requirements"]["faults"] == [
        "sympy 1.0 requires gmpy, but it is not installed",
        "torch 2.12.0 requires numpy<2, but 2.1 is installed",
    ]

    image.stack["overrides"] = ["numpy>=2", "gmpy<0; python_version < '3'"]
    image.install("gmpy", "1.0")
    assert not failed(image.test("image", "requirements"))


def test_provides_satisfies_a_requirement_and_forbids_the_original(image):
    image.install("triton-ascend", "3.2.0", ASCEND)
    image.install("vllm", "1.0", requires=["triton==3.6.0"])
    assert failed(image.test("image", FILE_CHECKS)) == {"requirements"}
    image.stack["provides"] = {"triton-ascend": "triton"}
    assert not failed(image.test("image", FILE_CHECKS))

    image.install("triton", "3.6.0", UPSTREAM)
    result = image.test("image", FILE_CHECKS)
    assert failed(result) == {"pins", "ownership", "records"}
    assert "triton-ascend 3.2.0 has changed 1 file: triton/__init__.py" in result["image.records"]["detail"]


def test_an_excluded_package_need_not_be_there_and_may_not(image):
    image.install("whisper", "1.0", requires=["triton>=2"])
    assert failed(image.test("image", "requirements or pins")) == {"requirements"}
    image.stack["exclude"] = ["triton"]
    assert not failed(image.test("image", "requirements or pins"))
    image.install("triton", "3.6.0", UPSTREAM)
    assert failed(image.test("image", "requirements or pins")) == {"pins"}


def test_an_overlay_must_come_last_and_match_what_it_covers(make_image):
    def overlaid(*order, under="3.6.0"):
        image = make_image()
        image.stack["overlays"] = {"triton-ascend": "triton"}
        image.selftest["triton_backend"] = "ascend"
        wheels = {"triton": (under, UPSTREAM), "triton-ascend": ("3.6.0", ASCEND, ["triton==3.6.0"])}
        for name in order:
            image.install(name, *wheels[name])
        return image

    sound = overlaid("triton", "triton-ascend")
    assert not failed(sound.test("image", FILE_CHECKS))
    assert failed(overlaid("triton-ascend", "triton").test("image", FILE_CHECKS)) == {"records"}
    assert failed(overlaid("triton", "triton-ascend", under="3.5.0").test("image", FILE_CHECKS)) == {"requirements"}

    del sound.stack["overlays"]
    assert failed(sound.test("image", FILE_CHECKS)) == {"ownership", "records"}
    assert not failed(sound.test("image", FILE_CHECKS, foreign=True))


def test_a_lost_file_and_a_second_copy(image):
    image.install("helper", "1.0")
    (image.site / "helper.py").unlink()
    image.write(image.site / "helper-0.9.dist-info/METADATA", "Name: helper\nVersion: 0.9\n")
    (image.site / "helper-0.9.dist-info/RECORD").write_text((image.site / "helper-1.0.dist-info/RECORD").read_text())
    result = image.test("image", "records or ownership")
    assert "lost 1 file: helper.py" in result.detail("image.records", "failed")
    assert "installed twice" in result.detail("image.ownership", "failed")


@pytest.mark.parametrize(("backend", "outcome"), [("mtgpu", "passed"), ("nvidia", "failed")])
def test_only_the_backend_tells_two_tritons_apart(image, backend, outcome):
    image.install("triton", "3.2.0", {"triton/__init__.py": "", f"triton/backends/{backend}/compiler.py": ""})
    image.selftest["triton_backend"] = "mtgpu"
    assert backend in image.test("image", "triton-backend").detail("image.triton-backend", outcome)


def test_a_plugin_for_another_torch_is_named_by_its_symbols(image):
    def install_torch(version, function):
        library = image.library("build/libtorch_cpu.so", f"namespace torch::autograd {{ void {function}() {{}} }}")
        image.install("torch", version, {"torch/lib/libtorch_cpu.so": library.read_bytes()})
        return library

    torch = install_torch("2.10.0", "deleteNode")
    driver = image.library("build/libascend_hal.so", "void hal() {}")
    source = "void hal(); namespace torch::autograd { void deleteNode(); void f() { deleteNode(); hal(); } }"
    plugin = image.library("build/libtorch_npu.so", source, torch, driver)
    image.install("torch-npu", "2.10.0", {"torch_npu/lib/libtorch_npu.so": plugin.read_bytes()})
    image.selftest["driver_libraries"] = ["libascend_hal.so*"]
    assert not failed(image.test("image", "libraries or symbols"))

    install_torch("2.13.0", "freeNode")
    (fault,) = image.test("image", "symbols")["image.symbols"]["faults"]
    assert fault.endswith("unresolved symbols: _ZN5torch8autograd10deleteNodeEv (torch::autograd::deleteNode)")


def test_libraries_of_the_sdk(image):
    def check():
        return image.test("image", "libraries or shell-only")

    driver = image.library("driver/libascend_hal.so")
    atb = image.library("sdk/libatb.so", "", driver)
    image.install("torch-npu", "1", {"torch_npu/lib/libop_plugin_atb.so": image.library("x.so", "", atb).read_bytes()})
    image.write(".bashrc", f'export LD_LIBRARY_PATH="{atb.parent}:$LD_LIBRARY_PATH"\n')
    result = check()
    assert "libatb.so is not found; torch_npu/lib/libop_plugin_atb.so" in result.detail("image.libraries", "failed")
    assert str(atb.parent) in result.detail("image.shell-only-paths", "warned")

    image.env["LD_LIBRARY_PATH"] = str(atb.parent)
    assert f"libascend_hal.so is not found; {atb} needs it" in check().detail("image.libraries", "failed")
    image.selftest["driver_libraries"] = ["libascend_hal.so*"]
    assert set(outcomes(check()).values()) == {"passed"}

    atb.unlink()
    assert failed(check()) == {"libraries"}
    image.selftest["optional_binaries"] = {"torch_npu/lib/*_atb.so": "never loaded"}
    assert not failed(check())


def test_a_library_that_is_too_old_and_one_that_is_cut_short(image):
    def runtime(version):
        script = image.write("versions", f"{version} {{ global: f; }};")
        return image.library("sdk/libruntime.so", 'extern "C" void f() {}', f"-Wl,--version-script={script}")

    source = 'extern "C" void f(); void g() { f(); }'
    module = image.library("m.so", source, runtime("SDK_2"), f"-Wl,-rpath,{image.folder}/sdk").read_bytes()
    image.install("module", "1", {"m.so": module})
    assert not failed(image.test("image", "libraries or symbols"))

    runtime("SDK_1")
    image.install("cut", "1", {"cut.so": module[:3000]})
    detail = image.test("image", "libraries").detail("image.libraries", "failed")
    assert "libruntime.so is too old: m.so needs SDK_2" in detail
    assert "cut.so is damaged" in detail


def test_toolchain_and_environment(image):
    image.selftest["programs"] = ["mcc"]
    assert "mcc is not on PATH" in image.test("image", "toolchain").detail("image.toolchain", "failed")

    image.stack["env"] = {"LD_LIBRARY_PATH": "/sdk/lib", "TOKEN": "hunter2"}
    image.env |= {"PATH": "/nonexistent", "TOKEN": "other"}
    # Python finds its headers through sysconfig, so this is what an image without python3-dev looks like.
    (image.site / "headers.pth").write_text(
        "import sysconfig; real = sysconfig.get_path; "
        "sysconfig.get_path = lambda name, *rest, real=real: '/none' if name == 'include' else real(name, *rest)\n"
    )
    result = image.test("image", "toolchain or environment")
    assert [fault.split()[0] for fault in result["image.toolchain"]["faults"]] == ["Python.h", "g++", "mcc"]
    assert result["image.environment"]["faults"] == [
        "LD_LIBRARY_PATH is not set",
        "TOKEN differs from the stack file",
        "python is not on PATH",
    ]
    assert "hunter2" not in result.stdout


def test_only_the_vendors_own_variable_may_choose_other_cards(image):
    image.stack["env"] = {"CARDS": "all", "CUDA_VISIBLE_DEVICES": "0"}
    image.selftest["device_variable"] = "CARDS"
    image.env |= {"CARDS": "1", "CUDA_VISIBLE_DEVICES": "1"}
    faults = image.test("image", "environment")["image.environment"]["faults"]
    assert faults == ["CUDA_VISIBLE_DEVICES differs from the stack file"]


def test_a_compiler_that_cannot_compile(image):
    image.env["CXX"] = shutil.which("false")
    assert "cannot build" in image.test("image", "toolchain").detail("image.toolchain", "failed")


@pytest.mark.parametrize(
    ("policy", "built", "outcome"),
    [("optional", False, "warned"), ("required", False, "failed"), ("required", True, "passed")],
)
def test_gpu_ops(image, policy, built, outcome):
    gpu = {"kind": "musa", "arch": "mp_31", "built": built, "output": "mcc: error: unknown target"}
    image.write("ops/build.json", json.dumps({"format": 1, "torch": "2.11.0", "gpu": gpu}))
    image.stack["gpu_ops"] = policy
    assert ("mcc: error" in image.test("image", "gpu-ops").detail("image.gpu-ops", outcome)) != built


def test_an_adopted_base_answers_for_its_own_faults_but_not_for_pins(image):
    checks = "requirements or pins or lock"
    image.install("vllm", "1.0", requires=["fastapi<1"], locked=False)
    image.stack |= {"adopt": True, "pins": {"vllm": "2.0"}}
    image.write("baseline.json", image.test("image", checks).stdout)

    image.install("mine", "1.0")
    result = image.test("image", checks)
    assert outcomes(result) == {"lock": "passed", "pins": "failed", "requirements": "warned"}

    image.install("mine", "2.0", requires=["absent"])
    ours, _, theirs = image.test("image", checks).detail("image.requirements", "failed").partition("base image")
    assert ("absent" in ours, "fastapi" in ours, "fastapi" in theirs) == (True, False, True)


def test_a_foreign_image_has_its_faults_named_and_our_promises_skipped(image):
    image.install("helper", "1.0")
    (image.site / "helper.py").write_text("patched by hand")
    found = outcomes(image.test("image", "pins or lock or environment or records", foreign=True))
    assert found == {"environment": "skipped", "lock": "skipped", "pins": "skipped", "records": "failed"}


def test_an_sdks_own_packages_are_left_alone_unless_they_hide_a_pin(image):
    image.install("numpy", "2.1")
    image.stack["pins"] = {"numpy": "2.1"}
    image.write("cann/te-0.4.dist-info/METADATA", "Name: te\nVersion: 0.4\nRequires-Dist: absent\n")
    image.write("cann/te-0.4.dist-info/RECORD", "te/gone.py,sha256=AAAA,1\n")
    image.env["PYTHONPATH"] = str(image.folder / "cann")
    assert not failed(image.test("image", f"{FILE_CHECKS} or lock"))

    image.write("cann/numpy-1.26.dist-info/METADATA", "Name: numpy\nVersion: 1.26\n")
    assert f"in {image.folder}/cann" in image.test("image", "pins").detail("image.pins", "failed")


def test_what_the_host_and_the_build_have_to_say(image):
    def run():
        return image.test("image", "rules or build-warnings")

    assert outcomes(run()) == {"build-warnings": "passed", "rules": "skipped"}
    image.write("warnings/torchada", "mcc: not found")
    image.selftest |= {"rule_errors": [], "rule_warnings": ["this pair is unlisted"]}
    result = run()
    assert result.detail("image.build-warnings", "warned") == "torchada:\nmcc: not found"
    assert "unlisted" in result.detail("image.rules", "warned")
    image.selftest["rule_errors"] = ["torch 2.12 needs torch_npu 2.12"]
    assert failed(run()) == {"rules"}


def test_an_override_whose_marker_does_not_hold_drops_the_requirement(image):
    """As it does for uv, which made the lock."""
    image.install("app", "1.0", requires=["unwanted", "helper[fast]"])
    image.install("helper", "1.0", requires=["gmpy; extra == 'fast'"])
    assert len(image.test("image", "requirements")["image.requirements"]["faults"]) == 2
    image.stack["overrides"] = ["Unwanted; sys_platform == 'never'", "helper"]
    assert not failed(image.test("image", "requirements"))


def test_a_compiler_that_the_base_lacked_does_not_hide_a_missing_program(image):
    image.stack["adopt"] = True
    image.env["CXX"] = "absent++"
    image.write("baseline.json", image.test("image", "toolchain").stdout)
    assert outcomes(image.test("image", "toolchain")) == {"toolchain": "warned"}
    image.selftest["programs"] = ["mcc"]
    assert "mcc is not on PATH" in image.test("image", "toolchain").detail("image.toolchain", "failed")


def test_a_record_with_an_unknown_hash_is_its_packages_fault(image):
    image.install("helper", "1.0")
    record = image.site / "helper-1.0.dist-info/RECORD"
    record.write_text(record.read_text().replace("helper.py,sha256=", "helper.py,crc="))
    assert image.test("image", "records")["image.records"]["faults"] == [
        "helper 1.0 has recorded no usable hash for 1 file: helper.py"
    ]
