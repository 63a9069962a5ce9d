"""The services in examples/, with their real models."""

import shutil
import time

import pytest

from kiln.answers import files
from kiln.formats.manifest import PAYLOAD, ROOT
from kiln.lock import location
from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln_selftest.answers import standard
from kiln_selftest.answers.reference import Reference
from support.engines import engine_of
from support.runner import CHECKOUT

EXAMPLES = CHECKOUT / "examples"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*/*.lock"))


@pytest.mark.parametrize("name", NAMES)
def test_its_lock_is_current_and_holds_no_address(kiln, name):
    stack = EXAMPLES / name / f"{name}.toml"
    kiln("lock", stack, "--locked", "--platform=amd64").ok()
    assert "://" not in location.beside(stack).read_text()


@pytest.mark.parametrize("name", NAMES)
def test_its_reference_is_small_and_of_its_requests(name):
    stack = load(str(EXAMPLES / name / f"{name}.toml"))
    reference = files.read_reference(stack).encode()
    assert len(reference) < 200_000
    own = {each.fingerprint for each in files.read_requests(stack)}
    built_in = {form.fingerprint for forms in standard.of_kind("chat", "", None) for form in forms}
    recorded = {each.fingerprint for each in Reference.parse(reference).answers.values()}
    assert recorded == own if own else set() < recorded <= built_in


@pytest.mark.parametrize("vendor", vendors.names())
def test_one_stack_serves_for_every_vendor(kiln, vendor):
    words = [EXAMPLES / "embeddings/embeddings.toml", "--vendor", vendor, "--platform=amd64"]
    checked = kiln.json("check", *words).ok().json
    assert (checked["stack"], checked["pins"]) == (f"{vendor}/embeddings", load(vendor).dependencies.pins)
    assert 'CMD ["uvicorn", "server:app"' in kiln("render", *words).ok().stdout


def passes_its_tests_under_plain_run(runner, image):
    """With a read-only root and no network, as the image's own user and with its own command."""
    with engine_of(runner) as engine:
        api, config = engine.api, engine.require_image(image).config
        plain = api.create_host_config(read_only=True, network_mode="none", **engine.container_defaults())
        container = api.create_container(image, host_config=plain)["Id"]

        def inside(*command):
            """Its output and status. The embedded Podman forgets an exec as soon as it ends."""
            started = api.exec_create(container, ["sh", "-c", '"$@" 2>&1; echo " $?"', "sh", *command])
            said, _, status = api.exec_start(started).decode().rpartition(" ")
            return said, int(status)

        try:
            api.start(container)
            deadline = time.monotonic() + 600
            while inside(f"{ROOT}/bin/kiln-health", "8000", "/health")[1]:
                assert api.inspect_container(container)["State"]["Running"], api.logs(container)
                assert time.monotonic() < deadline, api.logs(container)
                time.sleep(2)
            assert (config["User"], inside("id", "-un")[0]) == ("app", "app\n")
            variables = ["KILN_SERVE_URL=http://127.0.0.1:8000", f"PYTHONPATH={PAYLOAD}/lib"]
            tests = ["-q", "-o", "python_files=*.py", f"{ROOT}/serve-tests"]  # a lone file's name starts with a number
            said, status = inside("env", *variables, "python", "-m", "pytest", *tests)
            assert status == 0 and "skipped" not in said, said
        finally:
            engine.remove_container(container)


@pytest.mark.heavy
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("engine", ["lab", "embedded_lab"])
def test_it_is_verified_and_answers_and_an_edit_is_small(request, tmp_path, engine, name):
    runner, folder = request.getfixturevalue(engine), shutil.copytree(EXAMPLES / name, tmp_path / name)
    stack = folder / f"{name}.toml"
    built = runner.json("build", stack).ok().json  # which adds the debs to the lock
    assert built["verdict"] == "verified"
    assert (folder / f"{name}.answers").read_bytes() == (EXAMPLES / name / f"{name}.answers").read_bytes()
    passes_its_tests_under_plain_run(runner, built["tags"][0])

    code = next(path for path in (folder / "server.py", folder / "test_answers.py") if path.exists())
    code.write_text(f"{code.read_text()}# edited\n")
    edited = runner.json("build", stack, "--locked").ok().json
    assert 0 < runner.json("diff", built["tags"][0], edited["tags"][0]).ok().json["pull_bytes"] < 1_000_000
