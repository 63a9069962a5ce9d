"""Adopting images that pip built, through the shipped adopted stacks."""

import json
import shutil

import pytest

from kiln.build import manifest as manifests
from kiln.build import own_files
from kiln.build.plan import plan
from kiln.formats import lockfile
from kiln.lock.update import LockOptions, update
from kiln.selftest import baseline
from kiln.stack.load import load
from rehearsal import parts, rehearsals
from support import toys
from support.engines import build_image, fetch_wheels, session_of

pytestmark = pytest.mark.extended

STACK = """
extends = "{parent}"
name = "adopted"
base = "{base}"
python = "3.11"
requirements = ["mine"]
wheels = ["dist"]
selftest.timeout = 1200 # test machines are busy
[pins]
{pins}
"""
INHERITED = "requires absent-dependency, but it is not installed"


def pip_built(lab, folder, start, wheels, **arguments):
    """The tag of an image into which pip has put these wheels, and one whose requirement is not met."""
    context = parts.context(folder / "base", "adopted")
    toys.wheel(context / "wheels", "careless", "1.0", requires=["absent-dependency"])
    toys.write(context / "debs/none", "")
    for wheel in wheels:
        shutil.copy(wheel, context / "debs" if wheel.suffix == ".deb" else context / "wheels")
    tag = f"localhost/kiln-stand-in:{folder.name}"
    build_image(lab, context, tag, OS=start, **arguments)
    shutil.rmtree(context)
    return tag


def adopt(lab, folder, parent, base, pins, *flags, files=None):
    toys.wheel(folder / "dist", "mine", "1.0", files, requires=["careless", "torch"])
    stack = toys.write(folder / "adopted.toml", STACK.format(parent=parent, base=base, pins=pins))
    result = lab.json("build", stack, *flags)
    assert result.json.get("report"), result.stderr
    checks = {check["id"]: check for check in result.json["report"]["checks"]}
    return result, checks, lockfile.read(stack.with_suffix(".lock")).targets[0]


def test_the_faults_of_an_untouched_base_are_recorded_once(lab, os_stage, tmp_path):
    folder = tmp_path / "small"
    wheels = [fetch_wheels(lab)["pip"], *(toys.wheel(folder, name, "2.13.0+cpu") for name in ("torch", "numpy"))]
    wheels.append(toys.wheel(folder, "banner", "1.0", {"banner.pth": "import os; os.write(1, b'Welcome\\n')"}))
    base = pip_built(lab, folder, os_stage, wheels)
    stack = load(str(toys.write(folder / "mine.toml", f'extends = "cpu"\nbase = "{base}"\nadopt = true')))
    with session_of(lab) as session:
        target = update(stack, session, LockOptions())
        manifest, image = (
            manifests.of(stack, target, plan(stack, target), own_files.of(stack)),
            session.engine().require_image(base),
        )
        report = baseline.of(session.engine(), image, manifest)
        assert baseline.of(None, image, manifest) == report  # no engine is needed again
    assert target.packages == [] and target.base.installed["careless"] == "1.0"
    checks = {check["id"]: check for check in json.loads(report)["checks"]}
    assert checks["image.requirements"]["faults"] == [f"careless 1.0 {INHERITED}"]
    assert checks["image.pins"]["outcome"] == "passed"


@pytest.fixture(scope="module")
def finished_musa(lab, os_stage, tmp_path_factory):
    """Laid out as the vendor's SGLang image is said to be, with its packages in a venv under /root."""
    folder = tmp_path_factory.mktemp("adopt") / "finished-musa"
    sdk = "localhost/kiln-stand-in:musa"
    build_image(lab, rehearsals.musa_context(folder / "musa"), sdk, OS=os_stage)
    driver = {f"{parts.SYSTEM_LIBRARIES}/libmusa.so.1": parts.musa_driver(folder, "1.5.2")}
    parts.apt_archive(folder / "apt", {"libmthreads-compute": driver})
    wheels = [
        *fetch_wheels(lab).values(),
        parts.musa_triton("3.6.0", "3.11"),
        parts.torch_musa(folder, folder, "2.13.0+standin", needs_mkl=False),
        toys.wheel(folder, "sglang", "0.5"),
        folder / "apt/libmthreads-compute_1.deb",
    ]
    return pip_built(lab, folder, sdk, wheels, VENV="/root/.virtualenvs/sglang-default")


MUSA_PINS = 'torch = "2.13.0"\ntorch_musa = "2.13.0"'


@pytest.mark.heavy
def test_musa_adopts_an_image_and_tells_its_faults_from_ours(lab, finished_musa, tmp_path):
    result, checks, target = adopt(lab, tmp_path, "musa/sglang", finished_musa, MUSA_PINS)
    assert "kiln/musa:adopted-s5000-candidate" in result.ok().json["tags"]
    assert {package.name for package in target.packages} <= {"mine", "ninja", "setuptools"}
    assert checks["image.requirements"]["outcome"] == "warned"
    assert "untouched base" in checks["image.requirements"]["detail"]
    assert INHERITED in checks["image.requirements"]["detail"]
    assert checks["host.ops-dispatch"]["outcome"] == checks["host.import[sglang]"]["outcome"] == "passed"


@pytest.mark.heavy
def test_a_package_that_overwrites_the_bases_files_gets_no_tag(lab, finished_musa, tmp_path):
    result, checks, _ = adopt(lab, tmp_path, "musa/sglang", finished_musa, MUSA_PINS, files={"careless.py": "mine = 1"})
    assert (result.status, result.json["tags"]) == (1, [])
    assert checks["image.records"]["outcome"] == "failed"
    assert "careless.py" in checks["image.records"]["detail"]


@pytest.mark.heavy
def test_ascend_adopts_an_image_with_the_real_torch_npu(lab, os_stage, tmp_path):
    folder, cann, torch = tmp_path / "finished-cann", "localhost/kiln-stand-in:cann", fetch_wheels(lab)
    build_image(lab, rehearsals.cann_context(folder / "cann", torch["torch"]), cann, OS=os_stage)
    frameworks = (toys.wheel(folder, name, "0.23.0+empty") for name in ("vllm", "vllm_ascend"))
    base = pip_built(lab, folder, cann, [*torch.values(), parts.public_wheel("torch-npu==2.13.0"), *frameworks])
    result, checks, target = adopt(
        lab, folder, "ascend/vllm", base, 'torch = "2.13.0"\ntorch_npu = "2.13.0"', "--chip=310p"
    )
    assert "kiln/ascend:adopted-310p-candidate" in result.ok().json["tags"]
    assert "torch" not in {package.name for package in target.packages}
    assert checks["image.requirements"]["outcome"] == "warned"
    assert checks["host.import[torch_npu]"]["outcome"] == "passed"
