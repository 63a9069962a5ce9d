"""One locked service with every kind of input. Its hashes are those of the files' names, since nothing is fetched."""

import hashlib
import json

from kiln.audit import inventory
from kiln.formats.lockfile import Base, Deb, Download, Model, ModelFile, Os, Package, Project, Target
from kiln.release import provenance as provenances
from kiln.release.contents import Contents
from kiln.stack.manifest import Manifest, StackRecord
from kiln.util import platforms

PLATFORM = platforms.parse("amd64")
STACK = """
extends = "cpu"
base = "registry.example.com/base:1"
python = "3.12"
apt = ["ffmpeg"]
requirements = ["soundfile", "fork @ git+https://git.example.com/fork@main"]
projects = ["app"]
build.fork = { env.MAX_JOBS = "4", inputs."third_party/kernels" = "https://files.example.com/kernels.tar.gz" }
patches.soundfile = ["fix.patch"]
tests = ["test_app.py"]
image = { user = "app", workdir = "/app" }
files."/app/config.yaml" = "config.yaml"
files."/usr/share/words" = { url = "https://files.example.com/words.zip", unpack = true }
models.embedder = "team/embedder"
models.voice = { source = "https://files.example.com/voice.pt", path = "/app/voice.pt" }
models.large = { source = "team/large", bake = false }
steps = [{ run = "app-prepare" }, { run = "app-fetch", network = true, secrets = ["INDEX_TOKEN"] }]
serve = { default = true, command = ["app", "--port={port}"] }
warm = {}
"""
FILES = {
    "app/pyproject.toml": '[project]\nname = "app"\nversion = "1.0"\n',
    "config.yaml": "a: 1\n",
    "fix.patch": "--- a/soundfile.py\n+++ b/soundfile.py\n@@ -1 +1 @@\n-a\n+b\n",
    "test_app.py": "def test_it(): ...\n",
}


def hashed(name):
    return hashlib.sha256(name.encode()).hexdigest()


def package(name, file, layer, index="public", **more):
    return Package(name, "1.0", file, hashed(file), index, layer, **more)


def deb(name, layer):
    return Deb(name, "1.0-1", name, "https://apt.example.com", f"pool/{name}_1.0-1_amd64.deb", hashed(name), layer)


def model(name, *files, **more):
    return Model(name, [ModelFile(path, hashed(name + path), size) for path, size in files], **more)


TARGET = Target(
    PLATFORM.name,
    {"base": ["registry.example.com/base:1", "python 3.12"]},
    Base(
        "registry",
        "2.35",
        "registry.example.com/base:1",
        f"sha256:{hashed('base')}",
        os="ubuntu 22.04",
        pythons=["3.10"],
    ),
    projects=[Project("app", "1.0")],
    packages=[
        package("torch", "torch-1.0-py3-none-any.whl", "torch", "pytorch-cpu"),
        package(
            "fork", "source.tar", "user", "url", url="git+https://git.example.com/fork", commit=hashed("fork")[:40]
        ),
        package("soundfile", "soundfile-1.0-py3-none-any.whl", "user"),
    ],
    tools=[
        package("uv", "uv-1.0-py3-none-any.whl", "installer"),
        package("setuptools", "setuptools-1.0-py3-none-any.whl", "source-fork"),
    ],
    source_inputs=[
        package(
            "third_party/kernels",
            "kernels.tar.gz",
            "source-fork",
            "url",
            url="https://files.example.com/kernels.tar.gz",
        )
    ],
    python=[package("python", "python-1.0-0.conda", "python", "conda-forge/linux-64")],
    models=[
        model(
            "embedder",
            ("config.json", 2),
            ("model.safetensors", 2**31),
            hub_name="team/embedder",
            revision=hashed("a")[:40],
        ),
        model("voice", ("voice.pt", 9), url="https://files.example.com/voice.pt", path="/app/voice.pt", is_file=True),
        model("large", ("model.safetensors", 2**34), hub_name="team/large", revision=hashed("b")[:40], baked=False),
    ],
    downloads=[Download("/usr/share/words", "https://files.example.com/words.zip", hashed("words"))],
    os=Os(["ffmpeg"], "2026-01-01", [deb("ffmpeg", "os"), deb("gcc", "bulk")], "ubuntu 22.04"),
)


def contents(manifest):
    return Contents(f"sha256:{hashed('image')}", "2026-01-01T00:00:00Z", manifest, inventory.of_lock(manifest.lock))


def _bare(target):
    return contents(Manifest(kiln="0", platform=target.platform, stack=StackRecord(), lock=target, base=target.base))


def provenance(target):
    return json.dumps(provenances.statement(_bare(target), None, "image", f"sha256:{hashed('image')}"))


def sbom(target):
    return json.dumps(_bare(target).sbom())
