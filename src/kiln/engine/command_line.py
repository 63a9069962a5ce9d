"""The plain `docker run` line that makes the same container."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from kiln.engine.container import Container

_FLAGS = {
    "runtime": "--runtime",
    "shm_size": "--shm-size",
    "group_add": "--group-add",
    "devices": "--device",
    "binds": "-v",
    "security_opt": "--security-opt",
    "cap_drop": "--cap-drop",
    "cpu_period": "--cpu-period",
    "cpu_quota": "--cpu-quota",
    "mem_limit": "--memory",
    "memswap_limit": "--memory-swap",
}
_SWITCHES = {"init": "--init", "read_only": "--read-only"}
_TABLES = {"tmpfs": ("--tmpfs", ":"), "extra_hosts": ("--add-host", ":"), "sysctls": ("--sysctl", "=")}


def words(client: list[str], container: Container, inherited: Collection[str] = ()) -> list[str]:
    """`inherited` variables are given by name alone, since their values may be secrets."""
    line = [*client, "run", "--rm"]
    line += ["-it" if container.tty else "-i"] if container.stdin is not None else []
    valued = {
        "--network": container.network,
        "--hostname": container.hostname,
        "--user": container.user,
        "-w": container.workdir,
        "--stop-signal": container.stop_signal,
        "--stop-timeout": container.stop_grace,
    }
    line += [word for flag, value in valued.items() if value for word in (flag, str(value))]
    line += _host_flags(container.host_config)
    for name, value in container.env.items():
        line += ["-e", name if name in inherited else f"{name}={value}"]
    return [*line, "--entrypoint", container.command[0], container.image, *container.command[1:]]


def _host_flags(config: Mapping[str, Any]) -> Iterator[str]:
    for key, value in config.items():
        if key in _SWITCHES:
            yield _SWITCHES[key]
        elif key in _TABLES:
            flag, separator = _TABLES[key]
            yield from (word for pair in value.items() for word in (flag, separator.join(pair)))
        elif key == "device_requests":
            for request in value:
                if request["Driver"] == "cdi":
                    yield from (word for name in request["DeviceIDs"] for word in ("--device", name))
                else:  # Docker reads this flag as CSV, hence the inner quotes
                    yield from ("--gpus", f'"device={",".join(request["DeviceIDs"])}"')
        elif key == "port_bindings":
            for inside, bindings in value.items():
                for address, port in bindings:
                    prefix = f"[{address}]:" if ":" in address else f"{address}:" if address else ""
                    yield from ("-p", f"{prefix}{port}:{inside.removesuffix('/tcp')}")
        else:
            for each in value if isinstance(value, list) else [value]:
                yield from (_FLAGS[key], str(each))
