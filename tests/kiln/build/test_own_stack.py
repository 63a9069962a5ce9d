"""A user's stack with everything in it, at a site with private mirrors, built from cold on both engines."""

import json
import signal
import subprocess
import tarfile
from pathlib import Path

import docker
import pytest

from support import toys
from support.debian_mirror import DebianMirror
from support.index import Index

pytestmark = pytest.mark.xdist_group("own-stack")

PASSWORD = "hunter2-s3cret"
AWKWARD = "$HOME ${X:-y} `id` \"q\" 'r' \\n {{ 7*7 }} # <<EOF 语音 \\"
STACK = f"""
extends = "cpu"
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


@pytest.fixture(scope="module")
def embedded_lab(embedded_lab, run_folder):
    """An embedded engine that starts empty, and that no other worker uses."""
    return embedded_lab.using(KILN_HOME=run_folder / "own-stack")


@pytest.fixture(scope="module")
def site(tmp_path_factory, embedded_lab):
    """The stack, locked against an index that is then stopped, and a site file that maps it to another."""
    folder = tmp_path_factory.mktemp("own") / "my project"
    stack = toys.write(folder / "speech.toml", STACK)
    toys.write(folder / "smoke tests/test_smoke.py", SMOKE)
    for name, text in APP.items():
        toys.write(folder / "my app" / name, text)
    toys.wheel(folder / "my wheels", "my-model", "1.0", {"shared.py": "owner = 'my-model'"})
    toys.wheel(folder / "index", "private-lib", "1.0", {"shared.py": "owner = 'private-lib'"})
    toys.write(folder / "s/setup.py", "import setuptools; setuptools.setup(name='from-sdist', version='1.0')")
    toys.write(folder / "s/from_sdist.py", "here = True")
    with tarfile.open(folder / "my wheels/from_sdist-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(folder / "s", "from_sdist-1.0")
    stack.write_text(STACK + '[pins]\nprivate-lib = "1.0"\n[pin_index]\nprivate-lib = "corp"\n')

    login = f"me:{PASSWORD}"
    config = folder / "kiln.toml"
    with Index(folder / "index") as first:
        config.write_text(f'[indexes]\ncorp = "{first.url}"')
        embedded_lab("lock", stack, env={"KILN_CONFIG": config, "KILN_HOME": folder / "other home"}).ok()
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
def left_on_podman(site, embedded_lab):
    """What Ctrl-C in the middle of a layer leaves: the engine's containers, and mounts."""
    with embedded_lab.popen("build", site["stack"], "--locked", "--verbose", env=site["env"]) as process:
        embedded_lab.read_until(process, "installing torch")
        process.send_signal(signal.SIGINT)
        assert embedded_lab.finish(process).status == 130
    containers = subprocess.check_output([embedded_lab.home / "bin/podman", "ps", "--all", "--external", "--quiet"])
    return containers.split(), [
        line for line in Path("/proc/self/mounts").read_text().splitlines() if str(embedded_lab.home) in line
    ]


@pytest.fixture(scope="module")
def on_podman(site, embedded_lab, left_on_podman):
    return embedded_lab.json("build", site["stack"], "--locked", env=site["env"]).ok()


@pytest.fixture(scope="module")
def docker_lab(lab, cpu_image):
    if "DOCKER_HOST" not in lab.env:
        pytest.skip("Docker cannot be started here")
    return lab


@pytest.fixture(scope="module")
def interruptions(site, docker_lab):
    """Each step of one build is hit by each signal in turn. Records what that left behind."""
    api = docker.APIClient(docker_lab.env["DOCKER_HOST"])
    left = {}
    for step in ("reading the apt archives", "installing torch", "image.pins"):
        for number in (signal.SIGINT, signal.SIGKILL):
            with docker_lab.popen("build", site["stack"], "--locked", "--verbose", env=site["env"]) as process:
                docker_lab.read_until(process, step)
                process.send_signal(number)
                stderr = process.stderr.read()
            containers = api.containers(all=True, filters={"label": "io.torchkiln.name=my-speech-v2"})
            tags = [tag for image in api.images("kiln/cpu") for tag in image["RepoTags"] if "speech" in tag]
            left[step, number] = (process.returncode, stderr, containers, tags)
            for orphan in containers:
                api.remove_container(orphan["Id"], force=True)
    return left


@pytest.fixture(scope="module")
def on_docker(site, docker_lab, interruptions):
    return docker_lab.json("build", site["stack"], "--locked", env=site["env"]).ok()


def test_the_embedded_engine_builds_it_and_says_how_to_reach_it(on_podman, embedded_lab, site):
    built = on_podman.json
    assert (built["verdict"], built["tags"][1]) == ("verified", "kiln/cpu:my-speech-v2-generic")
    assert sum("smoke" in check["id"] and check["outcome"] == "passed" for check in built["report"]["checks"]) == 2
    assert any("/hello_" in path for path, _ in site["apt"].requests)
    command = [*built["engine"]["command"], "run", "--rm", built["tags"][1], "printenv", "AWKWARD"]
    assert subprocess.check_output(command, text=True) == AWKWARD + "\n"


def test_ctrl_c_leaves_nothing_in_the_embedded_engine(left_on_podman):
    assert left_on_podman == ([], [])


def test_the_hosts_podman_is_used_where_there_is_one(on_podman, embedded_lab):
    launcher = Path(on_podman.json["engine"]["command"][0])
    env = {"KILN_ENGINE": "podman", "PATH": f"{launcher.parent}:{embedded_lab.env['PATH']}"}
    run = embedded_lab.json("test", on_podman.json["tags"][1], "--tier", "image", "-k", "pins", env=env).ok()
    assert "engine: Podman" in run.stderr


def test_an_interrupted_build_moves_no_tag_and_sigint_leaves_no_container(interruptions):
    for (step, number), (status, stderr, containers, tags) in interruptions.items():
        assert tags == [], step
        if number == signal.SIGINT:
            assert (status, containers) == (130, []), step
            assert "interrupted" in stderr
            assert "Traceback" not in stderr


def test_the_next_run_succeeds(on_docker):
    assert on_docker.json["verdict"] == "verified"


def test_two_cold_builds_from_one_lock_give_the_same_files(on_docker, on_podman, docker_lab, embedded_lab):
    first, second = (
        lab("run", built.json["image"], "--", "sh", "-c", FILE_HASHES).ok().stdout.splitlines()
        for lab, built in ((docker_lab, on_docker), (embedded_lab, on_podman))
    )
    assert all(any(line.endswith(suffix) for line in first) for suffix in (".pyc", ".so"))
    assert set(first) ^ set(second) == set()


def test_no_password_or_address_reaches_a_layer_the_history_a_log_or_the_lock(on_docker, on_podman, docker_lab, site):
    private = [text.encode() for text in (*site["private"], site["apt"].address)]
    api = docker.APIClient(docker_lab.env["DOCKER_HOST"], timeout=600)
    tail, found = b"", set()
    for chunk in api.get_image(on_docker.json["image"]):
        tail = tail[-64:] + chunk
        found |= {text for text in (*private, b"my-speech-v2") if text in tail}
    assert found == {b"my-speech-v2"}  # the search can find what is there

    kept = [site["stack"].with_suffix(".lock"), *docker_lab.home.glob("logs/*")]
    texts = [path.read_text() for path in kept] + [run.stdout + run.stderr for run in (on_docker, on_podman)]
    assert not any(PASSWORD in text for text in texts)


def test_nothing_above_the_os_stage_is_outside_opt_kiln(on_docker, docker_lab):
    newer = "find / -xdev -type f -cnewer /opt/kiln/venv/pyvenv.cfg ! -path '/opt/kiln/*' ! -path /.dockerenv -size +0"
    found = docker_lab("run", on_docker.json["image"], "--", "sh", "-c", newer).ok().stdout.split()
    assert set(found) - {"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"} == set()  # the engine's own


def test_an_unchanged_build_on_the_embedded_engine_puts_back_an_alias_that_was_removed(on_podman, embedded_lab, site):
    subprocess.run([*on_podman.json["engine"]["command"], "rmi", on_podman.json["tags"][1]], check=True)
    assert embedded_lab.json("build", site["stack"], "--locked", env=site["env"]).ok().json == on_podman.json
