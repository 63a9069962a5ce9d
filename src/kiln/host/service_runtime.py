"""How a service runs. The self-test, `kiln run`, Compose and the Deployment all take it from here."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.host import image_needs
from kiln.stack.manifest import StackRecord
from kiln.stack.service import Serve, only_model
from kiln.util.errors import BadInput, Finding

ALL_ADDRESSES = "0.0.0.0"
TMP = "/tmp"  # writable, and empty at each start, whatever the image has there
SCRATCH = "/run/kiln-selftest"  # the self-test's own files; not under /tmp, which is the server's to clear
# A pod's name resolves to an address that is not 127.0.0.1. With no network, another of loopback's stands for it.
HOST_NAME, HOST_ADDRESS = "kiln-service", "127.0.0.2"
_TMPFS_OPTIONS = "exec,mode=1777"  # Inductor loads what it compiles there
_CPU_PERIOD = 100_000  # microseconds, as in Kubernetes


class Account(NamedTuple):
    uid: int
    gid: int


@dataclass(frozen=True)
class ServiceRuntime:
    server: Serve  # its command, port, root, stop signal, grace and limits
    account: Account | None = None  # None if only the image's name is known
    model: str = ""  # the path of the image's one model
    unbaked: Mapping[str, str] = field(default_factory=dict)  # where each is mounted, with its path in the volume

    @property
    def is_deployable(self) -> bool:
        """The image holds all that its server needs. One that waits for a model is only tried out, unconfined."""
        return bool(self.server.command) and bool(self.model or not self.server.has_blank("model"))

    @property
    def is_unprivileged(self) -> bool:
        """It then loses every capability. Root keeps them, since it opens a driver's device nodes by them."""
        return self.account is not None and self.account.uid != 0

    @property
    def sysctls(self) -> dict[str, str]:
        """Docker lets any user listen on a low port. Podman and containerd 1 do not."""
        is_low = self.is_unprivileged and self.server.port < 1024
        return {"net.ipv4.ip_unprivileged_port_start": str(self.server.port)} if is_low else {}

    @property
    def limits(self) -> dict[str, int]:
        """As the docker SDK takes them. A pod has no swap, and Docker refuses `nano_cpus` above the host's cores."""
        quota, memory = round((self.server.cpus or 0) * _CPU_PERIOD), self.server.memory_bytes
        settings = {
            "cpu_period": quota and _CPU_PERIOD,
            "cpu_quota": quota,
            "mem_limit": memory,
            "memswap_limit": memory,
        }
        return {key: value for key, value in settings.items() if value}

    @property
    def selftest_env(self) -> dict[str, str]:
        """The other checks share the server's container, so the self-test holds the server to its memory limit."""
        memory = {"KILN_SELFTEST_MEMORY": str(size)} if (size := self.server.memory_bytes) else {}
        return {"KILN_SELFTEST_SCRATCH": SCRATCH, **memory}

    def with_limits(self, cpus: float | None, memory: str | None) -> "ServiceRuntime":
        """Those from the command line, in place of the stack's."""
        try:
            given = Serve(cpus=cpus, memory=memory)
        except ValueError as error:
            raise BadInput("usage", re.sub(r"`(\w+)`", r"--\1", str(error)), "Correct it.") from error
        cpus, memory = given.cpus or self.server.cpus, given.memory or self.server.memory
        return replace(self, server=msgspec.structs.replace(self.server, cpus=cpus, memory=memory))

    def confined(
        self, host_config: Mapping[str, Any], engine_kind: str = "docker", *, for_selftest: bool = False
    ) -> dict[str, Any]:
        """`host_config` with the service's confinement added. The docker SDK's names are Compose's too."""
        mounted = {bind.split(":")[1].rstrip("/") for bind in host_config.get("binds", [])}
        options = _TMPFS_OPTIONS + ("" if engine_kind == "docker" else ",notmpcopyup")  # Podman would fill it
        settings = {
            "read_only": self.server.read_only,
            "tmpfs": {path: options for path in (TMP, *[SCRATCH] * for_selftest) if path not in mounted},
            "security_opt": ["no-new-privileges"],
            "cap_drop": ["ALL"] if self.is_unprivileged else [],
            "sysctls": self.sysctls,
        }
        return {**host_config, **{key: value for key, value in settings.items() if value}}

    def unset_variables(self, given: Iterable[str], fix: str) -> Iterator[Finding]:
        """What the server had in its self-test, it may well need."""
        if missing := sorted({*self.server.test_env, *self.server.test_secrets} - {*given}):
            message = f"the server was tested with {', '.join(missing)}, which it does not get here"
            yield Finding("warning", "serve.variables", message, fix)


def of(engine: Engine, image: Image, name: str, user: str | None = None) -> ServiceRuntime:
    """Its server has no command if the image's stack declares none."""
    manifest = image_needs.manifest_of(engine, image)
    stack = manifest.stack if manifest and image_needs.is_ours(image) else StackRecord()
    unbaked = {each.location: each.in_volume for each in manifest.lock.models if not each.baked} if manifest else {}
    account = account_of(engine, image, name, user) if stack.serve else None
    return ServiceRuntime(stack.serve or Serve(), account, only_model(stack.models.values()), unbaked)


def with_host_name(spec: container.Container) -> container.Container:
    """An engine leaves the name of a container with no network out of /etc/hosts."""
    return replace(spec, hostname=HOST_NAME, host_config={**spec.host_config, "extra_hosts": {HOST_NAME: HOST_ADDRESS}})


def threads(server: Serve, image: Image) -> dict[str, str]:
    """For a run without the CPU limit: the threads that it will have under it, which Inductor compiles into kernels."""
    is_ours_to_set = server.cpus and "OMP_NUM_THREADS" not in image.env
    return {"OMP_NUM_THREADS": str(math.ceil(server.cpus or 0))} if is_ours_to_set else {}


def account_of(engine: Engine, image: Image, name: str, given: str | None = None) -> Account:
    """Its USER in numbers, as an engine looks it up. Kubernetes cannot tell from a name that it is not root."""

    def row(file: str, word: str) -> list[str]:
        text = (container.read_file(engine, image, file) or b"").decode(errors="replace")
        rows = (line.split(":") for line in text.splitlines() if re.match(r"[^:]*:[^:]*:\d+:", line))
        if found := next((row for row in rows if word in (row[0], row[2])), None):
            return found
        if word.isdigit():
            return ["", "", word, "0"]
        raise BadInput("image.user", f"{name} runs as `{word}`, which its {file} lacks", "Give its USER as a number.")

    user, _, group = (given or image.config.get("User") or "").partition(":")
    uid, gid = ("0", "0") if user in ("", "root") else row("/etc/passwd", user)[2:4]
    return Account(int(uid), int(row("/etc/group", group)[2] if group else gid))
