import os
import pty
import subprocess
import sys

import jsonschema
import pytest
import tomli

from kiln.cli.parser import VERBS
from support import toys
from support.runner import CHECKOUT


@pytest.mark.slow
@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_explains_itself(kiln, verb):
    assert f"usage: kiln {verb}" in kiln(verb, "--help").ok().stdout


def test_list_gives_each_stacks_chips_and_pins(kiln):
    stacks = {stack["id"]: stack for stack in kiln.json("list").ok().json["stacks"]}
    assert stacks["cuda/torch"]["pins"] == {"torch": "2.11.0", "triton": "3.6.0"}
    assert "sm90" in stacks["cuda/torch"]["chips"]


@pytest.mark.parametrize(
    ("words", "rule", "fix"),
    [
        (["biuld"], "usage", "Did you mean `build`"),
        (["check"], "usage", "kiln check --help"),
        (["check", "cpu", "--nonsense"], "usage", "kiln check --help"),
        (["check", "cpu", "--platform", "riscv"], "platform.unknown", "linux/arm64"),
        (["check", "cuda", "--chip", "sm91"], "stack.chip", "sm90"),
        (["build", "missing.toml"], "stack.unknown", "path"),
    ],
)
def test_bad_usage_is_one_finding_and_exit_2(kiln, words, rule, fix):
    run = kiln(*words, "--json")
    assert (run.status, run.rules) == (2, [rule])
    assert fix in run.json["findings"][0]["fix"]
    assert "Traceback" not in run.stderr
    assert "Traceback" in kiln(*words, "--debug").stderr


def test_a_broken_rule_exits_1_and_stops_render_and_build(kiln, tmp_path):
    stack = toys.write(tmp_path / "mine.toml", 'extends = "cpu"\nrequirements = ["torch==2.3.1"]')
    for verb in ("check", "render", "build"):
        run = kiln.json(verb, stack)
        assert (run.status, run.rules) == (1, ["stack.pin-conflict"])
    assert (run.json["image"], run.json["tags"]) == (None, [])


def test_check_and_render_touch_no_state_and_load_nothing_heavy(kiln):
    for verb in ("check", "render"):
        imported = kiln(verb, "cuda", env={"PYTHONPROFILEIMPORTTIME": "1"}).ok().stderr.split()
        assert not {"torch", "docker", "requests", "rich", "pydantic"} & set(imported)
        assert "msgspec" in imported
    assert not kiln.home.exists()


def test_a_closed_pipe_is_no_traceback(kiln):
    with kiln.popen("list", "--json") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [("[index]\npublic = 'x'", "Did you mean `indexes`"), ("[images]\n'a.io' = 'https://b.io'", "no scheme")],
)
def test_a_bad_site_file_is_named(kiln, tmp_path, text, expected):
    toys.write(tmp_path / "kiln.toml", text)
    run = kiln("lock", "cpu", env={"KILN_CONFIG": None})
    assert run.status == 2
    assert "kiln.toml" in run.stderr
    assert expected in run.stderr


@pytest.mark.parametrize(
    ("env", "status", "rule"),
    [
        ({}, 3, "engine.missing"),
        ({"KILN_ENGINE": None}, 3, "engine.missing"),
        ({"KILN_ENGINE": "podman", "PATH": "/nonexistent"}, 3, "engine.missing"),
        ({"KILN_ENGINE": "dokcer"}, 2, "engine.unknown"),
        ({"KILN_CONFIG": "/nonexistent.toml"}, 2, "site.missing"),
        ({"KILN_HOME": "/dev/null/home"}, 2, "home.unwritable"),
    ],
)
def test_a_missing_engine_or_a_bad_variable_is_explained(kiln, env, status, rule):
    run = kiln.json("build", "cpu", "--platform", "amd64", env=env)
    assert (run.status, run.rules) == (status, [rule])


@pytest.mark.slow
def test_a_terminal_gets_bars_and_a_log_gets_plain_lines(world):
    assert "\x1b" not in world.lock().ok().stderr
    ours, theirs = pty.openpty()
    with world.kiln.popen("lock", world.stack(), "--upgrade", stderr=theirs, env={"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # how a terminal says that its other end has closed
            while True:
                shown += os.read(ours, 4096)
    assert "━".encode() in shown


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ([], ["build", "cpu"]),
        (["VENDOR=MUSA", "CHIP=s5000"], ["build", "MUSA", "--chip", "s5000"]),
        (["STACK=transformers"], ["build", "cpu/transformers"]),
        (["VENDOR=cuda", "STACK=vllm"], ["build", "cuda/vllm"]),
        (["STACK=my $(dir) `x` 'it'.toml"], ["build", "my $(dir) `x` 'it'.toml"]),
    ],
)
def test_make_hands_its_variables_over_as_text(tmp_path, variables, expected):
    toys.write(tmp_path / "kiln", f"#!{sys.executable}\nimport sys; print(*sys.argv[1:], sep='\\n')").chmod(0o755)
    command = ["make", "-s", "-o", "setup", "image", f"BIN={tmp_path}", *variables]
    output = subprocess.run(command, cwd=CHECKOUT, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert output.stdout.splitlines() == expected


def test_options_may_stand_anywhere(kiln):
    assert kiln("--json", "export", "-o", "out", "bake", "--chip", "sm91", "cuda").rules == ["stack.chip"]
    assert kiln.json("export", "compose", "--locked").rules == ["usage"]


def test_a_warning_on_the_way_reaches_json(kiln):
    findings = kiln.json("diff", "musa", "ascend").ok().json["findings"]
    assert [finding["rule"] for finding in findings] == ["diff.unlocked"] * 2


@pytest.mark.parametrize(("kind", "file", "wrong"), [("stack", "speech.toml", "apt"), ("site", "kiln.toml", "wheels")])
def test_the_schema_accepts_a_real_file_and_refuses_mistakes(kiln, kind, file, wrong):
    validator = jsonschema.Draft202012Validator(kiln("schema", kind).ok().json)
    data = tomli.loads((CHECKOUT / "tests/promises/format-1/service" / file).read_text())
    validator.validate(data)
    assert not validator.is_valid(data | {wrong: "text"})
    assert not validator.is_valid(data | {"unknown": 1})


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "offered"), [("kiln bu", "build"), ("kiln build --ret", "--retest")])
def test_bash_completes_verbs_and_flags(kiln, typed, offered):
    ask = f'COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; $(complete -p kiln | grep -o "_[a-z_]*")'
    script = f'{kiln("completion", "bash").ok().stdout}\n{ask}\necho "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [offered]
