"""What `kiln run` makes of an image's server, its blanks and its variables."""

import os
import shlex

import pytest

from kiln.formats.manifest import INIT
from kiln.host import run_options
from kiln.util.errors import BadInput
from support import toys
from support.small_images import engine_of, labels

OPEN = {"default": True, "command": ["serve", "--port=9000"], "port": 9000}
MOVABLE = OPEN | {"command": ["serve", "{model}", "{host}:{port}"]}


@pytest.fixture(scope="module")
def service(shelf):
    made = {}

    def make(serve):
        if repr(serve) not in made:
            files = {"/opt/kiln/manifest.json": toys.manifest(serve=serve, models={"toy": "/models/toy"})}
            made[repr(serve)] = shelf.shell(*labels("cpu", "generic"), f'ENTRYPOINT ["{INIT}"]', files=files)
        return made[repr(serve)]

    return make


def dry_run(lab, image, flags, *command):
    return lab.json("run", image, "--dry-run", *shlex.split(flags), "--", *command)


def test_a_model_that_the_server_would_not_serve_is_refused(lab, service, tmp_path):
    for words in (["run", "--dry-run"], ["test", "--tier=serve"]):
        refused = lab.json(*words, service(OPEN), "--model", tmp_path)
        assert (refused.status, "no {model}" in refused.stderr) == (2, True)
    assert f"/models/{tmp_path.name}" in dry_run(lab, service(MOVABLE), f"--model {tmp_path}").ok().json["command"]


@pytest.mark.parametrize("port", ["127.0.0.1:9000:9000", "19000:9000"])
def test_an_address_that_the_command_cannot_take_is_refused_on_the_hosts_network(lab, service, port):
    assert dry_run(lab, service(OPEN), f"--network host -p {port}").status == 2


def test_the_address_that_is_announced_is_the_true_one(lab, service):
    moved = dry_run(lab, service(MOVABLE), "--network host -p 127.0.0.1:19000:9000").ok()
    assert moved.json["command"][-1] == "127.0.0.1:19000" and "http://127.0.0.1:19000" in moved.stderr
    fixed = dry_run(lab, service(OPEN), "--network host").ok()
    assert "http://0.0.0.0:9000" in fixed.stderr and "other machines may reach it" in fixed.stderr
    assert "http://" not in dry_run(lab, service(OPEN), "--network none").ok().stderr


def test_a_typed_commands_blanks_are_filled_and_a_scripts_braces_are_not(lab, service):
    words = dry_run(lab, service(OPEN), "--network bridge", "app", "{model}", "--port", "{port}").ok().json["command"]
    assert words[-4:] == ["app", "/models/toy", "--port", "9000"] and "127.0.0.1:9000:9000" in words
    script = """echo ${port} f"{host}" '{model}'"""
    words = dry_run(lab, service(OPEN), "", "sh", "-c", script).ok().json["command"]
    assert words[-1] == script and "--read-only" not in words


def test_a_stack_stands_for_its_image(lab, shelf, tmp_path):
    stack = toys.write(tmp_path / f"toy{os.urandom(4).hex()}.toml", 'extends = "cpu"')
    for words in (["run"], ["test"], ["export", "compose"], ["save", "-o", tmp_path / "bundle.tar"]):
        refused = lab.json(*words, stack)
        assert (refused.status, f"kiln build {stack}" in refused.stderr) == (2, True)
    with engine_of(lab) as engine:
        engine.tag(shelf.shell(*labels("cpu", "generic")), alias := f"kiln/cpu:{stack.stem}-generic-candidate")
        try:
            assert alias in dry_run(lab, stack, "", "id").ok().json["command"]
        finally:
            engine.remove_image(alias)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_as_people_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("PASSED", "on")
    text = """A=1\r\n# note\r\n\r\nexport B = "two words" # why\r\nC='$A'\r\nD=a#b=c\r\nE=\r\nPASSED\r\nUNSET_HERE"""
    (tmp_path / ".env").write_bytes(text.encode(encoding))
    expected = {"A": "1", "B": "two words", "C": "$A", "D": "a#b=c", "E": "", "PASSED": "on"}
    assert run_options.variables_in([tmp_path / ".env"]) == expected


def test_a_bad_line_is_named_and_not_shown(tmp_path):
    with pytest.raises(BadInput, match="line 3 is not") as refused:
        run_options.variables_in([toys.write(tmp_path / ".env", 'A=1\n\nKEY="hunter2\n')])
    assert "hunter2" not in str(refused.value)
