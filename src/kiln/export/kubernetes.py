"""For a node with the vendor's card: a Job that runs an image's self-test, or a Deployment that runs its server."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from kiln.export.configuration import Configuration
from kiln.export.workloads import Workload
from kiln.export.yaml_text import as_yaml
from kiln.formats.manifest import PAYLOAD
from kiln.host import run_options
from kiln.host.allocate import SHARED_MEMORY
from kiln.host.service_runtime import ALL_ADDRESSES, SCRATCH, TMP, ServiceRuntime
from kiln.stack import devices
from kiln.stack.service import TCP, Serve
from kiln.util import platforms
from kiln.util.errors import BadInput, Finding
from kiln.util.files import MIB

Spec = dict[str, Any]

# Kubernetes' clocks run while a node pulls the image, which may be tens of gigabytes.
_PULL_SECONDS = 7200
_SELFTEST_SECONDS = 3600
_PROBE_SECONDS = 5
_HEALTH_SECONDS = 30  # what the self-test and the image's HEALTHCHECK allow for an answer
MODELS_CLAIM = "models"


@dataclass(frozen=True)
class Cluster:
    """What a pod must say to get its cards and its image there."""

    limits: dict[str, int]
    scheduler: str | None
    runtime_class: str | None
    pull_secrets: list[str]
    groups: list[int]


def resource_of(workload: Workload) -> str | None:
    data = devices.load(workload.needs.vendor)
    return data.kubernetes.get(workload.needs.chip or "", data.kubernetes["default"]) if data else None


def job(workload: Workload, cluster: Cluster, given: Configuration, kit_image: str | None) -> str:
    """A foreign image gets the self-test from `kit_image`, which kiln built."""
    test = _container("selftest", workload, cluster) | {"command": ["kiln-selftest"], "args": ["--require-device"]}
    # On the pod, not on the Job, the deadline leaves out the wait for a free card.
    pod = _pod(test, workload, cluster) | {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": _PULL_SECONDS + _SELFTEST_SECONDS,
    }
    runtime = workload.runtime
    if runtime.server.default:
        given = replace(given, env={**runtime.server.test_env, **runtime.selftest_env, **given.env})
    _configure(pod, given, runtime)
    if runtime.server.default:
        _confine(pod, runtime)
        _add_folder(pod, "scratch", SCRATCH)
    if workload.python:
        if not kit_image:
            message = f"{workload.image} has no self-test, and a cluster cannot reach this machine's"
            raise BadInput("usage", message, "Push any image that kiln built, and name it with --kit-from.")
        test["command"] = [workload.python, f"{PAYLOAD}/kiln_selftest/__main__.py"]
        _add_folder(pod, "kit", PAYLOAD)
        pod["initContainers"] = [
            {
                "name": "kit",
                "image": kit_image,
                "command": ["cp", "-R", f"{PAYLOAD}/.", "/kit"],
                "securityContext": _security(workload),
                "volumeMounts": [{"name": "kit", "mountPath": "/kit"}],
            }
        ]
    name = _name("selftest", workload)
    return as_yaml(
        f"Written by `kiln export k8s`. Read its result with: kubectl logs job/{name}",
        _object("batch/v1", "Job", name, {"backoffLimit": 0, "template": {"spec": pod}}),
    )


def deployment(workload: Workload, cluster: Cluster, given: Configuration, replicas: int) -> str:
    server, name = _server_of(workload), _name("serve", workload)
    container = _container("server", workload, cluster) | _port_and_probes(server)
    # With no request beside it, a limit is also what the pod reserves.
    if limits := {key: value for key, value in _limits_of(server).items() if value}:
        container["resources"] = {"limits": cluster.limits | limits}
    if workload.is_alias and not workload.is_local:
        container["imagePullPolicy"] = "Always"  # or each node would keep whichever image it pulled first
    if not server.default:
        words = server.words(model=workload.runtime.model, host=ALL_ADDRESSES, port=server.port)
        container["command"] = list(map(_literal, words))
    # A Service puts NAME_PORT=tcp://... into each pod of its namespace, and servers take such names for settings.
    pod = _pod(container, workload, cluster) | {"enableServiceLinks": False}
    pod["terminationGracePeriodSeconds"] = server.stop_grace
    _configure(pod, given, workload.runtime)
    _confine(pod, workload.runtime)

    labels = {"app.kubernetes.io/name": name}
    spec: Spec = {"replicas": replicas, "progressDeadlineSeconds": _PULL_SECONDS + math.ceil(server.timeout)}
    if cluster.limits:  # by default, an update waits for a spare card
        spec["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    spec |= {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    ports = [{"name": _protocol(server), "port": server.port, "targetPort": server.port}]
    return as_yaml(
        f"Written by `kiln export k8s --deployment`. Try it with: kubectl port-forward service/{name} {server.port}",
        _object("apps/v1", "Deployment", name, spec),
        _object("v1", "Service", name, {"selector": labels, "ports": ports}),
    )


def remarks(workload: Workload, cluster: Cluster, *, serving: bool) -> Iterator[Finding]:
    if workload.is_local:
        message = f"{workload.image} is a name in this engine; a node would look for it on Docker Hub or on itself"
        yield Finding("warning", "export.local-name", message, "Push it, and export its name in the registry.")
    if workload.runtime.unbaked:
        message = (
            f"its pods take {', '.join(workload.runtime.unbaked)} from the claim `{MODELS_CLAIM}`, or from --volume"
        )
        yield Finding("note", "export.models", message, "Fill that volume with `kiln export models STACK -o FOLDER`.")
    if serving and not workload.runtime.is_unprivileged:
        message = f"{workload.image} runs as root, and so will its pods; a `restricted` namespace refuses them"
        yield Finding("warning", "export.root", message, 'Set user = "app" under [image], and build again.')
    data = devices.load(workload.needs.vendor)
    if workload.runtime.is_unprivileged and data and data.groups and not cluster.groups:
        taken = f"it is taken to be {data.default_gid}" if data.default_gid else "its pods have none"
        message = f"its user opens a card by the nodes' group, {' or '.join(data.groups)}, and {taken}"
        fix = f"Give that group's number with --group. On a node: stat -c %g {data.cards}"
        yield Finding("note" if data.default_gid else "warning", "export.groups", message, fix)


def _server_of(workload: Workload) -> Serve:
    runtime = workload.runtime
    if runtime.account is None:
        message = f"a Deployment is made from the image's user and server, and the engine lacks {workload.image}"
        raise BadInput("image.unknown", message, "Build it, or get it with `kiln pull`.")
    if not runtime.server.command:
        fix = "Build it from a stack that has [serve], with a command and default = true."
        raise BadInput("export.no-server", f"{workload.image} declares no server", fix)
    if not runtime.is_deployable:
        fix = "Extend its stack with one entry in [models], and default = true in [serve]."
        raise BadInput("export.no-model", f"the server of {workload.image} needs a model, and the image has none", fix)
    return runtime.server


def _limits_of(server: Serve) -> dict[str, str | None]:
    cpus, memory = server.cpus, server.memory_bytes
    return {
        "cpu": f"{round(cpus * 1000)}m" if cpus else None,
        "memory": f"{math.ceil(memory / MIB)}Mi" if memory else None,
    }


def _configure(pod: Spec, given: Configuration, runtime: ServiceRuntime) -> None:
    """A volume's source is a claim's name, or a path on the node."""
    container = pod["containers"][0]
    if given.env:
        container["env"] = [{"name": name, "value": _literal(value)} for name, value in given.env.items()]
    if given.secrets:
        container["envFrom"] = [{"secretRef": {"name": name}} for name in given.secrets]
    names: dict[str, str] = {}  # a pod that lists a claim twice never starts
    for source, target, *options in (volume.split(":") for volume in given.volumes):
        is_claim, is_read_only = not source.startswith("/"), options == ["ro"]
        if source not in names:
            names[source] = f"volume-{len(names) + 1}"
            origin = {"persistentVolumeClaim": {"claimName": source}} if is_claim else {"hostPath": {"path": source}}
            pod["volumes"].append({"name": names[source], **origin})
        container["volumeMounts"].append({"name": names[source], "mountPath": target, "readOnly": is_read_only})
        if is_claim and not is_read_only and runtime.account and runtime.is_unprivileged:  # a new one is root's
            ownership = {"fsGroup": runtime.account.gid, "fsGroupChangePolicy": "OnRootMismatch"}
            pod.setdefault("securityContext", {}).update(ownership)
    for location, in_volume in runtime.unbaked.items():
        if not any(run_options.covers(volume, location) for volume in given.volumes):
            claim = {"name": "models", "persistentVolumeClaim": {"claimName": MODELS_CLAIM, "readOnly": True}}
            pod["volumes"] += [claim] * (claim not in pod["volumes"])
            container["volumeMounts"].append(
                {"name": "models", "mountPath": location, "subPath": in_volume, "readOnly": True}
            )
    container["volumeMounts"] = list({mount["mountPath"]: mount for mount in container["volumeMounts"]}.values())


def _confine(pod: Spec, runtime: ServiceRuntime) -> None:
    container = pod["containers"][0]
    container["securityContext"]["readOnlyRootFilesystem"] = runtime.server.read_only
    if TMP not in (mount["mountPath"].rstrip("/") for mount in container["volumeMounts"]):
        _add_folder(pod, "tmp", TMP)
    if sysctls := [{"name": name, "value": value} for name, value in runtime.sysctls.items()]:
        pod.setdefault("securityContext", {})["sysctls"] = sysctls


def _literal(text: str) -> str:
    """Kubernetes would expand $(NAME)."""
    return text.replace("$", "$$")


def _protocol(server: Serve) -> str:
    """A port's name. Istio reads it, and would hold a gRPC server under "http" to HTTP/1.1."""
    return TCP if server.health == TCP else "http"


def _port_and_probes(server: Serve) -> Spec:
    """A server that is busy with a long request is taken out of the Service, and is restarted only after minutes."""
    port = {"port": server.port}
    get: Spec = {"tcpSocket": port} if server.health == TCP else {"httpGet": {"path": server.health, **port}}
    get["timeoutSeconds"] = _HEALTH_SECONDS
    often = get | {"periodSeconds": _PROBE_SECONDS}
    return {
        "ports": [{"name": _protocol(server), "containerPort": server.port}],
        "startupProbe": often | {"failureThreshold": math.ceil(server.timeout / _PROBE_SECONDS)},
        "readinessProbe": often,
        "livenessProbe": get | {"periodSeconds": 30, "failureThreshold": 4},
    }


def _container(name: str, workload: Workload, cluster: Cluster) -> Spec:
    resources = {"resources": {"limits": cluster.limits}} if cluster.limits else {}
    return {"name": name, "image": workload.image, "securityContext": _security(workload), **resources}


def _security(workload: Workload) -> Spec:
    """Root keeps its capabilities, since it opens a driver's device nodes by them."""
    context: Spec = {"allowPrivilegeEscalation": False}
    if (account := workload.runtime.account) and workload.runtime.is_unprivileged:
        context |= {
            "runAsNonRoot": True,
            "runAsUser": account.uid,
            "runAsGroup": account.gid,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
    return context


def _pod(container: Spec, workload: Workload, cluster: Cluster) -> Spec:
    platform = workload.needs.platform
    data = devices.load(workload.needs.vendor) if workload.runtime.is_unprivileged else None
    groups = cluster.groups or ([data.default_gid] if data and data.default_gid else [])
    optional = {
        "schedulerName": cluster.scheduler,
        "runtimeClassName": cluster.runtime_class,
        "imagePullSecrets": [{"name": name} for name in cluster.pull_secrets],
        "securityContext": groups and {"supplementalGroups": groups},
        "nodeSelector": platform and {"kubernetes.io/arch": platforms.parse(platform).arch},
        "tolerations": [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in cluster.limits],
    }
    given = {key: value for key, value in optional.items() if value}
    pod = {"automountServiceAccountToken": False, **given, "containers": [container]}
    _add_folder(pod, "shm", "/dev/shm", medium="Memory", sizeLimit=f"{SHARED_MEMORY.upper()}i")
    return pod


def _add_folder(pod: Spec, name: str, path: str, **settings: str) -> None:
    pod.setdefault("volumes", []).append({"name": name, "emptyDir": settings})
    pod["containers"][0].setdefault("volumeMounts", []).append({"name": name, "mountPath": path})


def _name(purpose: str, workload: Workload) -> str:
    words = filter(None, [purpose, workload.needs.vendor, workload.stack, workload.needs.chip])
    return re.sub(r"[^a-z0-9]+", "-", "-".join(words).lower())[:52].rstrip("-")


def _object(version: str, kind: str, name: str, spec: Spec) -> Spec:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
