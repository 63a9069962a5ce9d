"""Sites that ship images, and images of under a megabyte that are labelled and laid out like kiln's own.

Their self-test is a stand-in: a static program that prints one of two reports, by whether it was given a card.
"""

import hashlib
import io
import json
import os
import subprocess
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from unittest import mock

from kiln.engine import archive
from kiln.engine.transfer import push
from kiln.release import push as publishing
from kiln.release.resolve import prefix
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import platforms
from support import toys
from support.engines import engine_of
from support.runner import CACHE

KEY_PASSWORD = "open-sesame"
_SELFTEST = r"""
#include <stdio.h>
#include <stdlib.h>
int main(void) {
  const char* card = getenv("MTHREADS_VISIBLE_DEVICES");
  FILE* report = fopen(card && *card ? "/opt/kiln/with-card.json" : "/opt/kiln/without-card.json", "r");
  for (int byte; (byte = fgetc(report)) != EOF;) putchar(byte);
}
"""
_DPKG = """Package: libc6
Status: install ok installed
Architecture: amd64
Version: {libc}

Package: g++
Status: install ok installed
Architecture: amd64
Version: 4:12.2.0-3
Description: a compiler
 Version: of a continued line

Package: removed
Status: deinstall ok config-files
Architecture: all
Version: 1
"""


@cache
def helper(name):
    """One of kiln's helper programs, installed by kiln once for the checkout."""
    with (
        mock.patch.dict(os.environ, KILN_HOME=str(CACHE / "helpers")),
        mock.patch.dict(tools.PACKAGES, actionlint=("actionlint=1.7", "shellcheck")),
    ):
        return tools.program(name, Site())


def path_with(*names):
    return os.pathsep.join([*(str(helper(name).parent) for name in names), os.environ["PATH"]])


def key_pair(folder):
    """The private and the public key."""
    folder.mkdir(parents=True)
    environment = {**os.environ, "COSIGN_PASSWORD": KEY_PASSWORD}
    subprocess.run([helper("cosign"), "generate-key-pair"], cwd=folder, env=environment, check=True)
    return folder / "cosign.key", folder / "cosign.pub"


def at_site(runner, registry, file, more="", **keys):
    """The runner as a logged-in user of a site with this registry. `keys` and `more` go into its kiln.toml."""
    lines = [f'{key} = "{value}"\n' for key, value in {"registry": registry.host, **keys}.items() if value]
    toys.write(file, "".join([registry.site, *lines, more]))
    path = path_with("oras", "cosign")
    return runner.using(KILN_CONFIG=file, PATH=path, COSIGN_PASSWORD=KEY_PASSWORD, **registry.env)


def tool(registry, name, *words, cwd=None):
    """Run oras or cosign as a user would, apart from kiln."""
    trust = {"SSL_CERT_FILE": str(registry.ca)} if registry.secure else {}
    plain = ["--plain-http"] if name == "oras" and not registry.secure else []
    environment = {**os.environ, **registry.env, **trust}
    return subprocess.run([helper(name), *words, *plain], env=environment, cwd=cwd, capture_output=True, text=True)


def attached(registry, reference):
    """Each referrer's file, by its name, as oras finds and downloads it."""
    answer = json.loads(tool(registry, "oras", "discover", "--format=json", reference).stdout)
    repository = reference.partition("/")[2].partition("@")[0].partition(":")[0]
    files = {}
    for referrer in answer.get("referrers") or answer.get("manifests") or []:
        (layer,) = registry.manifest(repository, referrer["digest"])["layers"]
        if name := layer.get("annotations", {}).get("org.opencontainers.image.title"):  # a signature has none
            files.setdefault(name, []).append(registry.request("GET", f"{repository}/blobs/{layer['digest']}").content)
    return files


def cosign_accepts(registry, reference, key):
    return tool(registry, "cosign", "verify", f"--key={key}", "--insecure-ignore-tlog", reference).returncode == 0


def publish(runner, *images):
    """`kiln push` for a test's set-up, without the cost of a process."""
    with engine_of(runner) as engine:
        for toy in images:
            publishing.publish(engine, toy.id, prefix(engine.site, None))


def engine_push(engine, toy, registry):
    """Upload it with no evidence, as `docker push` does."""
    engine.tag(engine.image(toy.id).id, toy.name)
    push(engine, engine.image(toy.id), f"{registry.host}/{toy.name}")


def report(verdict, **more):
    device = {"verified": "passed", "candidate": "not-run", "failed": "failed"}[verdict]
    checks = [("image.pins", "image", "passed"), ("device.matmul", "device", device)]
    listed = [{"id": name, "tier": tier, "outcome": outcome, "detail": ""} for name, tier, outcome in checks]
    return {"format": 1, "verdict": verdict, "checks": listed, **more}


@dataclass(frozen=True)
class Toy:
    id: str  # the config digest, by which every engine finds it
    vendor: str
    alias: str  # the verified one

    @property
    def tag(self):
        return f"{self.alias}-{self.id[7:19]}"

    @property
    def repository(self):
        return f"kiln/{self.vendor}"

    @property
    def name(self):
        return f"{self.repository}:{self.tag}"

    def store_report(self, runner, verdict, **more):
        toys.write(self.report_path(runner), json.dumps(report(verdict, image=self.id, **more)))

    def report_path(self, runner):
        return runner.home / "reports" / f"{self.id[7:]}.json"


class Images:
    """Makes toy images in one runner's engine, and removes them afterwards."""

    def __init__(self, runner, engine):
        self.runner, self.engine = runner, engine
        self.name = f"toy{os.urandom(4).hex()}"
        self.made = []

    def make(self, verdict="verified", *, vendor="cpu", chip="generic", on_card="verified", **traits):
        """`verdict` is that of the report which the runner's home is given; None gives it none."""
        name, sdk, arch = traits.get("name", self.name), traits.get("sdk"), traits.get("arch", platforms.native().arch)
        manifest = _manifest(vendor, name, chip, arch, numpy := traits.get("numpy", "2.0"))
        manifest["stack"] |= traits.get("stack", {})
        record = {
            "opt/kiln/manifest.json": json.dumps(manifest),
            f"opt/venv/site-packages/numpy-{numpy}.dist-info/METADATA": f"Name: numpy\nVersion: {numpy}\n",
            "opt/kiln/with-card.json": json.dumps(report(on_card)),
            "opt/kiln/without-card.json": json.dumps(report("verified" if vendor == "cpu" else "candidate")),
            "opt/kiln/ballast": os.urandom(traits.get("ballast", 16)),
        }
        system = {
            "opt/kiln/bin/kiln-selftest": _selftest() if traits.get("runnable", True) else "",
            "usr/lib/os-release": 'ID=debian\nVERSION_ID="12"\n',
            "var/lib/dpkg/status": _DPKG.format(libc=traits.get("libc", "2.36-9+deb12u1")),
        }
        labels = {"version": "0.1.0", "vendor": vendor, "name": name, "chip": chip, "sdk": sdk}
        settings = {
            "Env": ["PATH=/opt/kiln/bin", *traits.get("env", [])],
            "Labels": {f"io.torchkiln.{key}": value for key, value in labels.items() if value},
        }
        toy = Toy(self.load([system, record], settings, arch), vendor, f"{name}-{chip}")
        if verdict:
            toy.store_report(self.runner, verdict, **traits.get("reported", {}))
        return toy

    def load(self, layers, settings, arch=None, history=True):
        """An untagged image of these layers, each given as its files. Returns its config digest."""
        blobs = [_tar(files) for files in layers]
        config = {
            "architecture": arch or platforms.native().arch,
            "os": "linux",
            "created": "2026-01-01T00:00:00Z",
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{_hash(blob)}" for blob in blobs]},
            "history": [{"created": "2026-01-01T00:00:00Z", "created_by": "COPY . /"} for _ in blobs if history],
        }
        data = json.dumps(config).encode()
        files = {f"{_hash(data)}.json": data, **{f"{_hash(blob)}.tar": blob for blob in blobs}}
        first, *rest = files
        openers = {name: (len(blob), partial(io.BytesIO, blob)) for name, blob in files.items()}
        (image,) = archive.load(self.engine, [(first, rest)], openers)
        self.made.append(image.id)
        return self.engine.config_digest(image)

    def remove(self, engine):
        for image in reversed(self.made):
            with suppress(OSError):
                engine.api.remove_image(image, force=True)


def _manifest(vendor, name, chip, arch, numpy):
    wheel = {"name": "numpy", "version": numpy, "file": f"numpy-{numpy}-py3-none-any.whl", "index": "public"}
    base = {"kind": "bootstrap", "glibc": "2.36", "suite": "bookworm"}
    packages = [wheel | {"sha256": _hash(wheel_bytes(numpy)), "layer": "pins"}]
    return {
        "format": 1,
        "kiln": "0.1.0",
        "platform": f"linux/{arch}",
        "stack": {"id": f"{vendor}/{name}", "vendor": vendor, "name": name, "chip": chip},
        "base": base,
        "lock": {"platform": f"linux/{arch}", "inputs": {"base": ["python 3.11"]}, "base": base, "packages": packages},
    }


def wheel_bytes(version):
    return f"numpy {version}".encode()


@cache
def _selftest():
    program = CACHE / f"toy-selftest-{_hash(_SELFTEST.encode())[:8]}"
    if not program.exists():
        scratch = Path(f"{program}.{os.getpid()}")
        subprocess.run(["cc", "-static", "-s", "-o", scratch, "-x", "c", "-"], input=_SELFTEST, text=True, check=True)
        scratch.rename(program)
    return program.read_bytes()


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            layer.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _hash(data):
    return hashlib.sha256(data).hexdigest()
