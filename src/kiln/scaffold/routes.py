"""A web app's routes, read from its code: the path for its health, and a first request."""

import ast
import re
from contextlib import suppress
from typing import Any

_HEALTH = (r"/(ready|readyz|readiness)$", r"/(health(z|check|_check)?|ping|heartbeat|live)$")
# Any sentence suits a field of such a name. For `model` or `url` there is no guessing.
_TEXT_FIELD = re.compile(r"(text|input|prompt|query|querie|sentence|question|context|content|message|document)s?")
_SAMPLES = {"int": 1, "float": 1.0, "bool": False}
_SENTENCE = "The quick brown fox jumps over the lazy dog."

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Routes:
    def __init__(self, modules: dict[str, str]) -> None:
        self._code, nodes = "\n".join(modules.values()), list[ast.AST]()
        for text in modules.values():
            with suppress(SyntaxError, ValueError, RecursionError):
                nodes += ast.walk(ast.parse(text)) if re.search(r"\.(get|post|route)\(|BaseModel", text) else []
        self._classes = {each.name: each for each in nodes if isinstance(each, ast.ClassDef)}
        # A router's routes may be under a prefix that only running the app would tell.
        owner = r"[\w.]*(app|self)" if re.search(r"prefix\s*=", self._code) else r"[\w.]+"
        self._routes = [
            (found["method"], found["path"], function)
            for function in nodes
            if isinstance(function, _Function)
            for decorator in map(ast.unparse, function.decorator_list)
            if (found := re.match(rf"{owner}\.(?P<method>get|post|route)\('(?P<path>/[\w./-]*)'", decorator, re.ASCII))
        ]

    @property
    def health(self) -> str | None:
        paths = [path for method, path, _ in self._routes if method != "post"]
        if own := next((path for pattern in _HEALTH for path in paths if re.search(pattern, path)), None):
            return own
        if "@bentoml.service" in self._code:
            return "/readyz"
        return "/openapi.json" if "FastAPI(" in self._code and "openapi_url" not in self._code else None

    @property
    def first_request(self) -> dict[str, Any] | None:
        """To the first POST route that needs only a body, all of whose required fields can be filled."""
        for method, path, function in self._routes:
            required = function.args.args[: len(function.args.args) - len(function.args.defaults)]
            kinds = {ast.unparse(each.annotation or ast.Constant(None)) for each in required} - {"Request", "Response"}
            if method == "post" and len(kinds) == 1:
                with suppress(KeyError, RecursionError):
                    return {"path": path, "json": self._body(kinds.pop())}
        return None

    def _body(self, name: str) -> dict[str, Any]:
        model = self._classes[name]
        body: dict[str, Any] = {}
        for base in {ast.unparse(each).removeprefix("pydantic.") for each in model.bases} - {"BaseModel"}:
            body |= self._body(base)
        for field in (each for each in model.body if isinstance(each, ast.AnnAssign)):
            if not field.value or re.match(r"Field\((\.\.\.|(?!.*default)\w+=|\))", ast.unparse(field.value)):
                body[ast.unparse(field.target)] = self._sample(ast.unparse(field.target), ast.unparse(field.annotation))
        return body

    def _sample(self, field: str, kind: str) -> Any:
        kind = re.sub(r"^(Union|Optional|Annotated)\[(.*)\]$", r"\2", kind)
        if item := re.match(r"[lL]ist\[(\w+)\]", kind):
            return [self._sample(field, item[1])]
        kind = re.split(r"[ ,]", kind)[0]
        if kind == "str" and _TEXT_FIELD.fullmatch(field):
            return _SENTENCE
        return _SAMPLES[kind] if kind in _SAMPLES else self._body(kind)
