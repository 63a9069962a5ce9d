"""`kiln export` for an image that starts its own server, and for clusters that differ from the default."""

import os

import kubernetes_validate
import pytest
import yaml

from kiln.formats.reports import Report
from kiln.selftest import report_store
from kiln_selftest.serve.server import HEALTH_SECONDS
from support import toys
from support.small_images import engine_of, labels

SERVE = {"default": True, "command": ["serve", "{model}"], "port": 9000, "health": "/up", "timeout": 62}
ACCOUNTS = {
    "/etc/passwd": "root:x:0:0::/:/bin/sh\ntoor:x:0:0::/:/bin/sh\n+\napp:x:10001:10002::/:/bin/sh\n",
    "/etc/group": "root:x:0:\nvideo:x:44:app\n",
}


def objects(runner, *words):
    """By kind, with the rules of the findings."""
    result = runner.json("export", "k8s", *words).ok().json
    documents = list(yaml.safe_load_all(result["text"]))
    for document in documents:
        kubernetes_validate.validate(document, "1.32", strict=True)
    return {each["kind"]: each["spec"] for each in documents}, [finding["rule"] for finding in result["findings"]]


@pytest.fixture
def service(shelf):
    def make(*changes, serve=SERVE, models=("toy",), vendor=("ascend", "a2")):
        manifest = toys.manifest(serve=serve, models={name: f"/models/{name}" for name in models})
        return shelf.shell(*labels(*vendor), *changes, files=ACCOUNTS | {"/opt/kiln/manifest.json": manifest})

    return make


@pytest.fixture
def tag(lab):
    """Gives an image another name until the test ends."""
    names = []
    with engine_of(lab) as engine:
        yield lambda image, name: (engine.tag(image, name), names.append(name))
        for name in names:
            engine.remove_image(name)


def test_a_deployment_runs_the_image_as_it_is(lab, service):
    made, rules = objects(lab, service("USER app"), "--deployment", "--replicas=3")
    deployment, pod = made["Deployment"], made["Deployment"]["template"]["spec"]
    (container,) = pod["containers"]
    assert deployment["replicas"] == 3
    assert made["Service"]["selector"] == deployment["selector"]["matchLabels"]
    assert made["Service"]["selector"] == deployment["template"]["metadata"]["labels"]
    assert [port["targetPort"] for port in made["Service"]["ports"]] == [9000]
    assert not {"command", "args"} & container.keys()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert container[probe]["httpGet"] == {"path": "/up", "port": 9000}
        assert container[probe]["timeoutSeconds"] == HEALTH_SECONDS  # or a slow answer would pass only the self-test
    assert made["Service"]["ports"][0]["name"] == "http"
    assert 62 <= container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] < 70
    assert container["resources"] == {"limits": {"huawei.com/Ascend910": 1}}
    assert deployment["strategy"]["rollingUpdate"]["maxSurge"] == 0
    security = container["securityContext"]
    assert (security["runAsNonRoot"], security["runAsUser"], security["readOnlyRootFilesystem"]) == (True, 10001, True)
    empty = {volume["name"] for volume in pod["volumes"] if "emptyDir" in volume}
    assert {mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] in empty} == {"/tmp", "/dev/shm"}
    assert rules == ["export.local-name", "export.groups"]


def test_a_server_without_http_is_probed_and_named_by_tcp(lab, service):
    made, _ = objects(lab, service(serve=SERVE | {"health": "tcp"}), "--deployment")
    assert made["Deployment"]["template"]["spec"]["containers"][0]["readinessProbe"]["tcpSocket"] == {"port": 9000}
    assert made["Service"]["ports"][0]["name"] == "tcp"


@pytest.mark.parametrize(
    ("user", "numbers"), [("app", (10001, 10002)), ("app:video", (10001, 44)), ("10001", (10001, 10002)), ("7", (7, 0))]
)
def test_the_job_names_the_images_user_in_numbers(lab, service, user, numbers):
    (container,) = objects(lab, service(f"USER {user}"))[0]["Job"]["template"]["spec"]["containers"]
    assert (container["securityContext"]["runAsUser"], container["securityContext"]["runAsGroup"]) == numbers


@pytest.mark.parametrize("changes", [[], ["USER toor"]])
def test_root_is_warned_of_and_not_called_non_root(lab, service, changes):
    made, rules = objects(lab, service(*changes), "--deployment")
    (container,) = made["Deployment"]["template"]["spec"]["containers"]
    assert container["securityContext"] == {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}
    assert "export.root" in rules


def test_a_server_that_is_not_the_default_gets_its_command_as_text(lab, service):
    image = service(serve={"command": ["serve", "{model}", "$(HOME)"]})
    (container,) = objects(lab, image, "--deployment")[0]["Deployment"]["template"]["spec"]["containers"]
    assert container["command"] == ["serve", "/models/toy", "$$(HOME)"]
    composed = yaml.safe_load(lab("export", "compose", image).ok().stdout)["services"]["serve-ascend-toy"]
    assert (composed["command"], composed.get("volumes")) == (["serve", "/models/toy", "$$(HOME)"], None)


@pytest.mark.parametrize(
    ("vendor", "user", "in_pod", "in_compose"),
    [
        (("ascend", "a2"), "app", {"supplementalGroups": [1000]}, ["${CARD_GROUP:-1000}"]),
        (("musa", "s5000"), "app", None, ["${CARD_GROUP:?the output of stat -c %g /dev/mtgpu*[0-9]}"]),
        (("ascend", "a2"), "root", None, None),
    ],
)
def test_a_user_who_is_not_root_gets_the_cards_group(lab, service, vendor, user, in_pod, in_compose):
    image = service(f"USER {user}", vendor=vendor)
    assert objects(lab, image, "--deployment")[0]["Deployment"]["template"]["spec"].get("securityContext") == in_pod
    composed = yaml.safe_load(lab("export", "compose", image).ok().stdout)["services"]
    assert [each.get("group_add") for each in composed.values()] == [in_compose] * 2


def test_what_cannot_be_deployed_is_refused(lab, service):
    refused = {
        "export.no-server": service(serve=None),
        "export.no-model": service(serve={"command": ["serve", "{model}"]}, models=[]),
        "image.user": service("USER nobody"),
        "image.unknown": "registry.example/team/absent:cpu-absent-generic",
    }
    for rule, image in refused.items():
        run = lab.json("export", "k8s", image, "--deployment")
        assert (run.status, run.rules) == (2, [rule])


@pytest.mark.parametrize(
    ("repository", "local", "pushed"),
    [
        (None, "kiln/cpu:{}-generic", "registry.example/site/cpu:{}-generic"),
        ("team/embed", "team/embed:cpu-{}-generic", "registry.example/mirror/embed:cpu-{}-generic"),
    ],
)
def test_a_registrys_name_is_read_from_the_image_that_was_pushed(lab, service, tag, repository, local, pushed):
    stack = f"toy{os.urandom(4).hex()}"
    local, pushed = local.format(stack), pushed.format(stack)
    own = [f"LABEL io.torchkiln.repository={repository}"] if repository else []
    tag(service("USER app", *own, vendor=("cpu", "generic")), local)
    assert objects(lab, local, "--deployment")[1] == ["export.local-name"]
    made, rules = objects(lab, pushed, "--deployment")
    pod = made["Deployment"]["template"]["spec"]
    assert (pod["containers"][0]["image"], pod["containers"][0]["imagePullPolicy"]) == (pushed, "Always")
    assert "nodeSelector" not in pod and "strategy" not in made["Deployment"]
    assert rules == ["export.read-locally"]


def test_two_images_that_could_have_been_pushed_as_a_name_are_not_guessed_between(lab, service, tag):
    last = f"embed{os.urandom(4).hex()}:ascend-toy-a2"
    tag(service("USER app"), f"one/{last}")
    tag(service(), f"other/{last}")
    assert lab.json("export", "k8s", f"registry.example/{last}", "--deployment").rules == ["image.unknown"]


def test_compose_gets_the_service_and_nothing_that_it_does_not_use(lab, service):
    document = yaml.safe_load(lab("export", "compose", service(vendor=("cpu", "generic"))).ok().stdout)
    assert (list(document), list(document["services"])) == (["services"], ["serve-cpu-toy", "selftest-cpu"])
    server = document["services"]["serve-cpu-toy"]
    assert not {"command", "entrypoint", "volumes", "working_dir", "profiles"} & server.keys()
    assert (server["read_only"], server["ports"]) == (True, ["127.0.0.1:${PORT:-9000}:9000"])
    assert server["healthcheck"]["test"][-2:] == ["9000", "/up"]


def test_a_deployment_takes_variables_a_secret_volumes_and_limits(lab, service):
    image = service("USER app", serve=SERVE | {"port": 80, "stop_grace": 90, "cpus": 4, "memory": "1.5g"})
    flags = "-e A=$(B) --secret keys -v cache:/tmp -v cache:/cache -v /srv/data:/data:ro --cpus 0.5"
    pod = objects(lab, image, "--deployment", *flags.split())[0]["Deployment"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["env"] == [{"name": "A", "value": "$$(B)"}]
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert container["resources"]["limits"] == {"huawei.com/Ascend910": 1, "cpu": "500m", "memory": "1536Mi"}
    sources = {volume.pop("name"): volume for volume in pod["volumes"]}
    assert [(each["mountPath"], sources[each["name"]], each["readOnly"]) for each in container["volumeMounts"][1:]] == [
        ("/tmp", {"persistentVolumeClaim": {"claimName": "cache"}}, False),
        ("/cache", {"persistentVolumeClaim": {"claimName": "cache"}}, False),
        ("/data", {"hostPath": {"path": "/srv/data"}}, True),
    ]
    assert (len(sources), pod["terminationGracePeriodSeconds"], pod["securityContext"]["fsGroup"]) == (3, 90, 10002)
    assert pod["securityContext"]["sysctls"] == [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "80"}]


def test_the_job_meets_the_server_as_the_deployment_does(lab, service):
    made, rules = objects(lab, service(serve=SERVE | {"test_env": {"MODE": "test"}, "test_secrets": ["LICENCE"]}))
    (container,) = made["Job"]["template"]["spec"]["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert {"name": "MODE", "value": "test"} in container["env"] and "serve.variables" in rules
    assert "/tmp" in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_an_image_that_failed_here_is_not_exported(lab, service, monkeypatch):
    image = service(f"LABEL unique={os.urandom(4).hex()}")
    monkeypatch.setenv("KILN_HOME", str(lab.home))
    with engine_of(lab) as engine:
        digest = engine.config_digest(engine.require_image(image))
    report_store.keep(Report.of_failure("it died").updated(image=digest))
    for words in (["compose"], ["k8s"], ["k8s", "--deployment"]):
        run = lab.json("export", *words, image)
        assert (run.status, run.rules) == (1, ["image.failed-here"])


def test_a_name_under_a_stacks_own_repository_needs_no_engine_for_a_job(kiln):
    made, rules = objects(kiln, "registry.example/team/embed:musa-embed-s5000-candidate")
    assert made["Job"]["template"]["spec"]["containers"][0]["resources"] == {"limits": {"mthreads.com/gpu": 1}}
    assert (rules, objects(kiln, "team/embed:musa-embed-s5000")[1]) == ([], ["export.local-name"])


def test_a_pod_says_what_its_cluster_needs(kiln):
    flags = "--scheduler volcano --runtime-class mthreads --pull-secret a --pull-secret b.c --group 44"
    slices = "--resource mthreads.com/sgpu-core --resource mthreads.com/sgpu-memory=32"
    job = objects(kiln, "registry.example/kiln/musa:torch-s5000", *flags.split(), *slices.split())[0]["Job"]
    pod = job["template"]["spec"]
    assert (pod["schedulerName"], pod["runtimeClassName"]) == ("volcano", "mthreads")
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b.c"}]
    assert pod["securityContext"] == {"supplementalGroups": [44]}
    assert pod["containers"][0]["resources"]["limits"] == {"mthreads.com/sgpu-core": 1, "mthreads.com/sgpu-memory": 32}
    assert "activeDeadlineSeconds" in pod and "activeDeadlineSeconds" not in job  # which would count the queue


@pytest.mark.parametrize(
    "flags",
    [
        "k8s --replicas 2",
        "k8s --deployment --replicas=-1",
        "k8s --scheduler Volcano",
        "k8s --group video",
        "k8s --resource a.b/c=0",
        "compose --deployment",
        "compose --secret keys",
        "compose --memory 4",
        "k8s --cpus 2",
        "k8s --env HOME",
        "k8s --env-file .env",
        "k8s --volume ./here:/data",
        "k8s --volume My_Claim:/data",
        "k8s --volume a:/data --volume b:/data/",
    ],
)
def test_bad_usage(kiln, flags):
    run = kiln.json("export", *flags.split(), "kiln/cuda:torch-sm90")
    assert (run.status, run.rules) == (2, ["usage"])
