"""A run of every command, reduced to what a program can rely on: flags, exit statuses and the keys of --json."""

import json
import re
import subprocess

from support import shipping, toys

# The keys of these tables are data, such as the names of packages.
_OPEN_TABLES = {"pins", "packages", "reports", "cpu_flags", "vendors", "heuristics"}


def flags(kiln):
    verbs = re.findall(r"^ +([a-z]+)  ", kiln("--help").ok().stdout, re.M)
    helps = {verb: kiln(*verb.split(), "--help").ok().stdout for verb in [*verbs, "export bake"]}
    return {verb: flags_in(text) for verb, text in helps.items()}


def flags_in(help_text):
    return sorted(set(re.findall(r"(?:^  |, )(--?[a-z][a-z-]*)", help_text, re.M)))


def make_targets(checkout):
    listing = subprocess.check_output(["make", "--silent", "-C", checkout, "help"], text=True)
    return [line.split()[0] for line in listing.splitlines()]


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, f"{path}[]")}
    if not isinstance(value, dict) or path.rpartition(".")[2] in _OPEN_TABLES:
        return set()
    return {key for name, item in value.items() for key in (f"{path}.{name}", *keys_of(item, f"{path}.{name}"))}


def answers(kiln, images, folder, stack):
    """`kiln` must be at a site with a registry, on the engine of `images`."""
    old, new = images.make(), images.make(numpy="2.1")
    report = toys.write(folder / "old.json", json.dumps(shipping.report("verified")))
    other = toys.write(folder / "new.json", json.dumps(shipping.report("failed")))
    commands = {
        "list": ["list"],
        "check": ["check", "cpu"],
        "check, refused": ["check", "cpu/none"],
        "lock": ["lock", stack, "--locked", "--platform=amd64"],
        "render": ["render", "cpu"],
        "build": ["build", "cpu"],
        "build, refused": ["build", "cpu/none"],
        "build --all": ["build", "cpu/torch", "--all"],
        "test": ["test", new.id],
        "test, several": ["test", old.id, new.id],
        "run": ["run", new.id, "--", "kiln-selftest"],
        "run --dry-run": ["run", "--dry-run", new.id, "--", "kiln-selftest"],
        "doctor": ["doctor", "cpu"],
        "doctor IMAGE": ["doctor", new.id],
        "push": ["push", new.id],
        "pull": ["pull", f"cpu/{images.name}"],
        "promote": ["promote", new.name],
        "promote --history": ["promote", new.name, "--history"],
        "save": ["save", new.id, "-o", folder / "bundle.tar"],
        "load": ["load", folder / "bundle.tar"],
        "diff": ["diff", old.id, new.id],
        "diff of reports": ["diff", report, other],
        "export compose": ["export", "compose"],
        "export k8s": ["export", "k8s", new.name],
        "export bake": ["export", "bake", "cpu", "-o", folder / "bake"],
    }
    runs = {name: kiln.json(*words) for name, words in commands.items()}
    # In a home of its own, since it waits for every other user of one.
    runs["clean"] = kiln.json("clean", "--dry-run", env={"KILN_HOME": folder / "empty"})
    return {name: {"status": run.status, "keys": sorted(keys_of(run.json))} for name, run in runs.items()}
