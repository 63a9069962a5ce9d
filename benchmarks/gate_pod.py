"""The truth about a server: one real request, sent to a container that is set up from its exported Deployment.

Nothing here comes from the self-test. As in a pod, a first container holds the network, which leads nowhere outside.
"""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from kiln.engine.base import Engine, Image
from kiln.export import kubernetes, workloads
from kiln.export.configuration import Configuration

Spec = dict[str, Any]

_NAME, _ADDRESS = "serve-0", "192.0.2.7"  # of a range that is kept for examples
_HOLD_NETWORK = f"""
import fcntl, signal, socket, struct
address = struct.pack("16sHH4s16x", b"lo:pod", socket.AF_INET, 0, socket.inet_aton({_ADDRESS!r}))
fcntl.ioctl(socket.socket(), 0x8916, address)  # SIOCSIFADDR
signal.pause()
"""
# Waits a few seconds for the probe to pass.
_PROBE = """
import socket, sys, time, urllib.request
host, port, path = sys.argv[1:]
for _ in range(12):
    try:
        socket.create_connection((host, port)).close()
        if path:
            urllib.request.urlopen(f"http://{host}:{port}{path}", timeout=5).read()
        break
    except OSError:
        time.sleep(0.25)
else:
    sys.exit(1)
"""


def fault_of(engine: Engine, image: Image, request: str, after_seconds: float) -> str:
    """What is wrong, if anything, once it has been ready for so long. `request` is Python code."""
    workload, cluster = workloads.of_image(engine, image, image.id), kubernetes.Cluster({}, None, None, [], [])
    text = kubernetes.deployment(workload, cluster, Configuration(), replicas=1)
    pod = next(yaml.safe_load_all(text))["spec"]["template"]["spec"]
    (server,) = pod["containers"]
    probe = server["startupProbe"]
    target = probe.get("httpGet") or probe["tcpSocket"]
    network = ["--network=none", f"--hostname={_NAME}", f"--add-host={_NAME}:{_ADDRESS}", "--cap-add=NET_ADMIN"]

    def client(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*engine.client_command, *words], capture_output=True, text=True)

    with (
        _running(engine, *network, "--user=0", "--entrypoint=python", image.id, "-Sc", _HOLD_NETWORK) as pause,
        _running(engine, f"--network=container:{pause}", *_flags(server), image.id) as container,
    ):
        deadline = time.monotonic() + probe["periodSeconds"] * probe["failureThreshold"]
        while client(
            "exec", pause, "python", "-Sc", _PROBE, _ADDRESS, str(target["port"]), target.get("path", "")
        ).returncode:
            if client("inspect", "--format={{.State.Running}}", pause).stdout.strip() != "true":
                raise RuntimeError(f"the pod got no address: {client('logs', pause).stderr}")
            if client("inspect", "--format={{.State.Running}}", container).stdout.strip() != "true":
                return (
                    "it ended with status "
                    + client("inspect", "--format={{.State.ExitCode}}", container).stdout.strip()
                )
            if time.monotonic() > deadline:
                return "it never got ready"
        time.sleep(after_seconds)
        url = f"http://{_ADDRESS}:{target['port']}"
        asked = client("exec", f"--env=KILN_SERVE_URL={url}", pause, "python", "-c", request)
        return f"the request failed: {asked.stderr.strip().splitlines()[-1]}" if asked.returncode else ""


def _flags(container: Spec) -> Iterator[str]:
    security = container["securityContext"]
    yield from ["--read-only"] * security.get("readOnlyRootFilesystem", False)
    yield from ["--security-opt=no-new-privileges"] * (not security["allowPrivilegeEscalation"])
    yield from (f"--cap-drop={name}" for name in security.get("capabilities", {}).get("drop", []))
    yield from (f"--tmpfs={mount['mountPath']}:exec,mode=1777" for mount in container["volumeMounts"])
    yield from (f"--env={each['name']}={each['value']}" for each in container.get("env", []))
    if "runAsUser" in security:
        yield f"--user={security['runAsUser']}:{security['runAsGroup']}"
    if memory := container.get("resources", {}).get("limits", {}).get("memory"):
        size = str(memory).removesuffix("i")
        yield from (f"--memory={size}", f"--memory-swap={size}")


@contextmanager
def _running(engine: Engine, *words: str) -> Iterator[str]:
    command = [*engine.client_command, "run", "--detach", "--no-healthcheck", *words]
    container = subprocess.check_output(command, text=True).strip()
    try:
        yield container
    finally:
        subprocess.run([*engine.client_command, "rm", "--force", "--volumes", container], capture_output=True)
