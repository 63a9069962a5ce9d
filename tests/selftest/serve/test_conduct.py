"""How the image's own server lives beside the other checks, is reached, hangs and stops."""

import pytest

pytestmark = pytest.mark.extended


def outcomes(result):
    return {check["id"]: check["outcome"] for check in result.checks if ".log[" not in check["id"]}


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


def test_a_server_may_listen_on_the_pods_address_alone(service):
    assert set(outcomes(service(host="127.0.0.2").test("serve")).values()) == {"passed"}


def test_a_server_that_refuses_the_probes_host_header_fails(service):
    image = service(on_get='if "127.0.0.1" not in self.headers["Host"]: return self.send_error(400)')
    assert "answered 400" in image.test("serve", "listens").detail("serve.listens", "failed")


def test_a_health_route_that_redirects_says_where_to(service):
    redirects = "self.send_response(308); self.send_header('Location', '/health/'); return self.end_headers()"
    detail = service(timeout=2, on_get=redirects).test("serve", "serve.start").detail("serve.start", "failed")
    assert "/health answered 308: it redirects to '/health/'" in detail


def test_a_server_on_another_port_is_found(service):
    image = service(timeout=3, prelude="sys.argv[1] = 0")
    assert "It listens on 0.0.0.0:" in image.test("serve", "serve.start").detail("serve.start", "failed")


def test_workers_that_die_and_are_replaced_for_ever_are_not_waited_for(service):
    image = service()
    image.stack["starts"] = ["sh", "-c", f"while :; do {image.python} -Sc 'import not_there'; done"]
    assert "Fix: add the package that has not_there" in image.test("serve", "start").detail("serve.start", "failed")


def test_a_server_that_opens_its_port_and_then_ends_fails(service):
    opens = "import socket; port = socket.create_server(('', int(sys.argv[1]))); port.accept()"
    image = service(health="tcp", prelude=f"{opens}; sum(range(20_000_000)); sys.exit()")
    assert "ended with status 0" in image.test("serve", "alive").detail("serve.alive", "failed")


def test_a_server_that_hangs_on_a_request_says_where(service):
    image = service(on_get="if self.path == '/': time.sleep(600)", patience=1.5)
    detail = image.test("serve").detail("serve.alive", "failed")
    assert "never answered GET /" in detail and "server.py:6 in do_GET" in detail


def test_a_server_that_hangs_as_it_starts_says_where(service):
    image = service(prelude="def load(): time.sleep(600)\nload()", timeout=3)
    assert "server.py:3 in load" in image.test("serve", "serve.start").detail("serve.start", "failed")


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
