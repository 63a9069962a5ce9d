"""Each vendor's shipped stack, with only those pins changed that cannot be had from a public index."""

import shutil

from kiln.stack.load import load
from kiln.util import platforms
from rehearsal import parts
from rehearsal import stage as stages
from support import toys
from support.engines import build_os_stage, fetch_wheels

MUSA = """
extends = "musa"
{base}
python = "3.11"
[pins]
torch = "2.13.0+cpu"
torch_musa = "2.13.0+standin"
torchvision = "0.28.0+standin"
triton = "{triton}"
[selftest]
timeout = 1200 # test machines are busy
"""
ASCEND = """
extends = "ascend"
name = "rehearsal"
sdk = "8.5.0"
python = "3.11"
requirements = ["ascendnpu-ir==1.2.0"]
projects = ["project"]
[pins]
torch = "2.13.0"
torch_npu = "2.13.0"
torchvision = "0.28.0"
triton-ascend = "3.2.0"
[selftest]
timeout = 1200
imports = ["te", "built_here"]
"""
# With no Triton, and with a torch whose public aarch64 wheel is the CPU build, this stack keeps all its pins.
ASCEND_ON_ARM = """
extends = "ascend/torch2.10-post4"
name = "rehearsal"
chip = "310p"
python = "3.11"
[selftest]
timeout = 3600 # it may be emulated
imports = ["te"]
"""
ARM = platforms.parse("arm64")
_PROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "built-here"
version = "1.0"
"""
# With no driver, this import works only on the stubs.
_SETUP = "import setuptools, torch_npu\nsetuptools.setup(py_modules=['built_here'])\n"


def musa_apt(folder, scratch):
    """Empty packages under the names that the template asks for, and one with the driver's library."""
    stack = load("musa")
    in_debian = {"g++", "g++-12", "python3", "python3-dev"}
    wanted = [*stack.base.apt, *stack.vendor.sdk_apt[stack.base.sdk]]
    driver = {
        f"{parts.SYSTEM_LIBRARIES}/libmusa.so.1.5.2": parts.musa_driver(scratch, "1.5.2"),
        f"{parts.SYSTEM_LIBRARIES}/libmusa.so.1": "libmusa.so.1.5.2",
        f"{parts.SYSTEM_LIBRARIES}/libmusa.so": "libmusa.so.1.5.2",
    }
    packages = {name: driver if "libmthreads-compute" in name else {} for name in wanted if name not in in_debian}
    parts.apt_archive(folder, packages)


def musa_context(folder):
    parts.musa_sdk(stages.context(folder, "musa") / "musa")
    return folder


def cann_context(folder, torch, torch_npu=None):
    source = parts.cann_source(torch_npu or parts.public_wheel("torch-npu==2.13.0"), torch)
    shutil.copy(source, stages.context(folder, "cann"))
    return folder


def musa(stage, os_stage, mcc=None):
    """`mcc` is the text of another compiler, which gets a base and a stack of its own."""
    name = "no-compiler" if mcc else "rehearsal"
    folder, triton = stage.folder / f"musa-{name}", parts.musa_triton()
    base = 'base = "registry.mthreads.com/no-compiler"' if mcc else ""
    stack = toys.write(folder / f"{name}.toml", MUSA.format(triton=triton.name.split("-")[1], base=base))
    stage.offer(fetch_wheels(stage.kiln)["torch"], triton)
    parts.torch_musa(stage.index.folder, folder)
    toys.wheel(stage.index.folder, "torchvision", "0.28.0+standin", requires=["torch"])
    musa_apt(stage.index.folder / "apt", folder)
    context = musa_context(folder / folder.name)
    if mcc:
        (context / "musa/bin/mcc").write_text(mcc)
    stage.publish(context, stack, OS=os_stage)
    return stack


def ascend(stage, os_stage):
    folder, torch = stage.folder / "ascend", fetch_wheels(stage.kiln)["torch"]
    stack = toys.write(folder / "rehearsal.toml", ASCEND)
    for name, text in {"pyproject.toml": _PROJECT, "setup.py": _SETUP, "built_here.py": ""}.items():
        toys.write(folder / "project" / name, text)
    stage.offer(torch, parts.public_wheel("triton-ascend==3.2.0"))
    toys.wheel(stage.index.folder, "torchvision", "0.28.0+standin", requires=["torch"])
    parts.apt_archive(stage.index.folder / "apt", {"clang": {}})
    stage.publish(cann_context(folder / "cann", torch), stack, OS=os_stage)
    return stack


def ascend_on_arm(stage):
    folder = stage.folder / "ascend-on-arm"
    stack = toys.write(folder / "rehearsal.toml", ASCEND_ON_ARM)
    pins = load(str(stack)).dependencies.pins
    wheels = {name: parts.public_wheel(f"{name}=={version}", ARM.machine) for name, version in pins.items()}
    stage.offer(wheels["torch"], wheels["torchvision"])
    parts.apt_archive(stage.index.folder / "apt", {"clang": {}})
    debian = toys.write(folder / "debian.toml", f'extends = "cpu"\n[pins]\ntorch = "{pins["torch"]}"')
    context = cann_context(folder / "cann-on-arm", wheels["torch"], wheels["torch-npu"])
    stage.publish(context, stack, ARM, OS=build_os_stage(stage.kiln, debian, ARM))
    return stack
