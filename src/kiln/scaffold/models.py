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


def table(draft: Draft, project: Project) -> dict[str, str]:
    """[models], if the code names every one. Where it chooses among them as it runs, a guess could cost gigabytes."""
    loads = [
        (module, _source(load, code))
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
    if unknown or len(set(found.values())) < len(found):
        advice = "The self-test has no network. Unless the model is among your files, name it in [models]."
        first, *others = dict.fromkeys(unknown or dict(loads))
        draft.remark(f"the model loaded in {first}{' and elsewhere' * bool(others)}", Missing(advice))
        return {}
    return {name: source for source, name in found.items()}


def _source(load: re.Match[str], code: str) -> str:
    """As the call has it, or the constant that it is given. Empty if it cannot be told."""
    if re.search(r"\brevision\s*=", code):
        return ""
    if load["variable"]:
        values = re.findall(rf"(?im)^\s*{load['variable']}(?:: \w+)? = (.*)", code)
        constant = re.fullmatch(r"""["']([^"']*)["']\s*(#.*)?""", values[0]) if len(values) == 1 else None
        return constant[1] if constant else ""
    return load["written"] or ""
