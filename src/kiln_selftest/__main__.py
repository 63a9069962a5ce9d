"""Entry point of the self-test and of its child processes. Must parse on any Python 3."""

import importlib
import os
import sys

_ROLES = {
    "--as-worker": "runner.worker",
    "--as-dev": "dev.loop",
    "--as-probe": "probe",
    "--as-bench": "bench.worker",
    "--as-warm": "warm.pack",
}


def _main() -> int:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.stderr.write("kiln-selftest needs Python 3.10 or newer; this is " + sys.version + "\n")
        return 2

    # Nothing of ours may come before the stack's packages, as a script's own folder would.
    package = os.path.dirname(os.path.realpath(__file__))
    stack_path = [entry for entry in sys.path if os.path.realpath(entry) != package]
    sys.path[:] = [os.path.dirname(package), *stack_path]
    payload = importlib.import_module("kiln_selftest.payload")
    sys.path[:] = [*stack_path, os.path.dirname(package)]

    arguments = sys.argv[1:]
    role = _ROLES[arguments.pop(0)] if arguments and arguments[0] in _ROLES else "cli"
    with payload.own_libraries():
        module = importlib.import_module("kiln_selftest." + role)
    return int(module.main(arguments))


if __name__ == "__main__":
    sys.exit(_main())
