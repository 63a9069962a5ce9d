"""The server that an image starts itself, here a loopback mock."""

import pytest

from support.runner import CHECKOUT

pytestmark = pytest.mark.slow

MOCK = CHECKOUT / "tests/support/model_server.py"
ANSWER = "serve.user.test_it.py::test_answer"
CLEAR = "import shutil; shutil.rmtree(os.environ['TMPDIR']); os.mkdir(os.environ['TMPDIR'])"


def outcomes(result):
    return {check["id"]: check["outcome"] for check in result.checks if ".log[" not in check["id"]}


def test_a_whole_run_starts_it_and_a_lesser_one_does_not(service):
    image = service()
    expected = ("serve.start", ANSWER, "serve.alive", "serve.listens", "serve.requests", "serve.stop")
    assert outcomes(image.run("--json", "-k", "serve")) == dict.fromkeys(expected, "passed")
    assert not any(name.startswith("serve") for name in outcomes(image.test("image", "serve or pins")))
    assert outcomes(image.test("serve", "test_answer"))[ANSWER] == "passed"


def test_a_server_that_dies_at_once_fails_with_its_last_words(service):
    result = service(prelude="open('/app/config.yaml')").test("serve")
    assert result.report["verdict"] == "failed" and "/app/config.yaml" in result.detail("serve.start", "failed")
    assert result.detail("serve.user.test_it.py", "not-run") == "serve.start failed"


def test_a_wrong_answer_fails(service):
    result = service(answer="43").test("serve")
    assert result.report["verdict"] == "failed" and "b'42' == b'43'" in result.detail(ANSWER, "failed")


def test_a_server_that_dies_under_a_test_fails(service):
    result = service(path="/die").test("serve")
    assert "status 3" in result.detail("serve.alive", "failed") and result["serve.stop"]["outcome"] == "not-run"


def test_an_entry_with_no_test_is_no_pass(service):
    image = service()
    image.write("serve-tests/0-test_it.py", "")
    assert "No tests ran" in image.test("serve").detail("serve.user.test_it.py", "failed")


def test_a_dead_server_ends_the_run_before_any_other_check(service):
    result = service(prelude="import not_there").run("--json")
    assert {name for name, outcome in outcomes(result).items() if outcome != "not-run"} == {"serve.start"}
    assert "the server failed first" in result.detail("host.all", "not-run")
    assert "Fix: add the package that has not_there" in result.detail("serve.start", "failed")


def test_it_is_up_while_the_other_checks_run_and_its_death_ends_them(service):
    image = service()
    die = f"http://127.0.0.1:{image.stack['serve']['port']}/die"
    image.require("kills", {"kills.py": f"import os, time\nos.system('{image.python} -m ask {die}'); time.sleep(600)"})
    image.write("work/ask.py", "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])")
    result = image.run("--json", "-k", "serve.alive or kills")
    assert "status 3" in result.detail("serve.alive", "failed") and result["host.all"]["outcome"] == "not-run"


def test_the_stacks_own_tests_get_the_servers_port(service):
    image = service()
    test = f"import socket\ndef test_it(): socket.create_server(('', {image.stack['serve']['port']})).close()"
    image.write("tests/0-test_port.py", test)
    assert set(outcomes(image.run("--json", "-k", "serve.start or test_port")).values()) == {"passed"}


def test_a_module_may_open_a_port_that_the_server_holds(service):
    image = service()
    image.require("app", {"app.py": f"import socket; socket.create_server(('', {image.stack['serve']['port']}))"})
    assert image.run("--json", "-k", "serve.start or import[app]")["host.import[app]"]["outcome"] == "skipped"


@pytest.mark.parametrize(("script", "outcome"), [("{} & sleep 3", "failed"), ("{} & sleep 0.5; wait", "passed")])
def test_a_start_script_must_last_as_long_as_its_server(service, script, outcome):
    image = service()
    image.stack["starts"] = ["sh", "-c", script.format(" ".join(image.stack["starts"]))]
    result = image.test("serve", "serve.alive")
    assert {result["serve.start"]["outcome"], result["serve.alive"]["outcome"]} - {"not-run"} >= {outcome}
    assert (result.status == 0) == (outcome == "passed")


def test_loopback_fails_unless_it_is_waived(service):
    image = service(host="127.0.0.1")
    assert '"serve.listens" = "your reason"' in image.test("serve", "listens").detail("serve.listens", "failed")
    image.selftest["waive"] = {"serve.listens": "a sidecar is in front"}
    assert image.test("serve", "listens").status == 0


def test_a_server_may_listen_on_the_pods_address_alone(service):
    assert set(outcomes(service(host="127.0.0.2").test("serve")).values()) == {"passed"}


def test_a_server_that_refuses_the_probes_host_header_fails(service):
    image = service(on_get='if "127.0.0.1" not in self.headers["Host"]: return self.send_error(400)')
    assert "answered 400" in image.test("serve", "listens").detail("serve.listens", "failed")


def test_a_server_on_another_port_is_found(service):
    image = service(timeout=3, prelude="sys.argv[1] = 0")
    assert "It listens on 0.0.0.0:" in image.test("serve", "serve.start").detail("serve.start", "failed")


def test_health_by_tcp(service):
    result = service(health="tcp", on_get="return self.send_error(500)").test("serve", "listens")
    assert set(outcomes(result).values()) == {"passed"}


def test_workers_that_die_and_are_replaced_for_ever_are_not_waited_for(service):
    image = service()
    image.stack["starts"] = ["sh", "-c", f"while :; do {image.python} -Sc 1/0; done"]
    assert "ZeroDivisionError" in image.test("serve", "serve.start").detail("serve.start", "failed")


def test_a_log_cannot_be_truncated(service):
    prelude = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\nos.system('echo x > /dev/stderr')"
    detail = service(prelude=prelude).test("serve", "traceback").detail("serve.log[traceback]", "failed")
    assert "ZeroDivisionError" in detail and "server.py:4" in detail


def test_a_server_may_clear_the_temporary_folder_as_it_starts(service):
    image = service(prelude=CLEAR)
    image.env["TMPDIR"] = str(image.write("tmp/stale", "").parent)
    assert set(outcomes(image.test("serve")).values()) == {"passed"}


def test_under_kiln_its_temporary_folder_holds_nothing_of_the_self_tests(service):
    image = service(prelude=CLEAR, on_get="assert os.listdir(os.environ['TMPDIR']) == []")
    image.env["TMPDIR"] = str(image.write("tmp/stale", "").parent)
    image.env["KILN_SELFTEST_SCRATCH"] = str(image.write("scratch/kept", "").parent)
    assert image.test("serve").status == 0


def test_a_failed_test_shows_the_servers_own_frames(service):
    detail = service(on_get="if self.path == '/': __import__('json').loads('')").test("serve").detail(ANSWER, "failed")
    said = detail.partition("The server, meanwhile:")[2]
    assert "JSONDecodeError" in said and "server.py:6 in do_GET" in said and "socketserver" not in said


def test_a_server_that_hangs_on_a_request_says_where(service):
    image = service(on_get="if self.path == '/': time.sleep(600)", patience=1.5)
    detail = image.test("serve").detail("serve.alive", "failed")
    assert "never answered GET /" in detail and "server.py:6 in do_GET" in detail


def test_a_server_that_hangs_as_it_starts_says_where(service):
    image = service(prelude="def load(): time.sleep(600)\nload()", timeout=3)
    assert "server.py:3 in load" in image.test("serve", "serve.start").detail("serve.start", "failed")


def test_the_whole_log_is_kept_without_secrets(service):
    prelude = "print('first', os.environ['LICENCE'], os.environ['HF_TOKEN'], *range(999), sep='\\n')"
    image = service(prelude=f"{prelude}; sys.exit(repr(os.environ))", test_secrets=["LICENCE"])
    image.env |= {"LICENCE": "it's\\hunter2", "HF_TOKEN": "hf_hunter2_token"}
    result = image.test("serve")
    assert result.report["server_log"].startswith("first\n***\n***\n0\n1\n")
    assert "hunter2" not in result.stdout + result.stderr


def test_a_server_that_was_asked_only_for_its_health_is_warned_of(service):
    result = service(path="/health", answer="").test("serve")
    assert "No request was sent" in result.detail("serve.requests", "warned")
    assert "Not tested: GET /, POST /items/{id}" in result["serve.requests"]["detail"]


def test_a_route_that_only_fails_is_warned_of_though_its_test_passes(service):
    image = service(on_get="if self.path == '/': return self.send_error(500)")
    test = "import os, http.client as h\ndef test_it(): c = h.HTTPConnection(os.environ['KILN_SERVE_URL'][7:])"
    image.write("serve-tests/0-test_it.py", f"{test}; c.request('GET', '/'); c.getresponse()")
    assert "GET / gave only errors, such as 500" in image.test("serve").detail("serve.requests", "warned")


def test_routes_that_no_test_asked_are_named(service):
    assert service().test("serve").detail("serve.requests", "passed") == "sent GET /\nNot tested: POST /items/{id}"


@pytest.mark.parametrize(
    ("prelude", "keys", "outcome", "said"),
    [
        ("drain(signal.SIGTERM)", {}, "passed", "POST / was in flight, and finished"),
        ("drain(signal.SIGQUIT)", {"stop_signal": "SIGQUIT"}, "passed", "and finished"),
        ("", {}, "warned", "POST / was in flight at SIGTERM, and was cut"),
        ("signal.signal(signal.SIGTERM, signal.SIG_IGN)", {"stop_grace": 1}, "warned", "still ran 1 s after SIGTERM"),
    ],
)
def test_it_is_stopped_with_a_request_in_flight(service, prelude, keys, outcome, said):
    result = service(prelude=prelude, body=b"text", **keys).test("serve")
    assert said in result.detail("serve.stop", outcome)


@pytest.mark.parametrize(("limit", "outcome"), [(50 << 20, "failed"), (500 << 20, "passed")])
def test_it_is_held_to_its_memory_limit(service, limit, outcome):
    image = service(prelude="weights = b'1' * (100 << 20)")
    image.env["KILN_SELFTEST_MEMORY"] = str(limit)
    assert image.test("serve", "memory")["serve.memory"]["outcome"] == outcome


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({"model": "BertModel"}, None),
        ({"model": "LlamaForCausalLM"}, "skipped"),
        ({"model": "LlamaForCausalLM", "offers": []}, None),
        ({"model": "LlamaForCausalLM", "program": MOCK}, "passed"),
        ({"offers": ["completion"]}, "failed"),
    ],
)
def test_openai_questions_are_asked_only_where_they_apply(service, keys, outcome):
    image = service(**keys)
    image.env |= {"PIDS": str(image.folder / "pids"), "SAYS": ""}
    assert outcomes(image.run("--json", "-k", "serve.completion or serve.start")).get("serve.completion") == outcome


@pytest.mark.parametrize(("needs_card", "outcome"), [(True, "not-run"), (False, "passed")])
def test_with_no_card_it_is_started_only_if_it_needs_none(service, needs_card, outcome):
    image = service(needs_card=needs_card)
    image.install("torch", "2", {"torch.py": "class cuda: is_available = bool; device_count = int"})
    image.selftest["device"] = "cuda"
    assert set(outcomes(image.test("serve")).values()) == {outcome}
