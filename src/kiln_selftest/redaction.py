"""Keeps the values of secret variables out of reports and logs."""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

from kiln_selftest.manifest import Manifest

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY)$")
_SHORTEST_GUESSED = 8  # anything shorter would be found all over a log


class Redactor:
    """Hides the stack's `test_secrets`, and whatever else the container was given under a secret's name."""

    def __init__(self, manifest: Manifest, env: Mapping[str, str]) -> None:
        public = {*manifest.env, *manifest.serve.get("test_env", ())}
        values = {env[name] for name in manifest.serve.get("test_secrets", ()) if env.get(name, "").strip()}
        guessed = [value for name, value in env.items() if _SECRET_NAME.search(name) and name not in public]
        lines = [line for value in (*values, *guessed) for line in value.splitlines()]  # a log may prefix each
        values |= {text for text in (*guessed, *lines) if len(text.strip()) >= _SHORTEST_GUESSED}
        spellings = {spelling for value in values for spelling in _spellings(value.strip())}
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, "***")
        return text


def _spellings(value: str) -> set[str]:
    raw = value.encode(errors="surrogateescape")
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw), quote(raw, safe=""), quote_plus(raw)}
