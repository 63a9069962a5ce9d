"""`kiln export`, judged by Compose itself and by Kubernetes' schema."""

import json

import kubernetes_validate
import pytest
import yaml

from kiln.export import compose
from kiln.export.workloads import Workload
from kiln.host.fit import Needs
from kiln.stack import vendor as vendors
from support import hosts, toys
from support.small_images import labels
from support.toys import write


@pytest.fixture
def services(docker_compose):
    def read(runner, file):
        done = docker_compose(runner, file, "--profile", "*", "config", "--format", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["services"]

    return read


def job(runner, *words):
    document = yaml.safe_load(runner("export", "k8s", *words).ok().stdout)
    kubernetes_validate.validate(document, "1.32", strict=True)
    return document["spec"]["template"]["spec"]


@pytest.fixture
def shipped_file(kiln, tmp_path):
    kiln("export", "compose", "-o", tmp_path / "compose.yaml").ok()
    return tmp_path / "compose.yaml"


@pytest.mark.slow
def test_compose_reads_the_file_of_the_shipped_stacks(kiln, services, shipped_file):
    read = services(kiln.using(DEVICES="2,3"), shipped_file)
    assert all(read[f"selftest-{vendor}"]["profiles"] == [vendor] for vendor in vendors.names())
    assert read["selftest-ascend"]["environment"] == {"ASCEND_VISIBLE_DEVICES": "2,3"}
    assert read["selftest-musa"]["runtime"] == "mthreads"
    assert read["serve-cpu-transformers"]["command"][:3] == ["transformers", "serve", "model"]
    assert not any(service.get("privileged") for service in read.values())
    assert {port["host_ip"] for service in read.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.slow
def test_the_cpu_profile_runs_under_compose(daemon, cpu_image, docker_compose, shipped_file):
    words = ["--profile", "cpu", "run", "--rm", "selftest-cpu", "--json", "--tier=image", "-k=pins"]
    done = docker_compose(daemon, shipped_file, *words)
    assert done.returncode == 0, done.stderr
    assert [(check["id"], check["outcome"]) for check in json.loads(done.stdout)["checks"]] == [
        ("image.pins", "passed")
    ]


@pytest.mark.slow
def test_a_foreign_image_gets_the_self_test_under_compose_and_in_a_job(
    daemon, os_stage, shelf, docker_compose, tmp_path
):
    image = shelf.layered(os_stage, "true")
    daemon("export", "compose", image, "-o", tmp_path / "c.yaml").ok()
    done = docker_compose(daemon, tmp_path / "c.yaml", "run", "--rm", "selftest-cpu", "--tier=image", "-k=toolchain")
    assert done.returncode == 0, done.stderr
    assert "1 passed" in done.stdout

    assert "--kit-from" in daemon("export", "k8s", image).stderr
    pod = job(daemon, image, "--kit-from", "registry.example/kiln/cpu:torch-generic")
    assert pod["initContainers"][0]["image"] == "registry.example/kiln/cpu:torch-generic"
    assert pod["containers"][0]["command"][0] == "/usr/bin/python3"


@pytest.mark.slow
def test_an_images_own_server_and_this_hosts_route_are_exported(lab, shelf, services, tmp_path):
    manifest = toys.manifest(serve={"command": ["serve", "{model}", "$HOME", "{}", "1e3", "no"], "port": 9000})
    image = shelf.shell(*labels("ascend", "a2"), files={"/opt/kiln/manifest.json": manifest})
    site = write(tmp_path / "kiln.toml", '[images]\n"docker.io" = "mirror.example/hub"\n')
    env = {"KILN_HOST_ROOT": hosts.ascend(tmp_path, busy=[0]), "KILN_CONFIG": site}
    lab("export", "compose", image, "-o", tmp_path / "c.yaml", env=env).ok()
    read = services(lab, tmp_path / "c.yaml")
    assert read["serve-ascend-toy"]["command"] == ["serve", "model", "$$HOME", "{}", "1e3", "no"]
    assert [node["source"] for node in read["selftest-ascend"]["devices"]][:2] == [
        "/dev/davinci1",
        "/dev/davinci_manager",
    ]
    assert read["registry"]["image"] == "mirror.example/hub/library/registry:2"


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("musa:torch-s5000", {"mthreads.com/gpu": 1}),
        ("ascend:my.speech_2-a3-0123456789ab", {"huawei.com/Ascend910": 1}),
        ("ascend:vllm-310p-candidate", {"huawei.com/Ascend310P": 1}),
        ("cuda:vllm-sm90", {"nvidia.com/gpu": 1}),
        ("cpu:torch-generic", None),
    ],
)
def test_a_job_fits_the_schema_and_asks_for_the_vendors_resource(kiln, name, limits):
    (container,) = job(kiln, f"registry.example/kiln/{name}")["containers"]
    assert container.get("resources", {}).get("limits") == limits


def test_the_schema_does_refuse_a_wrong_job(kiln):
    document = yaml.safe_load(kiln("export", "k8s", "kiln/cpu:torch-generic").ok().stdout)
    document["spec"]["backofLimit"] = 0
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(document, "1.32", strict=True)


def test_a_cluster_may_call_its_cards_otherwise(kiln):
    pod = job(kiln, "registry.example/kiln/ascend:torch-a2", "--resource", "huawei.com/ascend-1980", "--cards", "2")
    assert pod["containers"][0]["resources"]["limits"] == {"huawei.com/ascend-1980": 2}


def test_a_name_that_a_node_would_seek_on_docker_hub_is_warned_of(kiln):
    assert "Docker Hub" in kiln("export", "k8s", "kiln/cpu:torch-generic").ok().stderr


@pytest.mark.parametrize(
    ("name", "local"),
    [
        ("0123456789ab", True),
        ("localhost/kiln/cpu:torch-generic", True),
        ("kiln-untested/cpu:torch-generic-amd64", True),
        ("localhost:5000/kiln/cpu:torch-generic", False),
        ("vendor/server:1.0", False),
    ],
)
def test_a_name_that_only_this_engine_knows_is_never_pulled(name, local):
    text = compose.of_image(Workload(name, Needs("cpu"), "torch"), None, None, compose.REGISTRY_IMAGE)
    assert ("pull_policy: never" in text) == local


@pytest.mark.parametrize(
    "words",
    [
        ["k8s"],
        ["compose", "--cards", "2"],
        ["compose", "-o", "."],
        ["k8s", "kiln/cuda:torch-sm90", "--resource", "gpu"],
        ["helm"],
    ],
)
def test_bad_usage(kiln, words):
    run = kiln.json("export", *words)
    assert (run.status, run.rules) == (2, ["usage"])
