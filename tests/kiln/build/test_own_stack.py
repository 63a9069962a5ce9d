"""A user's stack with everything in it, at a site with private mirrors, built on both engines from one lock.

With toy torch it starts from the lab's OS stage. The heavy case has real torch, and each engine bootstraps Debian.
"""

import json
import subprocess
import tarfile
from pathlib import Path

import docker
import pytest

from support import toys
from support.debian_mirror import DebianMirror
from support.engines import copy_image
from support.index import Index

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("own-stack")]

PASSWORD = "hunter2-s3cret"
AWKWARD = "$HOME ${X:-y} `id` \"q\" 'r' \\n {{ 7*7 }} # <<EOF 语音 \\"
STACK = f"""
name = "My Speech (v2)"
description = {json.dumps(AWKWARD)}
apt = ["hello"]
requirements = ["private-lib", "my-model", "from-sdist"]
wheels = ["my wheels"]
projects = ["my app"]
tests = ["smoke tests"]
overlays = {{ my-model = "private-lib" }}

[env]
AWKWARD = {json.dumps(AWKWARD)}
"""
SMOKE = f"""
import os, subprocess

def test_everything_arrived():
    import from_sdist, my_app, shared
    assert my_app.answer() == 42 and shared.owner == "my-model" and from_sdist.here
    assert subprocess.check_output(["hello"]) == b"Hello, world!\\n"
    assert os.environ["AWKWARD"] == {AWKWARD!r}

def test_the_gate_has_no_network():
    assert open("/proc/net/route").readlines()[1:] == []
"""
APP = {
    "pyproject.toml": """
        build-system = {requires = ["setuptools>=70.1", "torch"], build-backend = "setuptools.build_meta"}
        project = {name = "my-app", version = "0.1"}
    """,
    "setup.py": """
import importlib.metadata, setuptools
assert importlib.metadata.version("torch").endswith("+cpu")
setuptools.setup(py_modules=[], ext_modules=[setuptools.Extension("my_app", ["my_app.c"])])
""",
    "my_app.c": """
        #include <Python.h>
        static PyObject *answer(PyObject *self, PyObject *none) { return PyLong_FromLong(42); }
        static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "my_app", 0, -1, methods};
        PyMODINIT_FUNC PyInit_my_app(void) { return PyModule_Create(&module); }
    """,
    ".env": f"TOKEN={PASSWORD}",
}
FILE_HASHES = "cd /opt/kiln && find . -type f -print0 | sort -z | xargs -0 sha256sum"


@pytest.fixture(scope="module", params=["toy", pytest.param("real", marks=pytest.mark.heavy)])
def parent(request, lab, embedded_lab, toy_parent, os_stage):
    """The first lines of the stack."""
    if request.param == "real":
        return 'extends = "cpu"'
    if lab is not embedded_lab:
        copy_image(os_stage, lab, embedded_lab)
    return f'extends = "{toy_parent}"\nbase = "{os_stage}"'


@pytest.fixture(scope="module")
def site(tmp_path_factory, parent, lab):
    """The stack, locked against an index that is then stopped, and a site file that maps it to another."""
    folder = tmp_path_factory.mktemp("own") / "my project"
    pin = '[pins]\nprivate-lib = "1.0"\n[pin_index]\nprivate-lib = "corp"\n'
    stack = toys.write(folder / "speech.toml", parent + STACK + pin)
    toys.write(folder / "smoke tests/test_smoke.py", SMOKE)
    for name, text in APP.items():
        toys.write(folder / "my app" / name, text)
    toys.wheel(folder / "my wheels", "my-model", "1.0", {"shared.py": "owner = 'my-model'"})
    toys.wheel(folder / "index", "private-lib", "1.0", {"shared.py": "owner = 'private-lib'"})
    toys.write(folder / "s/setup.py", "import setuptools; setuptools.setup(name='from-sdist', version='1.0')")
    toys.write(folder / "s/from_sdist.py", "here = True")
    with tarfile.open(folder / "my wheels/from_sdist-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(folder / "s", "from_sdist-1.0")

    login = f"me:{PASSWORD}"
    config = folder / "kiln.toml"
    with Index(folder / "index") as first:
        config.write_text(f'[indexes]\ncorp = "{first.url}"')
        # In another home where the engine allows it, so that the builds have to fetch.
        other = {"KILN_HOME": folder / "other home"} if "DOCKER_HOST" in lab.env else {}
        lab("lock", stack, env={"KILN_CONFIG": config, **other}).ok()
    with (
        Index(folder / "index", tls=True, login=login) as second,
        DebianMirror(folder / "apt", tls=True, login=login) as apt,
    ):
        toys.write(folder / "ca.pem", second.ca_file.read_text() + apt.ca_file.read_text())
        corp = second.url.replace("://", f"://{login}@")
        config.write_text(f'ca_bundle = "ca.pem"\n[indexes]\ncorp = "{corp}"\n{apt.settings(login)}')
        private = [PASSWORD, first.address, second.address]
        yield {"stack": stack, "env": {"KILN_CONFIG": config}, "apt": apt, "private": private}


@pytest.fixture(scope="module")
def on_podman(site, embedded_lab):
    return embedded_lab.json("build", site["stack"], "--locked", env=site["env"])


@pytest.fixture(scope="module")
def on_docker(site, lab):
    if "DOCKER_HOST" not in lab.env:
        pytest.skip("Docker cannot be started here")
    return lab.json("build", site["stack"], "--locked", env=site["env"])


def test_docker_builds_it(on_docker):
    assert on_docker.ok().json["verdict"] == "verified"


def test_the_embedded_engine_builds_it_and_says_how_to_reach_it(on_podman, embedded_lab, site):
    built = on_podman.ok().json
    assert (built["verdict"], built["tags"][1]) == ("verified", "kiln/cpu:my-speech-v2-generic")
    assert sum("smoke" in check["id"] and check["outcome"] == "passed" for check in built["report"]["checks"]) == 2
    assert any("/hello_" in path for path, _ in site["apt"].requests)
    command = [*built["engine"]["command"], "run", "--rm", built["tags"][1], "printenv", "AWKWARD"]
    assert subprocess.check_output(command, text=True) == AWKWARD + "\n"


def test_the_hosts_podman_is_used_where_there_is_one(on_podman, embedded_lab):
    launcher = Path(on_podman.json["engine"]["command"][0])
    env = {"KILN_ENGINE": "podman", "PATH": f"{launcher.parent}:{embedded_lab.env['PATH']}"}
    run = embedded_lab.json("test", on_podman.json["tags"][1], "--tier", "image", "-k", "pins", env=env).ok()
    assert "engine: Podman" in run.stderr


def test_two_cold_builds_from_one_lock_give_the_same_files(on_docker, on_podman, lab, embedded_lab):
    first, second = (
        lab("run", built.json["image"], "--", "sh", "-c", FILE_HASHES).ok().stdout.splitlines()
        for lab, built in ((lab, on_docker), (embedded_lab, on_podman))
    )
    assert all(any(line.endswith(suffix) for line in first) for suffix in (".pyc", ".so"))
    assert set(first) ^ set(second) == set()


def test_no_password_or_address_reaches_a_layer_the_history_a_log_or_the_lock(on_docker, on_podman, lab, site):
    private = [text.encode() for text in (*site["private"], site["apt"].address)]
    api = docker.APIClient(lab.env["DOCKER_HOST"], timeout=600)
    tail, found = b"", set()
    for chunk in api.get_image(on_docker.json["image"]):
        tail = tail[-64:] + chunk
        found |= {text for text in (*private, b"my-speech-v2") if text in tail}
    assert found == {b"my-speech-v2"}  # the search can find what is there

    kept = [site["stack"].with_suffix(".lock"), *lab.home.glob("logs/*")]
    texts = [path.read_text() for path in kept] + [run.stdout + run.stderr for run in (on_docker, on_podman)]
    assert not any(PASSWORD in text for text in texts)


def test_nothing_above_the_os_stage_is_outside_opt_kiln(on_docker, lab):
    newer = "find / -xdev -type f -newercc /opt/kiln/venv/pyvenv.cfg ! -path '/opt/kiln/*' ! -path /.dockerenv -size +0"
    found = lab("run", on_docker.json["image"], "--", "sh", "-c", newer).ok().stdout.split()
    assert set(found) - {"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"} == set()  # the engine's own


def test_an_unchanged_build_on_the_embedded_engine_puts_back_an_alias_that_was_removed(on_podman, embedded_lab, site):
    subprocess.run([*on_podman.json["engine"]["command"], "rmi", on_podman.json["tags"][1]], check=True)
    assert embedded_lab.json("build", site["stack"], "--locked", env=site["env"]).ok().json == on_podman.json
