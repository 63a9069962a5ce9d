"""Checks on the values of one stack file, made while that file can still be named in the message."""

import copy
import math
import os
import posixpath
import re
import unicodedata
from pathlib import Path
from typing import Any, NoReturn

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from kiln.formats.manifest import RESERVED
from kiln.formats.references import Reference
from kiln.stack import direct_urls, patches, project_locks, requirements
from kiln.stack.schema import DTYPES, PACKAGE_CHECKS, RequirementFile, Settings
from kiln.stack.service import HUB_NAME, VARIABLE, Download
from kiln.util import resources, toml
from kiln.util.errors import BadInput, nearest

_APT_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?(=[A-Za-z0-9.+:~*-]+)?")
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f]")


def normalised(data: dict[str, Any], path: Path) -> dict[str, Any]:
    """The file's settings with names in their standard form, paths absolute and requirement files read."""
    return _Normaliser(path).settings(data)


class _Normaliser:
    def __init__(self, path: Path) -> None:
        self.path = path

    def refuse(self, key: str, problem: str, fix: str) -> NoReturn:
        raise BadInput("stack.value", f"{self.path}: `{key}`: {problem}", fix)

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        data = copy.deepcopy(given)
        self.check_scalars(data)
        if "name" in data:
            data["name"] = unicodedata.normalize("NFC", data["name"])
        self.check_environment(data)
        self.check_limits(data.get("selftest", {}))
        self.check_capabilities(data.get("selftest", {}).get("capabilities", {}))
        for table, key, _ in toml.places(data, Settings, "packages"):
            table[key] = self.package_table(key, table[key])
        if "exclude" in data:
            data["exclude"] = [self.package_name("exclude", name) for name in data["exclude"]]
        if "waive" in data:
            data["waive"] = self.waivers(data["waive"])
        for table, key, kind in toml.places(data, Settings, "path"):
            table[key] = self.paths(key, table[key], kind)
        for file in (file for files in data.get("patches", {}).values() for file in files):
            patches.read(Path(file))
        for name, build in data.get("build", {}).items():
            self.check_build(f"build.{name}", build)
        if "files" in data:
            data["files"] = self.files(data["files"])
        if "models" in data:
            data["models"] = {name: self.model(name, given) for name, given in data["models"].items()}
        for key in ("constraints", "overrides"):
            for line in data.get(key, []):
                requirements.parse(line, f"{self.path}: `{key}`")
        listed = requirements.Listed()
        for line in data.pop("requirements", []):
            listed.add(line, self.path.parent, f"{self.path}: `requirements`")
        for file in data.pop("requirement_files", []):
            listed.add_file(self.requirement_file(file))
        for key, entries in listed.by_key().items():
            data[key] = [*data.get(key, []), *entries]
        for name, settings in listed.config_settings.items():
            data.setdefault("build", {}).setdefault(name, {}).setdefault("config_settings", []).extend(settings)
        data["parsed"] = listed.parsed
        if "when" in data:
            data["when"] = [self.settings(table) for table in data["when"]]
        return data

    def check_scalars(self, data: dict[str, Any]) -> None:
        if not re.fullmatch(r"3\.[1-9]\d", data.get("python", "3.10")):
            self.refuse("python", f"{data['python']!r} is not a Python release", 'Write it as in "3.11".')
        if not re.fullmatch(r"\w[\w.-]*", data.get("sdk", "0"), re.ASCII):
            self.refuse("sdk", f"{data['sdk']!r} is not a version", 'Write it as in "9.1.0".')
        if not data.get("name", "x").strip() or _UNPRINTABLE.search(data.get("name", "")):
            self.refuse("name", "it must be one line of text", "Give a short name, or remove the key.")
        try:
            Reference.parse(re.sub(r"\{(sdk|python|chip)\}", "x", data.get("base", "x")))
        except ValueError:
            self.refuse("base", f"{data['base']!r} is not an image", "Write [registry/]name[:tag][@digest].")
        for package in data.get("apt", []):
            if not _APT_PACKAGE.fullmatch(package.removeprefix("!")):
                self.refuse("apt", f"{package!r} is not a package", "Give one name or name=version an entry.")

    def check_environment(self, data: dict[str, Any]) -> None:
        if "PATH" in data.get("env", {}):
            self.refuse(
                "env.PATH",
                "values are literal, so this would drop the image's own PATH",
                'Prepend to it instead: [paths] PATH = ["/my/bin"].',
            )
        for table in ("env", "paths"):
            for name, value in data.get(table, {}).items():
                key = f"{table}.{name}"
                if not VARIABLE.fullmatch(name):
                    self.refuse(key, "this is not a variable's name", "Use letters, digits and underscores.")
                if value is True:
                    self.refuse(key, "a value is text", "Put it in quotes.")
                if value and _UNPRINTABLE.search("".join(value)):
                    self.refuse(key, "a Dockerfile cannot hold a line break", "Keep the value to one line.")

    def check_limits(self, selftest: dict[str, Any]) -> None:
        if not 0 < selftest.get("timeout", 1) < math.inf:
            self.refuse("selftest.timeout", f"{selftest['timeout']} is no time limit", "Give seconds, as in 600.")
        for dtype, share in selftest.get("tolerances", {}).items():
            key = f"selftest.tolerances.{dtype}"
            if dtype not in DTYPES:
                self.refuse(key, "no check uses this dtype", nearest(dtype, DTYPES))
            if not 0 <= share < 1:  # at 1, a result of all zeros would pass
                fix = "Write 5% as 0.05. To let a check fail, name it under [waive]."
                self.refuse(key, f"{share} is not a share from 0 to below 1", fix)

    def check_capabilities(self, table: dict[str, bool]) -> None:
        ids = (resources.SELFTEST / "capabilities.txt").read_text().split() if table else []
        known = sorted({*ids, *(each.partition("[")[0] for each in ids)})
        for name in table:
            if name not in known:
                self.refuse(f"selftest.capabilities.{name}", "this is no capability", nearest(name, known))

    def waivers(self, table: dict[str, str]) -> dict[str, str]:
        result = {}
        for name, reason in table.items():
            key = f"waive.{name}"
            if not reason.strip():
                self.refuse(key, "a waiver needs a reason", "Say why it is safe.")
            check, bracket, package = name.partition("[")
            if bracket and check.startswith("image."):  # in the other tiers, brackets hold a check's parameter
                if check not in PACKAGE_CHECKS or not package.endswith("]"):
                    choices = ", ".join(f"{each}[NAME]" for each in PACKAGE_CHECKS)
                    self.refuse(key, "this is no waiver for one package", f"Write one of {choices}.")
                name = f"{check}[{self.package_name(key, package[:-1])}]"
            result[name] = reason
        return result

    def package_table(self, key: str, table: dict[str, Any]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for spelt, value in table.items():
            where = f"{key}.{spelt}"
            name = self.package_name(where, spelt)
            if name in result:
                self.refuse(where, f"{name} is given twice, in two spellings", "Keep one.")
            if value is True:
                self.refuse(where, "true means nothing here", "Give a quoted value, or false to remove it.")
            if value is not False and key == "pins":
                value = self.exact_version(where, value)
            elif isinstance(value, str) and key != "pin_index":
                value = self.package_name(where, value)
            result[name] = value
        return result

    def package_name(self, key: str, name: str) -> str:
        try:
            return canonicalize_name(name, validate=True)
        except InvalidName:
            self.refuse(key, f"{name!r} is not a package's name", "Give the bare name.")

    def exact_version(self, key: str, text: str) -> str:
        try:
            return str(Version(text.strip().removeprefix("==")))
        except InvalidVersion:
            self.refuse(key, f"{text!r} is not an exact version", "Give one version; ranges go in `requirements`.")

    def files(self, table: dict[str, Any]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for spelt, source in table.items():
            key, name = f'files."{spelt}"', None
            if isinstance(source, dict) or "://" in str(source):
                source = self.by_url(key, source if isinstance(source, dict) else {"url": source}, "url")
                name = None if source.get("unpack") else Download(source["url"]).direct_url.file
            elif source is not False:
                source = self.existing("files", source, "file or folder")
                name = os.path.basename(source) if os.path.isfile(source) else None
            target = self.image_path(key, spelt + name if name and spelt.endswith("/") else spelt)
            if target in result:
                self.refuse(key, f"two entries go to {target}", "Keep one.")
            result[target] = source
        return result

    def image_path(self, key: str, target: str) -> str:
        if not target.startswith("/") or _UNPRINTABLE.search(target):
            self.refuse(key, "this is not an absolute path in the image", "Write it as in /app/config.yaml.")
        target = "/" + posixpath.normpath(target).lstrip("/")
        if taken := next((folder for folder in RESERVED if f"{target}/".startswith(f"{folder}/")), None):
            self.refuse(key, f"{taken} is not yours to fill", "Choose another path, such as one under /app.")
        return target

    def by_url(self, key: str, table: dict[str, Any], field: str) -> dict[str, Any]:
        url, _, fragment = table[field].strip().partition("#")
        if not url.startswith(("http://", "https://")):
            self.refuse(key, "this is not an http or https URL", "For a file on this machine, give its path.")
        direct_urls.require_readable(url, f"{self.path}: `{key}`")
        sha256 = table.get("sha256") or fragment.partition("sha256=")[2]
        sha256 = sha256.strip().lower().removeprefix("sha256:")
        if sha256 and not re.fullmatch("[0-9a-f]{64}", sha256):
            self.refuse(key, "its sha256 is not 64 hexadecimal digits", "Copy it again, or leave it to the lock.")
        return table | {field: url} | ({"sha256": sha256} if sha256 else {})

    def model(self, name: str, given: str | bool | dict[str, Any]) -> dict[str, Any] | bool:
        key = f"models.{name}"
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            self.refuse(key, "this cannot name a folder under /models", "Use letters, digits and . - _")
        if given is False:
            return False
        table: dict[str, Any] = dict(given) if isinstance(given, dict) else {"source": given}
        if "path" in table:
            slash = "/" if table["path"].endswith("/") else ""  # it names the folder of a lone file
            table["path"] = self.image_path(f"{key}.path", table["path"]).rstrip("/") + slash
        source = table["source"]
        if source is not True and "://" in source:
            self.refuse_keys(key, table, "a URL", "revision", *["files"] * (not table.get("unpack")))
            return self.by_url(key, table, "source")
        self.refuse_keys(key, table, "a model that is not given by URL", "sha256", "unpack")
        if source is True or source.startswith((".", "/", "~")) or (source and (self.path.parent / source).exists()):
            self.refuse_keys(key, table, "a folder", "revision")
            return table | {"source": self.existing(key, source, "file or folder")}
        source, _, revision = source.partition("@")
        if not HUB_NAME.fullmatch(source):
            self.refuse(key, "this is neither a folder nor a model's name", 'Write "owner/name" or "./folder".')
        return table | {"source": source} | ({"revision": revision} if revision else {})

    def refuse_keys(self, key: str, table: dict[str, Any], subject: str, *names: str) -> None:
        for name in (name for name in names if name in table):
            self.refuse(key, f"{subject} has no {name}", "Remove it.")

    def check_build(self, key: str, build: dict[str, Any]) -> None:
        for line in build.get("requirements", []):
            requirements.parse(line, f"{self.path}: `{key}.requirements`")
        for folder, url in build.get("inputs", {}).items():
            if direct_urls.parse(url, f"{self.path}: `{key}.inputs`") is None:
                self.refuse(f"{key}.inputs", f"{folder} has no URL", 'Write it as in "git+https://host/repo@v1".')

    def requirement_file(self, given: str | dict[str, Any]) -> RequirementFile:
        table = {"path": given} if isinstance(given, str) else given
        path = self.existing("requirement_files", table["path"], "file or folder")
        file = toml.convert(table | {"path": path}, RequirementFile, self.path)
        if (file.extras and not project_locks.is_one(Path(path))) or (file.package and Path(path).name != "uv.lock"):
            self.refuse(
                "requirement_files", f"{path} has no such choice", "`extras` is for locks, `package` for uv.lock."
            )
        return file

    def paths(self, key: str, value: Any, kind: str) -> Any:
        if isinstance(value, dict):
            return {name: self.paths(key, entry, kind) for name, entry in value.items()}
        if isinstance(value, list):
            return [self.existing(key, entry, kind) for entry in value]
        return value is not False and self.existing(key, value, kind)

    def existing(self, key: str, entry: str | bool, kind: str) -> str:
        if not isinstance(entry, str):
            self.refuse(key, "true means nothing here", "Give a path, or false to remove the parent's entry.")
        path = os.path.normpath(self.path.parent / os.path.expanduser(entry))
        if not {"folder": os.path.isdir, "file": os.path.isfile}.get(kind, os.path.exists)(path):
            self.refuse(key, f"there is no {kind} {path}", "Paths are relative to the stack file.")
        return path
