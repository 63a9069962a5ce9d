"""`make report`: a build's result in a host's report."""

import json
import socket

import pytest

from support import checkouts, hosts, shipping, toys
from support.runner import CLOSED, Kiln


def make_report(runner, folder, *words):
    make = Kiln(runner.env, checkouts.install(checkouts.fresh(folder / "checkout")), ("make", "report"))
    run = make(*words)
    return run, (make.cwd / "kiln-report.json").read_text()


@pytest.mark.extended
def test_a_passing_build_is_reported_with_its_checks_and_no_name(lab, toy_stack, tmp_path):
    stack = toy_stack()
    run, text = make_report(lab, tmp_path, f"STACK={stack}")
    build = json.loads(text)["about"]["build"]
    assert build["verdict"] == "verified" and "verified" in run.ok().stdout
    assert {"id": "image.pins", "outcome": "passed"} in [
        {key: check[key] for key in ("id", "outcome")} for check in build["report"]["checks"]
    ]
    private = (stack.stem, str(tmp_path), str(lab.home), f'"{socket.gethostname()}"')
    assert [word for word in private if word in text] == []


@pytest.mark.slow
def test_a_build_that_cannot_start_is_reported_too(lab, toy_stack, tmp_path):
    site = toys.write(tmp_path / "site.toml", f'images."vendor.invalid" = "{CLOSED}/secret-project"')
    stack = toy_stack('base = "vendor.invalid/sdk:1"')
    run, text = make_report(lab.using(KILN_CONFIG=site), tmp_path, f"STACK={stack}")
    (finding,) = (each for each in json.loads(text)["about"]["build"]["findings"] if each["severity"] == "error")
    assert finding["rule"] == "base.unreachable" and "REGISTRY/sdk:1" in finding["message"]
    assert run.status != 0 and "secret-project" not in text and CLOSED not in text


@pytest.mark.slow
def test_private_text_is_taken_out_of_a_failure_and_its_cause_stays(kiln, tmp_path):
    root = hosts.musa(tmp_path)
    toys.write(root / "etc/hostname", "rack7-n3\n")
    private = ["rack7-n3", "https://me:hunter2@proxy.acme/x", "10.1.2.3", f"{kiln.home}/logs", "token=hunter2"]
    report = shipping.report("failed", host={"name": "rack7-n3"}, unknown_key="hunter2")
    report["checks"][1]["detail"] = "\n".join(["MUSA error: invalid device function", *private])
    built = {"findings": [], "verdict": "failed", "tags": ["acme/app:1"], "report": report}
    attached = toys.write(tmp_path / "built.json", json.dumps(built))
    live = kiln.json("doctor", "musa", "--root", root, "--attach", attached, "--report", "out.json").json
    text = (tmp_path / "out.json").read_text()
    assert "invalid device function" in text
    assert [word for word in ("rack7", "hunter2", "acme", "10.1.2.3", str(tmp_path)) if word in text] == []
    assert kiln.json("doctor", "musa", "--root", "out.json").json["stacks"] == live["stacks"]


@pytest.mark.parametrize("more", [[], ["--report", "out.json"]])
def test_a_file_that_is_no_result_or_has_no_report_to_go_in_is_refused(kiln, tmp_path, more):
    assert kiln.json("doctor", "--attach", toys.write(tmp_path / "a.json", "{}"), *more).rules == ["usage"]
    assert not (tmp_path / "out.json").exists()
