"""What the stack asked for is imported, with no configuration. Each kind of real wheel has a small stand-in."""

import os

import pytest

from support.toy_image import PUBLIC_PYTHON, TOY_TORCH

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("asked_for")]

IMPORTS = "host.import or host.script"
RAISES = "raise RuntimeError('this was imported')"
MAIN = "def main(): pass\n"
EDITABLE_FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {init!r}) if name == {name!r} else None
sys.meta_path.append(Finder)
"""


def install_editable(image, name):
    """As setuptools does it."""
    init = image.write(f"checkout/{name}/__init__.py", "VALUE = 1\n")
    files = {
        f"__editable__.{name}-1.pth": f"import __editable___{name}_finder\n",
        f"__editable___{name}_finder.py": EDITABLE_FINDER.format(init=str(init), name=name),
        f"{name}-1.dist-info/top_level.txt": f"{name}\n",
    }
    image.require(name, files)


@pytest.fixture(scope="module")
def result(make_image):
    image = make_image()
    require = image.require
    image.install("torch", "2.13.0", TOY_TORCH)
    image.install("numpy", "2.1")
    image.install("toolbox", "3.2", {"toolbox/__init__.py": ""})
    image.install("not-asked-for", "1", {"not_asked_for.py": RAISES})

    # Sound.
    strays = ["tests/__init__.py", "examples/run.py", "docs/conf.py", "setup.py", "_private.py", "data/make.py"]
    require("scikit-thing", {"skthing/__init__.py": "", **dict.fromkeys(strays, RAISES)})
    require("cloud-storage", {"cloud/storage/__init__.py": "", "cloud/storage/tests/__init__.py": RAISES})
    require(
        "cloud-protos", {"cloud/rpc/a_pb2.py": "", "cloud/rpc/b_pb2.py": "import grpc"}, ["grpcio; extra == 'grpc'"]
    )
    require("data-only", {"data_only/weights.bin": "", "data_only/lib/libkernels.so": ""})
    require("by-pth", {"by_pth.pth": "by_pth_files/python\n", "by_pth_files/python/inner/__init__.py": ""})
    extras = ["click; extra == 'cli'", "aiohttp; extra == 'd'", "opencv-python; extra == 'images'"]
    tools = {"tool/__init__.py": MAIN, "tool/cli.py": "import click", "tool/show.py": "import cv2", "tool/d.py": RAISES}
    scripts = {
        "tool": "tool:main",
        "tool-cli": "tool.cli:main",
        "tool-show": "tool.show:main",
        "toold": "tool.d:main [d]",
    }
    require("tool", tools, extras, scripts)
    converters = {"convert/__init__.py": MAIN, "convert/other.py": "import other_framework"}
    require("convert", converters, scripts={"convert": "convert:main", "from-other": "convert.other:main"})
    require("documented", scripts={"make-manual": "noxfile:manual"})
    install_editable(image, "edited")
    require("reads-here", {"reads_here.py": "open('settings.ini')"})
    image.write("work/settings.ini", "")
    require("uses", {"uses/version.py": "", "uses/retired/__init__.py": RAISES})
    require("audio", {"audio.py": "import warnings; warnings.warn('Could not find tesseract')"})
    image.env["PATH"] = str(image.python.parent)

    # Broken.
    require("used", {"used/version.py": "", "used/retired/__init__.py": RAISES})
    image.stack["files"] = {str(image.write("work/main.py", "def route():\n    from used import retired")): ""}
    require("undeclared", {"undeclared.py": "import absent"}, scripts={"undeclared": "undeclared:main"})
    require("two", {"two.py": "", "second.py": "import absent"})
    require(
        "old-style", {"ns/__init__.py": "import pkgutil; pkgutil.extend_path([], '')", "ns/part/__init__.py": RAISES}
    )
    image.install("core4", "1", {"core.py": RAISES})
    require("core", {}, ["core4"])
    scripts = {"lost": "scripted.gone:main", "renamed": "scripted:start", "kept": "scripted:main"}
    require("scripted", {"scripted/__init__.py": MAIN}, ["sphinx; extra == 'docs'"], scripts)
    require("sole", {"sole/__init__.py": "", "sole/cli.py": "import absent"}, scripts={"run-sole": "sole.cli:main"})
    require("misnamed", scripts={"gone": "absent:main", "there": "misnamed:__name__"})
    image.install("dependency", "1", {"dependency.py": RAISES})
    service = {"app/main.py": "", "app/admin.py": "import absent"}
    require("service", service, ["dependency", "pytest; extra == 'dev'"], {"admin": "service_admin:main"})
    require("hollow", {})
    image.projects += ["service", "hollow"]
    install_editable(image, "hidden")
    image.write("work/hidden/setup.py", "")
    require("blanked", {"blanked/__init__.py": "VALUE = 1"})
    image.write("work/blanked/__init__.py", "")
    image.write("work/only_a_folder/notes.txt", "")
    image.selftest["imports"] = ["only_a_folder"]
    require(
        "old-abi", {"old_abi.py": "raise ValueError('numpy.dtype size changed, may indicate binary incompatibility')"}
    )
    require("old-setup", {"old_setup.py": "import pkg_resources"})
    require("outrun", {"outrun.py": "from toolbox import removed"})
    require("half", {"half.py": "import scipy"}, ["scipy; extra == 'math'"])
    require("for-cuda", {"for_cuda.py": "import ctypes; ctypes.CDLL('libcudart.so.99')"})
    require("for-a-card", {"for_a_card.py": "raise RuntimeError('Found no NVIDIA driver on your system')"})
    finding = "import ctypes.util as u; u.find_library('other'); u.find_library('portaudia') or 1 / 0"
    require("sound", {"sound.py": f"try: {finding}\nexcept Exception: raise OSError('PortAudia library not found')"})

    require("by-module", {"module_name.py": RAISES})
    require("by-package", {"other_name.py": RAISES})
    image.selftest["waive"] = {"host.import[module_name]": "unused", "host.import[by-package]": "unused"}
    return image.test("host", IMPORTS)


@pytest.mark.parametrize(
    ("check", "outcome", "words"),
    [
        ("import[skthing]", "passed", ""),
        ("import[cloud.storage]", "passed", ""),
        ("import[cloud.rpc]", "passed", ""),
        ("import[data-only]", "skipped", "has no module"),
        ("import[inner]", "passed", ""),
        ("import[edited]", "passed", ""),
        ("import[reads_here]", "passed", ""),
        ("script[tool]", "passed", ""),
        ("script[tool-cli]", "skipped", "needs tool[cli]"),
        ("script[toold]", "skipped", "needs tool[d]"),
        ("script[tool-show]", "warned", "which tool does not require"),
        ("script[from-other]", "warned", "No module named 'other_framework'"),
        ("script[make-manual]", "warned", "No module named 'noxfile'"),
        ("import[uses]", "warned", "uses.retired, which none of your code imports"),
        ("import[used]", "failed", "Your code imports used.retired"),
        ("import[audio]", "warned", 'apt = ["tesseract-ocr"]'),
        ("import-together", "passed", "modules"),
        ("import[undeclared]", "failed", "Fix: add the package that has absent to `requirements`"),
        ("script[undeclared]", "skipped", "undeclared itself does not import"),
        ("import[two]", "passed", ""),
        ("import[second]", "failed", "No module named 'absent'"),
        ("import[ns.part]", "failed", "this was imported"),
        ("import[core]", "failed", "this was imported"),
        ("script[lost]", "failed", "the wheel of scripted 1 has no scripted.gone"),
        ("script[renamed]", "failed", "cannot import name 'start'"),
        ("script[run-sole]", "failed", "No module named 'absent'"),
        ("script[gone]", "failed", "No module named 'absent'"),
        ("script[kept]", "passed", ""),
        ("import[app]", "failed", "No module named 'absent'"),
        ("script[admin]", "failed", "No module named 'service_admin'"),
        ("import[dependency]", "failed", "this was imported"),
        ("import[hollow]", "warned", "holds no module"),
        ("import[hidden]", "failed", "work/hidden, which hides the installed"),
        ("import[blanked]", "failed", "imports empty"),
        ("import[only_a_folder]", "failed", "holds no module"),
        ("import[old_abi]", "failed", 'constraints = ["numpy<2"]'),
        ("import[old_setup]", "failed", '"setuptools<82"'),
        ("import[outrun]", "failed", 'constraints = ["toolbox<3"]'),
        ("import[half]", "failed", "require half[math]"),
        ("import[for_cuda]", "failed", "a CUDA wheel in a CPU stack"),
        ("import[for_a_card]", "failed", "a CUDA wheel in a CPU stack"),
        ("import[module_name]", "warned", "Waived: unused"),
        ("import[other_name]", "warned", "Waived: unused"),
    ],
)
def test_each_kind_has_its_outcome(result, check, outcome, words):
    assert words in result.detail(f"host.{check}", outcome)


def test_nothing_else_is_imported(result):
    ids = " ".join(check["id"] for check in result.checks)
    assert [word for word in ("test", "example", "docs", "[setup", "private", "data.", "asked") if word in ids] == []


def test_each_failure_says_how_to_waive_it(result):
    for check in result.checks:
        assert (f'"{check["id"]}" = "your reason"' in check["detail"]) == (check["outcome"] == "failed"), check


def test_a_library_that_was_searched_for_is_named_for_the_host_to_look_up(result):
    assert result["host.import[sound]"]["missing_libraries"] == ["libportaudia.so.*"]
    assert "missing_libraries" not in result["host.import[for_cuda]"]


def test_modules_that_import_alone_and_not_together(image):
    """glibc keeps about 1,600 bytes of static TLS spare."""
    image.install("torch", "2.13.0", TOY_TORCH)
    source = '__thread char tls[1000] __attribute__((tls_model("initial-exec"))); char *get() { return tls; }'
    for name in ("a", "z"):
        library = image.library(f"build/lib{name}.so", source.replace("tls[", f"{name}[").replace("tls;", f"{name};"))
        load = f"import ctypes; ctypes.CDLL(__path__[0] + '/lib{name}.so')"
        image.require(name, {f"{name}/__init__.py": load, f"{name}/lib{name}.so": library.read_bytes()})
    image.require("between")
    image.require("early", {"early.py": "import sys; assert 'torch' not in sys.modules"})

    result = image.test("host", IMPORTS)
    assert [check["id"] for check in result.checks if check["outcome"] != "passed"] == ["host.import-together"]
    check = result["host.import-together"]
    assert check["outcome"] == "failed" and check["detail"].startswith("z imports alone, but not after a:")
    assert '"host.import-together[z]"' in check["detail"]
    assert check["tolerated"][0].endswith("import early first.")

    image.selftest["waive"] = {"host.import-together[a]": "another process has it"}
    assert image.test("host", "together").detail("host.import-together", "warned").startswith("Waived for a")

    name, value = check["fix"].partition("[env]: ")[2].split(" = ")
    image.env[name] = value.strip('"')
    assert "faults" not in image.test("host", "together")["host.import-together"]


def test_a_hang_and_a_crash_at_exit_are_each_one_modules_fault(image):
    image.install("torch", "2.13.0", TOY_TORCH)
    image.require("stuck", {"stuck.py": "import time; time.sleep(600)"})
    image.require("first")
    image.require(
        "second",
        {"second.py": "import atexit, os, sys; atexit.register(lambda: 'first' in sys.modules and os.abort())"},
    )
    image.selftest["timeout"] = 2
    result = image.test("host", IMPORTS)
    assert "stuck.py" in result.detail("host.import[stuck]", "failed").partition("hung")[2]
    assert result.detail("host.import-together", "failed").startswith("second imports alone, but not after first")


@pytest.mark.skipif(os.geteuid() or not PUBLIC_PYTHON, reason="needs root, and a Python open to other users")
def test_another_uid_imports_them_before_root_has_made_their_caches(image):
    image.install("torch", "2.13.0", TOY_TORCH)
    shared = image.folder / "tmp"
    shared.mkdir()
    shared.chmod(0o1777)
    image.env["TORCHINDUCTOR_CACHE_DIR"] = str(shared / "inductor")
    image.require("beside", {"beside.py": "import os; os.makedirs(__file__ + '.cache', exist_ok=True)"})
    image.require("tidy", {"tidy.py": "import os; open(os.environ['TORCHINDUCTOR_CACHE_DIR'] + '.lock', 'a')"})
    image.require("broken", {"broken.py": RAISES})
    result = image.test("host", "arbitrary-uid or host.import")
    (fault,) = result["host.arbitrary-uid"]["faults"]
    assert fault.startswith("beside does not import as UID") and "PermissionError" in fault
    assert '"host.arbitrary-uid[beside]"' in result.detail("host.arbitrary-uid", "failed")

    assert "/root" not in result["host.arbitrary-uid"]["fix"]
    image.stack["models"] = {"voice": "/root/.cache/voice.pt"}
    (image.site / "beside.py.cache").rmdir()
    assert (
        "only root can read /root/.cache/voice.pt" in image.test("host", "arbitrary-uid")["host.arbitrary-uid"]["fix"]
    )

    image.selftest["waive"] = {"host.arbitrary-uid[beside]": "we run as root"}
    (image.site / "beside.py.cache").rmdir()
    image.test("host", "arbitrary-uid").detail("host.arbitrary-uid", "warned")


def test_an_import_that_needs_an_excluded_package_says_so(image):
    image.install("whisper", "1.0", {"whisper/__init__.py": "import triton"}, requires=["triton"])
    image.stack["exclude"] = ["triton"]
    image.selftest["imports"] = ["whisper"]
    assert "take it out of `exclude`" in image.test("host", "import and whisper")["host.import[whisper]"]["detail"]
