"""A binary that would not load fails the image only if it matters."""

import sysconfig

import pytest

from kiln_selftest.inspection import variants
from support.toy_image import TOY_TORCH

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("libraries")]

TRY_EACH = """
import ctypes, glob
for path in sorted(glob.glob(__path__[0] + "/*.so")):
    try:
        ctypes.CDLL(path)
        break
    except OSError:
        pass
"""
EXTENSION = "_core.abi3.so"


@pytest.fixture(scope="module")
def built(make_image):
    image = make_image()

    def needing(*libraries):
        return image.library("user.so", "", *map(image.library, libraries)).read_bytes()

    return {
        "sound": needing(),
        "gui": needing("libGL.so.91", "libglib-2.0.so.90"),
        "broken": needing("libgone.so.1"),
        "cuda": needing("libcudart.so.99"),
        "torch": image.library("user.so", "namespace c10 { void gone(); } void f() { c10::gone(); }").read_bytes(),
    }


@pytest.fixture(scope="module")
def result(make_image, built):
    image = make_image()
    image.install("torch", "2.13.0", TOY_TORCH)

    def add(name, binaries, init="", *, asked_for=True):
        module = name.replace("-", "_")
        files = {f"{module}/__init__.py": init, **{f"{module}/{file}": built[kind] for file, kind in binaries.items()}}
        image.require(name, files) if asked_for else image.install(name, "1", files)

    for_each_toolkit = {"libq_cuda118.so": "cuda", "libq_cuda121_nocublaslt.so": "cuda", "libq_avx2.so": "broken"}
    add("family", {**for_each_toolkit, "libq_cpu.so": "sound"}, TRY_EACH)
    add("dead-family", {"libcodec4.so": "broken", "libcodec5.so": "broken", "libops.so": "sound"})
    add("dead-pattern", {"libcodec_old.so": "broken", "libcodec_new.so": "broken"})
    add("live-pattern", {"libcodec_old.so": "broken", "libcodec_new.so": "sound"})
    add("plug-in-folder", {"plugins/libgtk.so": "broken", "plugins/libqt.so": "broken"})
    add("dead-unasked", {"libcodec4.so": "broken", "libcodec5.so": "broken"}, asked_for=False)
    add("plug-in", {"libxcb.so": "broken"})
    add("plug-in-unasked", {"libxcb.so": "broken"}, asked_for=False)
    add("lazy", {EXTENSION: "sound", "_extra.abi3.so": "broken"})
    add("lazy-unasked", {EXTENSION: "broken"}, asked_for=False)
    add("lazy-only", {EXTENSION: "broken"})
    add("gpu-kernels", {"_C_90a.abi3.so": "cuda", "_C_100a.abi3.so": "cuda"})
    add("other-torch", {"libops.so": "torch"}, asked_for=False)
    add("pinned", {"liblazy.so": "broken"}, asked_for=False)
    add("swallowing", {"libreal.so": "broken"}, TRY_EACH)
    add("optional-part", {"libextra.so": "broken", "libmain.so": "sound"}, TRY_EACH)
    add("accelerator", {"libfast.so": "broken"}, TRY_EACH, asked_for=False)
    add("accelerated", {}, "import accelerator")
    add("probing", {"libreal.so": "cuda"}, TRY_EACH)
    add("opencv-python", {EXTENSION: "gui", "qt/libqxcb.so": "broken"}, "from . import _core")
    image.stack["pins"] = {"pinned": "1"}
    patterns = ["dead_pattern/libcodec_*", "live_pattern/libcodec_*", "plug_in_folder/plugins/*"]
    image.selftest["optional_binaries"] = dict.fromkeys(patterns, "not all of them load")
    return image.test("image", "libraries or symbols or opencv", "--tier=host")


def packages_in(faults):
    return {word.partition("/")[0] for fault in faults for word in fault.split() if "/" in word}


def test_what_fails(result):
    failing = {"dead_family", "dead_pattern", "lazy_only", "pinned", "opencv_python"}
    assert packages_in(result["image.libraries"]["faults"]) == failing
    assert "must load, and none does" in result["image.libraries"]["fix"]
    assert packages_in(result["image.symbols"]["faults"]) == {"other_torch"}


def test_what_an_import_tries_to_load_must_load_unless_a_variant_does(result):
    assert packages_in(result["host.libraries"]["faults"]) == {"swallowing"}
    assert packages_in(result["host.libraries"]["tolerated"]) == {"family", "probing", "optional_part", "accelerator"}
    assert '"host.libraries[swallowing]"' in result.detail("host.libraries", "failed")


def test_a_failed_import_names_every_library_that_it_needs_and_no_plug_ins(result):
    check = result["host.import[opencv_python]"]
    assert sorted(check["missing_libraries"]) == ["libGL.so.91", "libglib-2.0.so.90"]
    assert "opencv-python-headless" in check["fix"]
    assert not any("libqxcb" in fault for fault in result["image.libraries"]["faults"])


def test_what_only_warns_and_what_is_only_listed(result, image, built):
    warning = {"dead_unasked", "plug_in", "lazy", "lazy_unasked", "gpu_kernels"}
    listed = {"family", "live_pattern", "plug_in_folder", "plug_in_unasked"}
    assert packages_in(result["image.libraries"]["tolerated"]) >= warning | listed

    image.require("family", {"family/libq_cpu.so": built["sound"], "family/libq_cuda118.so": built["cuda"]})
    image.install("unasked", "1", {"unasked/libxcb.so": built["broken"]})
    assert "2 variants and plug-ins" in image.test("image", "libraries").detail("image.libraries", "passed")

    image.selftest["device"] = "cuda"  # the variant that loads is not for this stack
    image.install("lazy", "1", {f"lazy/{EXTENSION}": built["broken"]})
    image.require("plug-in", {"plug_in/libxcb.so": built["broken"]})
    detail = image.test("image", "libraries").detail("image.libraries", "warned")
    assert packages_in([detail]) == {"family", "lazy", "plug_in"}


def test_a_waiver_or_an_adopted_base_excuses_the_binary_on_import_too(image, built):
    image.install("torch", "2.13.0", TOY_TORCH)
    image.require("swallowing", {"swallowing/__init__.py": TRY_EACH, "swallowing/libreal.so": built["broken"]})
    image.selftest["waive"] = {"image.libraries[swallowing]": "it falls back to Python"}
    assert "falls back" in image.test("host", "libraries").detail("host.libraries", "warned")

    del image.selftest["waive"]
    image.write("baseline.json", image.test("image", "libraries").stdout)
    image.stack["adopt"] = True
    assert "untouched base" in image.test("host", "libraries").detail("host.libraries", "warned")


@pytest.mark.parametrize(
    ("names", "is_family"),
    [
        ("b/libbitsandbytes_cpu.so b/libbitsandbytes_cuda118_nocublaslt.so b/libbitsandbytes_rocm63.so", True),
        ("t/libtorchcodec_core4.so t/libtorchcodec_core7.so", True),
        ("faiss/_swigfaiss.abi3.so faiss/_swigfaiss_avx2.abi3.so faiss/_swigfaiss_avx512_spr.abi3.so", True),
        ("open3d/cpu/pybind.cpython-311-x86_64-linux-gnu.so open3d/cuda/pybind.cpython-311-x86_64-linux-gnu.so", True),
        ("a/libaddon_torch29-cpu.so a/libaddon_torch210-cuda.so", True),
        ("t/libtorchcodec_core4.so t/libtorchcodec_custom_ops4.so", False),
        ("a/libfoo.so a/libfoo.so.1 a/libfoo.so.1.2", False),
        ("h5py/h5a.cpython-311-x86_64-linux-gnu.so h5py/h5d.cpython-311-x86_64-linux-gnu.so", False),
        ("n/libcublas.so.12 n/libblas.so.3", False),
    ],
)
def test_families(names, is_family):
    assert variants.families(names.split()) == [names.split()] * is_family


def test_an_extension_that_finds_torchs_libraries_only_after_torch_is_sound(make_image):
    image = make_image()
    c10 = image.library("libc10.so")
    loading = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libc10.so')" + TOY_TORCH["torch/__init__.py"]
    image.install(
        "torch", "2.13.0", {**TOY_TORCH, "torch/__init__.py": loading, "torch/lib/libc10.so": c10.read_bytes()}
    )
    module = """#include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "kernels"};
        PyMODINIT_FUNC PyInit_kernels() { return PyModule_Create(&module); }"""

    def extension(source, library=c10):
        return image.library("user.so", source, library, f"-I{sysconfig.get_path('include')}").read_bytes()

    image.require("kernels", {"kernels.abi3.so": extension(module)})
    image.require("misnamed", {"misnamed.abi3.so": extension(module)})
    image.require("ops", {"ops.abi3.so": extension("")})
    image.require("inner", {"inner/__init__.py": "import inner._C", "inner/_C.abi3.so": extension("")})
    image.require("gpu", {"gpu.abi3.so": extension("", image.library("libc10_cuda.so"))})
    result = image.test("host", "host.import")
    assert result.detail("host.import[kernels]", "passed") == ""
    assert "no module but a library" in result.detail("host.import[ops]", "skipped")
    assert "PyInit_misnamed" in result.detail("host.import[misnamed]", "failed")
    assert "PyInit__C" in result.detail("host.import[inner]", "failed")
    assert "libc10_cuda.so" in result.detail("host.import[gpu]", "failed")
