"""The models that a project's code loads, which the self-test cannot download."""

import re

from kiln.scaffold.draft import Draft, Missing
from kiln.scaffold.project import Project

_LOAD = re.compile(
    r"\b(?:(?:from_pretrained|SentenceTransformer|CrossEncoder)\(|pipeline\((?:[^()]*?,)?\s*model=)"
    r"""\s*(?:["'](?P<written>[^"'\n]*)["']|(?P<variable>\w+))?"""
    r"|\b(?:pipeline|\w+_download|(?:whisper|spacy|hub)\.load\w*)\("
)
_HUB_NAME = re.compile(r"(?!(?:models?|data|weights|checkpoints?)/)(\w[\w.-]*)/(\w[\w.-]*)", re.ASCII)
# A text, or a variable of the environment that has one as its default.
_CONSTANT = re.compile(
    r"""(?:(?:os\.)?(?:getenv|environ\.get)\(["'](?P<variable>\w+)["'], *)?["'](?P<value>[^"']*)["']\)?\s*(#.*)?"""
)
_SAVES_TO_BENTOML = re.compile(r"\bbentoml\.(models\.create|\w+\.(save|import)_model)\(")
_ADVICE = (
    "The self-test has no network, so name it in [models]. Code that loads it by its hub name then needs no change."
)


def table(draft: Draft, project: Project) -> dict[str, str]:
    """[models], if the code names every one. Where it chooses among them as it runs, a guess could cost gigabytes."""
    loads = [
        (module, _source(load, code, draft.env))
        for module, code in project.modules.items()
        for load in _LOAD.finditer(code)
        if "transformers" in code or not load[0].startswith("pipeline")
    ]
    found, unknown = {}, []
    for module, source in loads:
        if (name := _HUB_NAME.fullmatch(source)) and not (project.folder / name[1]).exists():
            found[source] = re.sub(r"[\W_]+", "-", name[2]).strip("-").lower()
        elif not (source and draft.on_host(source)):
            unknown.append(module)
    if _fill_bentoml_store(draft, project):
        unknown = [module for module in unknown if "bentoml" not in project.modules[module]]
    if unknown or len(set(found.values())) < len(found):
        first, *others = dict.fromkeys(unknown or dict(loads))
        draft.remark(f"the model loaded in {first}{' and elsewhere' * bool(others)}", Missing(_ADVICE))
        return {}
    return {name: source for source, name in found.items()}


def _fill_bentoml_store(draft: Draft, project: Project) -> bool:
    """BentoML serves models from a store, which a script of the project fills."""
    saving = [module for module, code in project.modules.items() if _SAVES_TO_BENTOML.search(code)]
    if len(saving) != 1 or "__main__" not in project.modules[saving[0]] or not draft.on_host(f"{saving[0]}.py"):
        return False
    store = draft.env.setdefault("BENTOML_HOME", "/opt/bentoml")
    # BentoML makes a model's folder for its owner alone.
    draft.steps += [["python", f"{saving[0]}.py"], ["chmod", "-R", "a+rX", store]]
    return True


def _source(load: re.Match[str], code: str, env: dict[str, str]) -> str:
    """As the call has it, or the constant that it is given. Empty if it cannot be told."""
    if re.search(r"\brevision\s*=", code):
        return ""
    if load["variable"]:
        values = re.findall(rf"(?im)^\s*{load['variable']}(?:: \w+)? = (.*)", code)
        constant = _CONSTANT.fullmatch(values[0]) if len(values) == 1 else None
        return env.get(constant["variable"], constant["value"]) if constant else ""
    return load["written"] or ""
