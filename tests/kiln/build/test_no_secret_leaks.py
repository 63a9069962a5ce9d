"""One service with a marker in every place that may hold a secret, and a search of all that kiln makes of it."""

import base64
import gzip
import io
import os
import re
import tarfile
import zipfile

import pytest

from kiln.engine.transfer import push
from support import shipping, sources, toys
from support.engines import engine_of
from support.fixtures.toy_stack import on_base
from support.index import Index
from support.model_hub import Hub

pytestmark = pytest.mark.extended

MARK = f"mark{os.urandom(4).hex()}"  # each secret is this, and the name of its place
PUBLIC = f"public{os.urandom(4).hex()}"  # the control, which each search must find
LOGIN = f"me:{MARK}-login"
STACK = """
requirement_files = ["requirements.txt"]
requirements = [
    "direct @ http://{login}@{host}/direct-1.0-py3-none-any.whl?token={mark}-query",
    "built @ http://me:${{URL_PASSWORD}}@{host}/built-1.0.tar.gz",
    "cloned @ git+https://git.example/{public}/cloned.git",
]
projects = ["."]
tests = ["tests"]
files."/app" = "."
models = {{ hub = "team/toy", own = "./weights" }}
build.built.env.FLAVOUR = "{mark}-build-env"
steps = [{{ run = "export -p; test -d /app/uploads; echo {public}", secrets = ["STEP_SECRET"] }}]

[serve]
default = true
command = ["sh", "-c", "export -p; exec python -m http.server {{port}}"]
health = "/"
tests = ["tests"]
test_secrets = ["LICENCE_KEY"]
"""
TEST = "import os\ndef test_it():\n    print(dict(os.environ))\n"
LEFT_OUT = [".env", ".aws/credentials", ".git/config", "ignored.json"]


def unpacked(name, data):
    """The bytes, and those of all that they hold."""
    yield name, data
    if data.startswith(b"\x1f\x8b\x08"):
        yield from unpacked(name, gzip.decompress(data))
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                yield from unpacked(f"{name}:{member}", archive.read(member))
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield from unpacked(f"{name}:{member.name}", archive.extractfile(member).read())


def found_in(paths):
    """Each marker, with the file that has it."""
    others = [Hub.TOKEN, shipping.KEY_PASSWORD, base64.b64encode(LOGIN.encode()).decode(), PUBLIC]
    pattern = re.compile("|".join([rf"{MARK}[\w-]*", *map(re.escape, others)]).encode())
    files = (each for path in paths for each in (path, *path.rglob("*")) if each.is_file())
    parts = (part for file in files for part in unpacked(str(file), file.read_bytes()))
    return {marker.decode(): name for name, data in parts for marker in pattern.findall(data)}


def test_no_secret_reaches_a_layer_lock_log_evidence_bundle_or_bake_context(
    lab, plain, keys, slim_base, toy_stack, tmp_path, tmp_path_factory
):
    away = tmp_path_factory.mktemp("away")
    with engine_of(lab) as engine:
        push(engine, engine.require_image(slim_base), base := f"{plain.host}/bases/slim:1")
    with Index(away / "host", login=LOGIN) as host, Hub() as hub:
        hub.commit({"config.json": "{}"})
        toys.wheel(host.folder, "direct", "1.0")
        toys.wheel(host.folder, "indexed", "1.0")
        sources.sdist(host.folder, "built")
        (repository := sources.Repository(away / "cloned")).commit(sources.project("cloned"))
        repository.publish(host)
        behind_login = f"http://{LOGIN}@{host.address}"
        files = {
            **sources.project("mine"),
            **{f"{folder}/{name}": f"{MARK}-file" for folder in (".", "tests", "weights") for name in LEFT_OUT},
            **dict.fromkeys((".dockerignore", "weights/.dockerignore"), "**/ignored.json\nplain"),
            "requirements.txt": f"--extra-index-url {behind_login}/simple\nindexed",
            "tests/test_it.py": TEST,
            "weights/config.json": "{}",
        }
        files["pyproject.toml"] += 'tool.setuptools.py-modules = ["mine"]'
        text = STACK.format(login=LOGIN, host=host.address, mark=MARK, public=PUBLIC)
        (tmp_path / "uploads").mkdir()
        stack = toy_stack(on_base(base) + text, files)
        site = f'[indexes]\nprivate = "{behind_login}/simple"\n'
        site += f'[sources]\n"https://git.example/{PUBLIC}/" = "{behind_login}/"'
        variables = {name: f"{MARK}-{name}" for name in ("STEP_SECRET", "LICENCE_KEY", "AMBIENT")}
        kiln = shipping.at_site(lab, plain, tmp_path / "site.toml", site, signing_key=keys[0]).using(
            **hub.env(away / "hf"),
            **variables,
            URL_PASSWORD=f"{MARK}-login",
            ftp_proxy=f"http://me:{MARK}@{host.address}",
        )

        def run(*words):
            done = kiln.json(*words, "--verbose", "--debug").ok()
            toys.write(away / f"said/{'-'.join(words[:2]).replace('/', '')}", done.stdout + done.stderr)
            return done.json

        image = run("build", str(stack))["tags"][0]
        run("test", image, "--tier=serve", f"--junit={away}/said/junit.xml")
        run("push", image)
        run("save", image, "-o", away / "bundle.tar")
        run("export", "bake", stack, "-o", away / "bake")
        run("export", "k8s", image)
        run("export", "compose", image)
        run("render", str(stack))

    evidence = shipping.attached(plain, f"{plain.host}/{image}")
    places = {
        "lock": [stack.with_suffix(".lock")],
        "output": [away / "said"],
        "logs and reports": [*lab.home.glob(f"logs/*{stack.stem}*"), lab.home / "reports"],
        "evidence": [toys.write(away / "evidence" / name, data[0]) for name, data in evidence.items()],
        "bundle, with the image's layers and history": [away / "bundle.tar"],
        "bake context": [away / "bake"],
    }
    for place, paths in places.items():
        found = found_in(paths)
        assert found.keys() == {PUBLIC}, (place, found)
