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


def test_loopback_fails_unless_it_is_waived(service):
    image = service(host="127.0.0.1")
    assert '"serve.listens" = "your reason"' in image.test("serve", "listens").detail("serve.listens", "failed")
    image.selftest["waive"] = {"serve.listens": "a sidecar is in front"}
    assert image.test("serve", "listens").status == 0


def test_health_by_tcp(service):
    result = service(health="tcp", on_get="return self.send_error(500)").test("serve", "listens")
    assert set(outcomes(result).values()) == {"passed"}


def test_a_log_cannot_be_truncated(service):
    prelude = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\nos.system('echo x > /dev/stderr')"
    detail = service(prelude=prelude).test("serve", "traceback").detail("serve.log[traceback]", "failed")
    assert "ZeroDivisionError" in detail and "server.py:4" in detail


def test_a_server_may_clear_the_temporary_folder_as_it_starts(service):
    image = service(prelude=CLEAR)
    image.env["TMPDIR"] = str(image.write("tmp/stale", "").parent)
    assert set(outcomes(image.test("serve")).values()) == {"passed"}


def test_a_failed_test_shows_the_servers_own_frames(service):
    logs = "print('\"GET /fine HTTP/1.1\" 200 OK', '\"GET /lost HTTP/1.1\" 404 -', sep='\\n', flush=True)"
    image = service(on_get=f"if self.path == '/': {logs}; __import__('json').loads('')")
    detail = image.test("serve").detail(ANSWER, "failed")
    said = detail.partition("The server, meanwhile:")[2]
    assert "JSONDecodeError" in said and "server.py:6 in do_GET" in said and "socketserver" not in said
    assert "/lost" in said and "/fine" not in said


def test_a_failed_request_shows_the_tests_line_and_not_urllibs_frames(service):
    detail = service(on_get="if self.path == '/': return self.send_error(500)").test("serve").detail(ANSWER, "failed")
    assert "test_it.py:5 in test_answer" in detail and detail.count("  at ") == 2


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


def test_under_kiln_its_temporary_folder_holds_nothing_of_the_self_tests(service):
    image = service(prelude=CLEAR, on_get="assert os.listdir(os.environ['TMPDIR']) == []")
    image.env["TMPDIR"] = str(image.write("tmp/stale", "").parent)
    image.env["KILN_SELFTEST_SCRATCH"] = str(image.write("scratch/kept", "").parent)
    assert image.test("serve").status == 0
