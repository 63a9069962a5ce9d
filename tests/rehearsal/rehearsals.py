"""What each vendor publishes, put on a stage under the names and versions that its shipped stack asks for."""

import shutil

from kiln.stack.load import load
from kiln.util import platforms
from rehearsal import conda_forge, parts, ubuntu
from support import toys
from support.engines import build_os_stage, fetch_wheels

# The last Python for which the real triton-ascend is public, with the torch whose CPU wheel is.
ASCEND_ON_DEBIAN = """
extends = "ascend"
name = "rehearsal"
sdk = "8.5.0"
apt = ["!clang"]
python = "3.11"
requirements = ["ascendnpu-ir==1.2.0"]
[pins]
torch = "2.13.0"
torch_npu = "2.13.0"
torchvision = "0.28.0"
triton-ascend = "3.2.0"
[selftest]
timeout = 1200
imports = ["te"]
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


def musa_context(folder, key=b""):
    parts.musa_sdk(parts.context(folder, "musa") / "musa")
    return toys.write(folder / "musa.gpg", key).parent


def cann_context(folder, torch, torch_npu=None):
    source = parts.cann_source(torch_npu or parts.public_wheel("torch-npu==2.13.0"), torch)
    shutil.copy(source, parts.context(folder, "cann"))
    (folder / "python").mkdir()
    return folder


def musa(stage):
    stack, archives = load("musa"), ubuntu.archives(stage.kiln)
    pins, wheels = stack.dependencies.pins, stage.index.folder
    stage.offer(archives / "ubuntu", archives / "ubuntu2204")
    stage.offer(
        conda_forge.torch_wheel(stack.base.python, pins["torch"]), parts.musa_triton(pins["triton"], stack.base.python)
    )
    parts.torch_musa(wheels, stage.folder, pins["torch-musa"])
    toys.wheel(wheels, "torchvision", pins["torchvision"], requires=["torch"])
    context = musa_context(stage.folder / "musa", (archives / "ubuntu2204.gpg").read_bytes())
    stage.publish(context, "musa", OS=ubuntu.image(stage.kiln, stage.folder / "ubuntu-for-musa"))


def ascend(stage):
    stack = load("ascend")
    pins, wheels = stack.dependencies.pins, stage.index.folder
    torch = conda_forge.torch_wheel(stack.base.python, f"{pins['torch']}+cpu")
    stage.offer(ubuntu.archives(stage.kiln) / "ubuntu", torch)
    parts.triton_ascend(wheels, pins["triton-ascend"])
    toys.wheel(wheels, "torchvision", f"{pins['torchvision']}+cpu", requires=["torch"])
    torch_npu = parts.public_wheel(f"torch-npu=={pins['torch-npu']}", python=stack.base.python)
    context = cann_context(stage.folder / "cann", torch, torch_npu)
    python = conda_forge.python(stack.base.python, "/usr/local/python3.12.13")
    shutil.copytree(python, context / "python", symlinks=True, dirs_exist_ok=True)
    stage.publish(context, "ascend", OS=ubuntu.image(stage.kiln, stage.folder / "ubuntu-for-cann", "g++"))


def ascend_on_debian(stage, os_stage):
    folder, torch = stage.folder / "ascend", fetch_wheels(stage.kiln)["torch"]
    stack = toys.write(folder / "rehearsal.toml", ASCEND_ON_DEBIAN)
    if not (folder / "cann").exists():
        stage.offer(torch, parts.public_wheel("triton-ascend==3.2.0"))
        toys.wheel(stage.index.folder, "torchvision", "0.28.0+standin", requires=["torch"])
        planner = "/opt/kiln/venv/lib/python3.11/site-packages/ascendnpuir/bin"  # too large to push in every run
        stage.publish(cann_context(folder / "cann", torch), stack, OS=os_stage, CANN="8.5.0", PLANNER=planner)
    return stack


def ascend_on_arm(stage):
    folder = stage.folder / "ascend-on-arm"
    stack = toys.write(folder / "rehearsal.toml", ASCEND_ON_ARM)
    pins = load(str(stack)).dependencies.pins
    wheels = {name: parts.public_wheel(f"{name}=={version}", ARM.machine) for name, version in pins.items()}
    stage.offer(wheels["torch"], wheels["torchvision"])
    debian = toys.write(folder / "debian.toml", f'extends = "cpu"\n[pins]\ntorch = "{pins["torch"]}"')
    context = cann_context(folder / "cann-on-arm", wheels["torch"], wheels["torch-npu"])
    stage.publish(context, stack, ARM, OS=build_os_stage(stage.kiln, debian, ARM))
    return stack
