"""`kiln run`, on both engines."""

import fcntl
import os
import pty
import select
import shlex
import shutil
import signal
import subprocess
import termios
from contextlib import contextmanager

import pytest

from support import hosts, signals, toys
from support.small_images import labels

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.fixture(scope="module", params=["shelf", "embedded_shelf"])
def either(request):
    shelf = request.getfixturevalue(request.param)
    return shelf, shelf.shell(*labels("cpu", "generic"))


@pytest.fixture(scope="module")
def image(shelf):
    return shelf.shell('ENTRYPOINT ["/bin/sh", "-c"]', 'CMD ["echo its own"]')


@contextmanager
def started(runner, image, script, **options):
    """A run whose script has printed its first line."""
    with runner.popen("run", image, "--", "sh", "-c", script, **options) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.terminate()


def test_input_output_and_status_are_passed_on(either):
    shelf, image = either
    text = "line\n" * 200_000
    run = shelf.runner("run", image, "--", "sh", "-c", "cat; echo aside >&2; exit 7", input=text)
    assert (run.status, run.stdout == text) == (7, True)
    assert run.stderr.endswith("aside\n")
    assert not shelf.containers_of(image)


def test_a_server_gets_an_empty_tmp_and_a_read_only_root(either, tmp_path):
    shelf, script = either[0], "echo /tmp/*; echo > /tmp/new && echo writable; echo > /new; exit 0"
    serve = {"command": ["sh", "-c", script, "{model}"], "stop_signal": "SIGINT"}
    files = {"/opt/kiln/manifest.json": toys.manifest(serve=serve, models={"toy": "/models/toy"}), "/tmp/baked": ""}
    image = shelf.shell(*labels("cpu", "generic"), files=files)
    run = shelf.runner("run", image, "--model", tmp_path, "--network=none").ok()
    assert (run.stdout, "Read-only" in run.stderr) == ("/tmp/*\nwritable\n", True)
    assert shelf.runner("run", image, "--", "sh", "-c", "echo /tmp/*").stdout == "/tmp/baked\n"


def test_closed_input_is_empty(lab, image):
    run = lab("run", image, "--", "sh", "-c", "cat; echo end", preexec_fn=lambda: os.close(0), timeout=20)
    assert run.ok().stdout == "end\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command_and_leaves_no_container(either, number):
    shelf, image = either
    script = f"trap 'echo caught; exit 5' {number.name[3:]}; echo ready; while :; do sleep 0.1; done"
    with started(shelf.runner, image, script) as process:
        process.send_signal(number)
        assert (process.wait(60), process.stdout.read()) == (5, "caught\n")
    assert not shelf.containers_of(image)


def test_a_signal_that_does_not_wake_the_main_thread_is_still_forwarded(lab, image):
    script = "trap 'exit 5' INT; echo ready; while :; do sleep 0.1; done"
    with started(lab, image, script, stdin=subprocess.PIPE) as process:
        signals.send_past_main_thread(process, signal.SIGINT)
        assert process.wait(20) == 5


def test_a_background_job_is_interrupted_too(lab, image):
    """A script starts its background jobs with SIGINT ignored."""
    script = "trap 'exit 5' INT; echo ready; while :; do sleep 0.1; done"
    with started(lab, image, script, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 5


def test_a_second_signal_kills_a_command_that_ignores_the_first(lab, shelf, image):
    with started(lab, image, "trap 'echo no' INT; echo ready; while :; do sleep 0.1; done") as process:
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "no\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 137
    assert not shelf.containers_of(image)


def test_a_terminal_has_its_size_and_keys_and_is_left_as_it_was(either):
    shelf, image = either
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, bytes([31, 0, 97, 0, 0, 0, 0, 0]))
    before, seen = termios.tcgetattr(slave), bytearray()

    def expect(text):
        while text not in seen:
            assert select.select([master], [], [], 60)[0], seen
            seen.extend(os.read(master, 4096))

    script = "trap 'exit 4' INT; until [ \"$(stty size 2>&1)\" = '31 97' ]; do sleep 0.1; done; echo sized; "
    script += "read word; echo got-$word; while :; do sleep 0.1; done"
    terminal = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": True}
    with shelf.runner.popen("run", image, "--", "sh", "-c", script, **terminal) as process:
        try:
            expect(b"sized")
            os.write(master, b"keys\r")
            expect(b"got-keys")
            os.write(master, b"\x03")
            assert process.wait(60) == 4
        finally:
            process.terminate()
    assert termios.tcgetattr(slave) == before
    os.close(master), os.close(slave)


def test_a_reader_that_goes_away_ends_the_run(lab, shelf, image):
    with started(lab, image, "echo ready; yes") as process:
        process.stdout.close()
        assert process.wait(60) == 141
    assert not shelf.containers_of(image)


def test_clean_is_not_kept_waiting_and_spares_the_container(lab, image, tmp_path):
    if lab.env.get("KILN_ENGINE") == "embedded":
        pytest.skip("the embedded engine's images belong to the shared home")
    runner = lab.using(KILN_HOME=tmp_path / "home")
    with started(runner, image, "echo ready; sleep 600") as process:
        assert runner.json("clean", "--dry-run", timeout=120).ok().json["containers"] == []
        assert process.poll() is None


def test_a_command_replaces_the_entrypoint_and_none_keeps_it(lab, image):
    assert lab("run", image).ok().stdout == "its own\n"
    assert lab("run", image, "id", "--", "-u").ok().stdout == "0\n"


def test_json_keeps_stdout_for_itself(lab, image):
    run = lab.json("run", image, "--", "sh", "-c", "echo said; exit 3")
    assert (run.status, run.json["status"]) == (3, 3)
    assert "said" in run.stderr


def test_volumes_variables_and_user_and_the_dry_run_does_the_same(lab, image, tmp_path):
    (tmp_path / "note").write_text("mounted\n")
    tmp_path.chmod(0o755)
    script = 'cat note; id -u; echo "$PLAIN $TOKEN"'
    words = ["run", image, "-v", f"{tmp_path}:/data:ro", "-w", "/data", "-u", "1234", "-e", "PLAIN=a $b", "-e", "TOKEN"]
    runner, expected = lab.using(TOKEN="hunter2"), "mounted\n1234\na $b hunter2\n"
    assert runner(*words, "--", "sh", "-c", script).ok().stdout == expected
    line = runner(*words, "--dry-run", "--", "sh", "-c", script).ok().stdout
    assert "hunter2" not in line
    if shutil.which(shlex.split(line)[0]):
        assert subprocess.check_output(line, shell=True, env=runner.env, text=True, input="") == expected


def test_cards_are_passed_and_the_wrong_chip_is_refused_before_the_start(lab, shelf, tmp_path):
    image = shelf.shell(*labels("ascend", "a2", "9.1.0"))
    right = {"KILN_HOST_ROOT": hosts.ascend(tmp_path / "a2")}
    line = lab("run", image, "--devices", "1, 0", "--dry-run", "--", "id", env=right).ok().stdout
    assert "--device /dev/davinci0 --device /dev/davinci1 --device /dev/davinci_manager" in line
    assert "--privileged" not in line

    wrong = {"KILN_HOST_ROOT": hosts.ascend(tmp_path / "310p", chip="310P3")}
    refused = lab.json("run", image, "--", "sh", "-c", "echo started", env=wrong)
    assert (refused.status, refused.rules, "started" in refused.stderr) == (1, ["image.chip"], False)
    assert lab("run", image, "--no-device", "--", "sh", "-c", "echo started", env=wrong).ok().stdout == "started\n"


def test_without_a_card_a_run_goes_on_unless_one_is_required(lab, shelf, tmp_path):
    image, env = shelf.shell(*labels("musa", "s5000")), {"KILN_HOST_ROOT": hosts.plain(tmp_path)}
    assert "going without a card" in lab("run", image, "--", "id", env=env).stderr
    required = lab.json("run", image, "--require-device", "--", "id", env=env)
    assert (required.status, required.rules) == (3, ["host.no-card"])


def test_an_illegal_instruction_is_explained_by_the_hosts_flags(lab, image, tmp_path):
    crash = ["run", image, "--", "sh", "-c", "sh -c 'kill -ILL $$'; exit $?"]
    run = lab(*crash, env={"KILN_HOST_ROOT": hosts.plain(tmp_path, hosts.AVX2_ONLY)})
    assert run.status == 132
    assert "this host's CPU lacks avx512f" in run.stderr
    capable = hosts.plain(tmp_path, f"{hosts.AVX2_ONLY} avx512f avx512_vnni avx512_bf16 amx_tile")
    assert "lacks" not in lab(*crash, env={"KILN_HOST_ROOT": capable}).stderr


@pytest.mark.parametrize(
    "words",
    [
        ["--devices", "first"],
        ["--no-device", "--require-device"],
        ["-e", "NOT_SET_ANYWHERE"],
        ["-p", "80", "--network", "none"],
        ["-p", "81:80", "--network", "host"],
        ["--model", "."],
        ["-w", "relative"],
    ],
)
def test_bad_usage(lab, image, words):
    run = lab.json("run", image, *words)
    assert (run.status, run.rules) == (2, ["usage"])
