"""A Job that runs an image's self-test on a node with the vendor's card."""

import re
from typing import Any

from kiln.export import workloads
from kiln.export.workloads import Workload
from kiln.formats.manifest import PAYLOAD
from kiln.host.allocate import SHARED_MEMORY
from kiln.stack import devices
from kiln.util import platforms

_DEADLINE_SECONDS = 3600


def resource_of(workload: Workload) -> str | None:
    data = devices.load(workload.needs.vendor)
    return data.kubernetes.get(workload.needs.chip or "", data.kubernetes["default"]) if data else None


def job(workload: Workload, *, resource: str | None, cards: int, kit_image: str | None) -> str:
    """A foreign image gets the self-test from `kit_image`, which kiln built."""
    shared = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{SHARED_MEMORY.upper()}i"}}
    test: dict[str, Any] = _container("selftest", workload.image, ["kiln-selftest"]) | {
        "args": ["--require-device"],
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    pod: dict[str, Any] = {"restartPolicy": "Never", "automountServiceAccountToken": False}
    if workload.needs.platform:
        pod["nodeSelector"] = {"kubernetes.io/arch": platforms.parse(workload.needs.platform).arch}
    if resource:
        test["resources"] = {"limits": {resource: cards}}
        pod["tolerations"] = [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]
    pod |= {"containers": [test], "volumes": [shared]}
    if kit_image:
        copy = _container("kit", kit_image, ["cp", "-R", f"{PAYLOAD}/.", "/kit"])
        pod["initContainers"] = [copy | {"volumeMounts": [{"name": "kit", "mountPath": "/kit"}]}]
        pod["volumes"].append({"name": "kit", "emptyDir": {}})
        test["command"] = [workload.python, f"{PAYLOAD}/kiln_selftest/__main__.py"]
        test["volumeMounts"].append({"name": "kit", "mountPath": PAYLOAD})

    words = filter(None, ["selftest", workload.needs.vendor, workload.stack, workload.needs.chip])
    name = re.sub(r"[^a-z0-9]+", "-", "-".join(words).lower())[:52].rstrip("-")
    document = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "activeDeadlineSeconds": _DEADLINE_SECONDS, "template": {"spec": pod}},
    }
    return workloads.as_yaml(f"Written by `kiln export k8s`. Read its result with: kubectl logs job/{name}", document)


def _container(name: str, image: str, command: list[str]) -> dict[str, Any]:
    return {"name": name, "image": image, "command": command, "securityContext": {"allowPrivilegeEscalation": False}}
