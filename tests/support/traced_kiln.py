"""Runs kiln, and writes to the file named first every path that it touched, and every variable and module it used."""

import json
import os
import sys

paths, variables = set(), set()


def touched(path):
    if not isinstance(path, int):
        paths.add(os.path.abspath(path))


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        touched(arguments[0])


def stat(path, *arguments, real=os.stat, **options):
    touched(path)
    return real(path, *arguments, **options)


def get(name, default=None, real=os.environ.get):
    if sys._getframe(1).f_globals["__name__"].startswith(("kiln.", "docker.")):
        variables.add(name)
    return real(name, default)


if __name__ == "__main__":
    sys.addaudithook(audit)
    os.stat, os.environ.get = stat, get
    from kiln.cli import main

    status = main(sys.argv[2:])
    trace = {"paths": list(paths), "variables": list(variables), "modules": list(sys.modules)}
    with open(sys.argv[1], "w") as file:
        json.dump(trace, file)
    sys.exit(status)
