"""The shipped vendor stacks, locked against toy wheels that have the real ones' names, versions and requirements."""

import zipfile
from contextlib import ExitStack, nullcontext

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from kiln.engine.session import Session
from kiln.formats.lockfile import Base, Target
from kiln.lock import chip_marks
from kiln.resolver.resolve import resolve
from kiln.site.config import Site
from kiln.site.schema import SiteFile
from kiln.stack.load import load
from kiln.store import layout, wheels
from kiln.store import locked as locked_wheels
from kiln.store.indexes import Indexes
from kiln.util import platforms
from kiln.util.errors import Refused
from support import registry, toys
from support.index import Index
from support.runner import CLOSED

pytestmark = pytest.mark.slow

UBUNTU = Base("registry", "2.35", digest=f"sha256:{'0' * 64}")
ON_X86 = 'platform_machine == "x86_64"'


def resolved(stack, site, base):
    return resolve(stack, Session(site, ExitStack()), Target(stack.platform.name, {}, base))


class ToyIndexes:
    """The vendor's index and the public one, which has everything that a stack requires unpinned."""

    def __init__(self, folder, vendor, public):
        self.folder, self.vendor, self.public = folder, vendor, public
        self.addresses = dict.fromkeys(["musa", "ascend", "pytorch-cpu"], vendor.url) | {"public": public.url}
        for name in {
            "uv",
            "cmake",
            "pandas",
            *load("musa").dependencies.requirements["pins"],
            *load("ascend").dependencies.requirements["pins"],
        }:
            toys.wheel(public.folder, name, "1.26.4" if name == "numpy" else "99")
        toys.wheel(public.folder, "numpy", "2.3.0")
        toys.wheel(public.folder, "setuptools", "80.9.0")
        for version in ("3.2.0", "3.5.0", "3.6.0", "3.8.0"):
            toys.wheel(public.folder, "triton", version, {"triton/backends/nvidia/compiler.py": ""})
        toys.wheel(public.folder, "framework", "1.0", requires=["helper"])
        toys.wheel(public.folder, "helper", "1.0", requires=[f"triton; {ON_X86}"])

    def stack(self, text, platform="amd64"):
        return load(str(toys.write(self.folder / "mine.toml", text)), platform=platforms.parse(platform))

    def offer_pins(self, stack, **requires):
        for name, version in stack.dependencies.pins.items():
            index = self.public if stack.dependencies.index_of(name) == "public" else self.vendor
            files = {"triton/backends/mtgpu/compiler.py": ""} if name == "triton" else None
            toys.wheel(index.folder, name, version, files, requires.get(name.replace("-", "_"), ()))

    def lock(self, stack, base=UBUNTU):
        target = resolved(stack, Site(SiteFile(indexes=self.addresses)), base)
        return {package.name: package for package in target.packages}

    def site_file(self, registry_host):
        images = [f'"{name}" = "{registry_host}"' for name in ("registry.mthreads.com", "quay.io")]
        indexes = [f'{name} = "{address}"' for name, address in self.addresses.items()]
        lines = [f'insecure_registries = ["{registry_host}"]', "[images]", *images, "[indexes]", *indexes]
        return toys.write(self.folder / "site.toml", "\n".join(lines))


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    with Index(tmp_path / "vendor") as vendor, Index(tmp_path / "public") as public:
        yield ToyIndexes(tmp_path, vendor, public)


def test_of_two_tritons_with_one_version_the_vendors_is_locked(indexes):
    stack = indexes.stack('extends = "musa"\nrequirements = ["framework"]')
    indexes.offer_pins(stack, torchada=["torch"])
    locked = indexes.lock(stack)
    triton = locked["triton"]
    assert (triton.version, triton.index) == ("3.2.0", "musa")
    with zipfile.ZipFile(layout.path_of(triton.sha256, triton.file)) as wheel:
        assert "triton/backends/mtgpu/compiler.py" in wheel.namelist()
    assert not indexes.public.downloads("triton")
    assert stack.checks.selftest.triton_backend == "mtgpu"
    assert locked["numpy"].version == "1.26.4"


def test_a_public_namesake_of_a_vendors_package_is_refused_until_it_is_pinned(indexes):
    indexes.offer_pins(load("musa"))
    toys.wheel(indexes.public.folder, "mate", "0.2.0")
    toys.wheel(indexes.vendor.folder, "mate", "0.2.7")
    with pytest.raises(Refused, match="mate would come from the public index") as refusal:
        indexes.lock(indexes.stack('extends = "musa"\nrequirements = ["mate"]'))
    assert "[pins]" in refusal.value.findings[0].fix
    assert indexes.lock(indexes.stack('extends = "musa"\n[pins]\nmate = "0.2.7"'))["mate"].index == "musa"


@pytest.mark.parametrize(("parent", "version"), [("musa", "2.11.0.post2+musa5.2.0"), ("ascend", "2.10.0")])
def test_a_companion_is_the_vendors_build_for_the_pinned_torch(indexes, parent, version):
    indexes.offer_pins(load(parent))
    toys.wheel(indexes.public.folder, "torchaudio", "2.11.0")
    toys.wheel(indexes.vendor.folder, "torchaudio", version)
    assert "torchaudio" not in indexes.lock(indexes.stack(f'extends = "{parent}"'))
    locked = indexes.lock(indexes.stack(f'extends = "{parent}"\nrequirements = ["torchaudio"]'))["torchaudio"]
    assert (locked.version, locked.index) == (version, load(parent).dependencies.index_of("torchaudio"))


@pytest.mark.parametrize(("platform", "underneath"), [("amd64", "3.2.0"), ("arm64", "3.5.0")])
def test_triton_ascend_lies_on_the_triton_that_it_requires(indexes, platform, underneath):
    stack = indexes.stack('extends = "ascend/torch2.9"\nrequirements = ["framework"]', platform)
    indexes.offer_pins(stack, triton_ascend=[f"triton==3.2.0; {ON_X86}", 'triton==3.5.0; platform_machine=="aarch64"'])
    locked = indexes.lock(stack)
    assert locked["triton"].version == underneath
    assert locked["triton"].layer == locked["triton-ascend"].layer == "pins"
    assert stack.dependencies.overlays == {"triton-ascend": "triton"}


def test_a_framework_cannot_slip_a_triton_under_a_whole_triton_ascend(indexes):
    text = 'extends = "ascend"\nrequirements = ["framework"]\n'
    indexes.offer_pins(indexes.stack(text))
    with pytest.raises(Refused, match="framework -> helper -> triton") as refusal:
        indexes.lock(indexes.stack(text))
    assert "triton" not in indexes.lock(indexes.stack(text, "arm64"))

    advice = refusal.value.findings[0].fix.partition("[provides] ")[2].rstrip(".")
    assert "triton" not in indexes.lock(indexes.stack(f"{text}[provides]\n{advice}"))


@pytest.mark.parametrize(
    ("parent", "setuptools", "pandas"), [("ascend", "99", "pins"), ("ascend/torch2.9", "80.9.0", None)]
)
def test_a_pin_gets_what_its_wheel_forgets_to_require(indexes, parent, setuptools, pandas):
    indexes.offer_pins(stack := indexes.stack(f'extends = "{parent}"'))
    locked = indexes.lock(stack)
    assert (locked["setuptools"].version, getattr(locked.get("pandas"), "layer", None)) == (setuptools, pandas)


@pytest.mark.parametrize(("mark", "chip"), [("A2", "a2"), ("A3", "a3"), ("A9", "a3"), ("A2", "a3")])
def test_a_wheel_that_says_it_is_for_another_chip_is_refused(indexes, mark, chip):
    build_info = {"vllm_ascend/_build_info.py": f"__device_type__ = {mark!r}"}
    toys.wheel(indexes.public.folder, "vllm-ascend", "0.23.0", build_info)
    indexes.offer_pins(stack := indexes.stack(f'extends = "ascend"\nchip = "{chip}"\nrequirements = ["vllm-ascend"]'))
    site = Site(SiteFile(indexes=indexes.addresses))
    target = resolved(stack, site, UBUNTU)
    wrong = (mark, chip) == ("A2", "a3")
    with pytest.raises(Refused, match="is built for the a2") if wrong else nullcontext():
        chip_marks.require_own_chip(stack, target, site)


def test_a_pin_never_becomes_a_nightly(indexes):
    indexes.offer_pins(stack := indexes.stack('extends = "ascend"'))
    next(indexes.vendor.folder.glob("triton_ascend-*")).unlink()
    for version in ("3.6.0+dev20261215", "3.6.0.post2"):
        toys.wheel(indexes.vendor.folder, "triton-ascend", version)
    with pytest.raises(Refused, match=r"no wheel of triton-ascend 3\.6\.0 .*3\.6\.0\.post2"):
        indexes.lock(stack)


def test_a_pin_is_no_yanked_file_nor_one_for_another_python_and_its_link_may_be_shortened(indexes, monkeypatch):
    indexes.offer_pins(stack := indexes.stack('extends = "ascend"'))
    sound = next(indexes.vendor.folder.glob("triton_ascend-*"))
    links = [f'<a href="/{sound.name}">{sound.name[:12]}..&gt;</a>']
    for build, attribute in {1: 'data-yanked="broken"', 2: 'data-requires-python="&gt;=3.13"'}.items():
        rebuilt = toys.write(sound.with_name(sound.name.replace("-py3", f"-{build}-py3")), sound.read_bytes())
        links.append(f'<a href="/{rebuilt.name}" {attribute}>{rebuilt.name}</a>')
    pages, content = {"/simple/triton-ascend/": "".join(links).encode()}, indexes.vendor.content
    monkeypatch.setattr(indexes.vendor, "content", lambda path: pages.get(path) or content(path))
    assert indexes.lock(stack)["triton-ascend"].file == sound.name


def test_the_310p_gets_no_triton_at_all(indexes):
    stack = indexes.stack('extends = "ascend/torch2.10-post4"\nchip = "310p"\nrequirements = ["framework"]')
    indexes.offer_pins(stack)
    assert not {"triton", "triton-ascend"} & set(indexes.lock(stack))
    assert stack.checks.selftest.triton_backend is None


def test_a_pure_fallback_in_a_folder_loses_to_the_platforms_wheel(indexes, monkeypatch, tmp_path):
    indexes.offer_pins(load("musa"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(toys.wheel(tmp_path / "links", "sound", "1.0").parent))
    stack = indexes.stack('extends = "musa"\nrequirements = ["sound"]')
    assert indexes.lock(stack)["sound"].file == "sound-1.0-py3-none-any.whl"
    built = indexes.public.folder / "sound-1.0-py3-none-manylinux_2_28_x86_64.whl"
    toys.wheel(tmp_path, "sound", "1.0").rename(built)
    assert indexes.lock(stack)["sound"].file == built.name


def adopted(**installed):
    pins = {"torch": "2.11.0.post1+musa5.2.0", "torch-musa": "2.11.0.post1+musa5.2.0", "numpy": "1.26.0", "pip": "22"}
    return Base(
        "registry", "2.35", digest=UBUNTU.digest, installed=pins | {"ninja": "1", "setuptools": "1"} | installed
    )


def test_an_adopted_stack_locks_only_what_its_base_lacks(indexes):
    stack = indexes.stack('extends = "musa/vllm"\nrequirements = ["framework"]')
    assert set(indexes.lock(stack, adopted(triton="3.2.0"))) == {"framework", "helper"}


def test_a_requirement_cannot_displace_an_adopted_package(indexes):
    with pytest.raises(Refused, match="numpy"):
        indexes.lock(indexes.stack('extends = "musa/vllm"\nrequirements = ["numpy>=2"]'), adopted())


def test_an_adopted_base_must_have_the_pins(indexes):
    with pytest.raises(Refused, match=r"has torch 2\.9\.1, and the stack pins 2\.11\.0\.post1"):
        indexes.lock(indexes.stack('extends = "musa/vllm"'), adopted(torch="2.9.1"))


def test_with_nothing_in_reach_every_source_is_named_at_once(indexes, kiln):
    indexes.addresses["musa"] = f"http://{CLOSED}/simple"
    result = kiln.json("build", "musa", "--platform=amd64", env={"KILN_CONFIG": indexes.site_file(CLOSED)})
    assert (result.status, result.rules) == (3, ["base.unreachable", "index.unreachable"])
    assert '[images] "registry.mthreads.com"' in result.stderr and "[indexes] musa" in result.stderr
    assert result.json["findings"][-1]["rule"] == "build.dockerfile"


@pytest.mark.slow
def test_a_registry_that_answers_is_not_blamed_for_an_index(indexes, kiln, tmp_path):
    indexes.addresses["musa"] = f"http://{CLOSED}/simple"
    with registry.serve(tmp_path / "registry") as images:
        result = kiln.json("build", "musa", "--platform=amd64", env={"KILN_CONFIG": indexes.site_file(images.host)})
    assert (result.status, result.rules) == (3, ["index.unreachable"])


@pytest.mark.slow
def test_a_closed_registry_names_the_mirror_setting_and_leaves_the_dockerfile(indexes, lab):
    indexes.offer_pins(load("musa"))
    result = lab.json("build", "musa", "--platform=amd64", env={"KILN_CONFIG": indexes.site_file(CLOSED)})
    assert (result.status, result.rules) == (3, ["base.unreachable"])
    assert f"{CLOSED}/mcconline/musa_sdk" in result.stderr and '[images] "registry.mthreads.com"' in result.stderr
    with open(result.json["findings"][-1]["message"].partition(" is at ")[2]) as dockerfile:
        assert "--gpu musa" in dockerfile.read()


@pytest.mark.slow
def test_a_base_that_the_registry_lacks_is_said_before_any_wheel_is_fetched(indexes, lab, tmp_path):
    stack = indexes.stack('extends = "ascend"\nsdk = "9.9.9"')
    indexes.offer_pins(stack)
    with registry.serve(tmp_path / "registry") as images:
        result = lab.json("build", stack.path, env={"KILN_CONFIG": indexes.site_file(images.host)})
    assert result.status == 3 and result.rules[0].startswith("base.")
    assert "ascend/cann:9.9.9-910b-ubuntu22.04-py3.12" in result.stderr
    assert indexes.vendor.requests and not indexes.vendor.downloads() and not indexes.public.downloads()


@pytest.mark.heavy
def test_the_real_aarch64_wheels_of_the_default_ascend_stack_lock_and_fetch(tmp_path, monkeypatch):
    """The public index has them all but triton-ascend 3.6.0. Its aarch64 torch 2.10.0 is a CPU build."""
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    text = 'extends = "ascend"\n[pins]\ntriton-ascend = false\n[pin_index]\ntorch = "cpu"\ntorchvision = "cpu"'
    stack = load(str(toys.write(tmp_path / "arm.toml", text)), platform=platforms.parse("arm64"))
    site = Site(SiteFile(indexes={"cpu": Site().python.default or PYPI_SIMPLE_ENDPOINT}))
    target = resolved(stack, site, UBUNTU)
    everything, sources = [*target.packages, *target.tools], Indexes(stack, site)
    locked_wheels.fetch(everything, sources)

    packages = {package.name: package for package in everything}
    assert packages["torch-npu"].sha256 == "2577ea441f7d21937b74750d432f55acefafda7ccbcfe4b07f71fa00170a6b34"
    assert all("aarch64" in package.file or package.file.endswith("-any.whl") for package in everything)
    assert not [name for name in packages if name.startswith(("nvidia", "cuda"))]
    wheels.check_ownership({each.name: layout.path_of(each.sha256, each.file) for each in target.packages}, {})
