"""Runs the shell steps of GitHub's and GitLab's pipelines here, each with the variables that its service would give it.

What the service itself does is stood in for: other people's actions, artifacts, and the machine of each job.
"""

import base64
import json
import os
import re
import shutil
from pathlib import Path
from string import Template

import yaml

from support import toys
from support.runner import Kiln

_TOKEN = re.compile(r"(?P<text>'[^']*')|(?P<call>\w+)(?=\()|(?P<name>[A-Za-z_][\w.-]*)|&&|\|\||!(?!=)")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
_FUNCTIONS = {
    "cancelled": lambda: False,
    "format": str.format,
    "fromJSON": json.loads,
    "hashFiles": lambda pattern: "hash",
    "startsWith": str.startswith,
}


def evaluate(expression, contexts):
    """GitHub's operators return an operand, as Python's do. actionlint judges the syntax."""

    def in_python(token):
        if not token["name"]:
            return _OPERATORS.get(token[0], token[0])
        value = contexts
        for key in token["name"].split("."):
            value = value.get(key, "") if value else ""
        return repr(value)

    return eval(_TOKEN.sub(in_python, expression).strip(), dict(_FUNCTIONS))


def expand(value, contexts):
    if isinstance(value, dict):
        return {key: expand(each, contexts) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{([^}]*)\}\}", value):
        return evaluate(whole[1], contexts)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1], contexts)), value)


class GitHub:
    """`check_out(folder)` fills a job's workspace. Every job starts from the variables of the runner `machine`."""

    def __init__(self, folder, machine, check_out, **contexts):
        self.folder, self.machine, self.check_out, self.contexts = folder, machine, check_out, contexts
        self.artifacts, self.jobs = folder / "artifacts", []

    def run(self, text):
        """Runs the jobs in the file's order, and returns the scripts that it holds and none of them ran."""
        workflow, needs = yaml.safe_load(text), {}
        for name, job in workflow["jobs"].items():
            contexts = self.contexts | {"needs": needs}
            if _is_wanted(job, contexts):
                for matrix in _combinations(expand(job.get("strategy", {}).get("matrix", {}), contexts)):
                    self.jobs.append(_Job(self, self.folder / f"job-{len(self.jobs)}", contexts | {"matrix": matrix}))
                    needs[name] = {"result": "success", "outputs": self.jobs[-1].run(workflow, job)}
        scripts = [step["run"] for job in workflow["jobs"].values() for step in job["steps"] if "run" in step]
        return [script for script in scripts if not any(script in job.said for job in self.jobs)]


def _is_wanted(job_or_step, contexts):
    return "if" not in job_or_step or evaluate(job_or_step["if"].removeprefix("${{").removesuffix("}}"), contexts)


def _combinations(matrix):
    combinations = matrix.pop("include", [{}])
    for key, values in matrix.items():
        combinations = [each | {key: value} for each in combinations for value in values]
    return combinations


class _Job:
    def __init__(self, service, folder, contexts):
        self.service, self.folder, self.workspace, self.temp = service, folder, folder / "workspace", folder / "temp"
        self.said, self.cached = {}, []  # each script's output; the paths that the service would keep
        for each in (self.workspace, self.temp):
            each.mkdir(parents=True)
        self.contexts = contexts | {"runner": {"temp": str(self.temp)}}
        names = {f"GITHUB_{key.upper()}": value for key, value in contexts.get("github", {}).items() if key != "token"}
        self.machine = service.machine.using(**names, RUNNER_TEMP=self.temp, DOCKER_CONFIG=folder / "docker")

    def run(self, workflow, job):
        env = expand(workflow.get("env", {}) | job.get("env", {}), self.contexts)
        return expand(job.get("outputs", {}), self._steps(job["steps"], self.contexts | {"env": env}))

    def _steps(self, steps, contexts):
        contexts = contexts | {"steps": {}}
        for step in steps:
            if _is_wanted(step, contexts):
                outputs = self._script(step, contexts) if "run" in step else self._action(step, contexts)
                contexts["steps"][step.get("id")] = {"outputs": outputs}
        return contexts

    def _script(self, step, contexts):
        output, path = (toys.write(self.folder / name, "") for name in ("output", "path"))
        env = contexts["env"] | expand(step.get("env", {}), contexts) | {"GITHUB_OUTPUT": output, "GITHUB_PATH": path}
        self.said[step["run"]] = bash(self.machine.using(**env), self.workspace, expand(step["run"], contexts)).stdout
        self.machine = self.machine.using(PATH=os.pathsep.join([*path.read_text().split(), self.machine.env["PATH"]]))
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _action(self, step, contexts):
        given, artifacts = expand(step.get("with", {}), contexts), self.service.artifacts
        match step["uses"].partition("@")[0]:
            case "actions/checkout":
                self.service.check_out(self.workspace)
            case "actions/cache":
                self.cached.append(Path(given["path"].replace("~", self.machine.env["HOME"])))
            case "actions/setup-python":
                return {"python-path": shutil.which("python3")}
            case "actions/upload-artifact":
                for file in map(self.workspace.joinpath, given["path"].split()):
                    toys.write(artifacts / given["name"] / file.name, file.read_bytes())
            case "actions/download-artifact":
                shutil.copytree(artifacts / given["name"], self.workspace, dirs_exist_ok=True)
            case "github/codeql-action/upload-sarif":
                toys.write(artifacts / "sarif", Path(given["sarif_file"]).read_bytes())
            case "docker/login-action":
                login = base64.b64encode(f"{given['username']}:{given['password']}".encode()).decode()
                auths = {given["registry"]: {"auth": login}}
                toys.write(self.folder / "docker/config.json", json.dumps({"auths": auths}))
            case "docker/setup-buildx-action":
                return {"name": "default"}
            case local:
                action = yaml.safe_load((self.workspace / local / "action.yml").read_text())
                self._steps(action["runs"]["steps"], contexts | {"inputs": given})
        return {}


def gitlab(text, name, machine, workspace):
    """Runs a job, and returns it. The machine's own DOCKER_HOST takes the place of the Docker-in-Docker service."""
    pipeline = yaml.safe_load(text)
    job, machine = pipeline[name], machine.using(CI_PROJECT_DIR=workspace)
    variables = pipeline["variables"] | job["variables"]
    env = {key: Template(value).substitute(machine.env) for key, value in variables.items() if "DOCKER_" not in key}
    bash(machine.using(**env), workspace, "\n".join([*job["before_script"], *job["script"]]))
    return job


def bash(machine, folder, script):
    return Kiln(machine.env, folder, ("bash", "-eo", "pipefail", "-c"))(script).ok()
