"""The stacks that build vLLM from source, with every real file that a public index has."""

import tarfile

import pytest

from kiln.base import select
from kiln.formats.lockfile import Os, Target
from kiln.resolver.resolve import resolve
from kiln.stack.load import load
from kiln.store import download
from kiln.store.indexes import Indexes
from rehearsal import rehearsals
from rehearsal.built import Built
from support import sources, toys
from support.engines import session_of
from support.runner import CLOSED
from support.sources import Repository

pytestmark = pytest.mark.heavy

ASCEND = """
extends = "ascend/vllm-source"
apt = ["!clang"]
sdk = "8.5.0"
python = "3.11"
overrides = ["torch", "torch-npu", "torchvision", "torchaudio", "triton-ascend"]
pins = { torch = "2.13.0", torch_npu = "2.13.0", torchvision = "0.28.0", triton-ascend = "3.2.0" }
provides.triton-ascend = "triton" # 3.2.0 does not lie over it
requirements = ["ascendnpu-ir==1.2.0"]
selftest.timeout = 1800
waive."image.libraries[vllm-ascend]" = "the stand-in lacks most of CANN's libraries"
waive."image.symbols[vllm-ascend]" = "its operators are for torch 2.10, whose CPU build is not public"
"""


def test_vllm_and_its_plugin_on_ascend(stage, os_stage):
    folder = rehearsals.ascend_on_debian(stage, os_stage).parent
    toys.wheel(stage.index.folder, "torchaudio", "2.11.0")
    done = Built(stage.kiln, stage.kiln.json("build", toys.write(folder / "vllm.toml", ASCEND), timeout=7200))
    done.assert_candidate("kiln/ascend:vllm-a2-candidate")
    assert {each.name for each in done.target.sources} == {"vllm", "arctic-inference"}
    assert done.outcomes("host.import[vllm]", "host.import[vllm_ascend]", "image.requirements") == {"passed"}


MUSA = """
extends = "musa/vllm-source"
base = "{base}"
python = "3.11"
requirements = ["vllm-musa @ {plugin}"]
build.vllm-musa.inputs = {{ "third_party/vllm" = "{vllm}", "third_party/flashinfer" = "{plugin}" }}
"""
# As the plugin's pull requests 168, 197 and 206 give them for its commit.
PLUGIN_PINS = ["torch==2.11.0.post1+musa5.2.0", "torchaudio==2.11.0+musa5.2.0", "mate==0.2.4", "torchada==0.1.83"]


def test_what_vllm_requires_can_be_locked_beside_musas_pins(stage, os_stage, tmp_path):
    """Only vLLM's source and the public packages are real. The plugin needs mcc, so nothing is built."""
    shipped = load("musa/vllm-source")
    for name, version in shipped.dependencies.pins.items():
        if shipped.dependencies.index_of(name) == "musa":
            toys.wheel(tmp_path / "index", name, version)
    with session_of(stage.kiln) as session:
        offers = Indexes(shipped, session.site).on_index("public", "vllm", sdists=True)
        source = next(each for offered in offers for each in offered if each.file == "vllm-0.24.0.tar.gz")
        vllm = download.fetch(source, session.site)
    with tarfile.open(vllm) as archive:
        lines = archive.extractfile("vllm-0.24.0/requirements/common.txt").read().decode().splitlines()
    needs = [text for line in lines if (text := line.partition("#")[0].strip())]
    (plugin := Repository(tmp_path / "plugin")).commit(sources.project("vllm-musa", requires=[*needs, *PLUGIN_PINS]))
    stack = toys.write(tmp_path / "vllm.toml", MUSA.format(base=os_stage, plugin=plugin.url, vllm=vllm.as_uri()))
    site = toys.write(
        tmp_path / "kiln.toml", f'indexes.musa = "index"\nsources."https://github.com/" = "http://{CLOSED}/"'
    )
    with session_of(stage.kiln.using(KILN_CONFIG=site)) as session:  # with no debs, which Debian does not have
        base = select.describe(loaded := load(str(stack)), session)
        target = resolve(loaded, session, Target(loaded.platform.name, {}, base, os=Os([], "2026-01-01")))
    print(len(target.packages), "packages")
    assert (target.versions["numpy"], target.versions["torchada"]) == ("1.26.0", "0.1.83")
    assert "xgrammar" in target.versions and not [name for name in target.versions if name.startswith("nvidia")]
