"""What code will need only once a request reaches it: imports inside functions, programs, and WebSockets."""

import ast
import importlib.util
import re
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import NamedTuple

from kiln_selftest import payload
from kiln_selftest.inspection import installed, programs
from kiln_selftest.inspection.own_code import OwnCode

# Modules whose packages have other names.
_PACKAGES = {
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "grpc": "grpcio",
    "jwt": "pyjwt",
    "magic": "python-magic",
    "multipart": "python-multipart",
    "PIL": "pillow",
    "pptx": "python-pptx",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "whisper": "openai-whisper",
    "yaml": "pyyaml",
}
# Code for several vendors names each one's plugin and tool.
_OF_A_VENDOR = re.compile(r"torch_(npu|musa|xla|mlu)|.*-[sg]mi")
_IS_ABOUT_THE_SURROUNDINGS = re.compile(
    r"TYPE_CHECKING|__name__|find_spec|which\(|\b(sys|os|platform)\.(version|platform|name|system)|(?i:available|has_)"
)
_STARTS_A_PROGRAM = re.compile(r"subprocess\.(run|call|check_\w+|Popen)|os\.(system|popen)|.*create_subprocess_\w+")
_WEBSOCKET_ROUTE = re.compile(r".*\.(websocket|(add_(api_)?)?websocket_route)|.*WebSocketRoute")
_SPEAK_WEBSOCKETS = {"websockets", "wsproto", "granian", "daphne"}
_SHELL_WORDS = {"cd", "command", "exec", "exit", "export", "set", "source", "type", "ulimit", "umask", "if", "for"}


class Need(NamedTuple):
    what: str  # completes a sentence that starts with the place in the code
    fix: str


def unmet(code: OwnCode) -> dict[Need, str]:
    """Each with the first place that has it."""
    found: dict[Need, str] = {}
    for path, tree in code.in_use.items():
        for node in _unguarded(tree):
            for need in (*_modules(node, code), *_programs(node), *_websockets(node)):
                found.setdefault(need, f"{path}:{getattr(node, 'lineno', 1)}")
    return found


def _unguarded(tree: ast.Module) -> Iterator[ast.AST]:
    """Less the code that is ready for something to be absent."""
    pending: list[ast.AST] = [tree]
    while pending:
        if not _is_guard(node := pending.pop()):
            yield node
            pending += reversed(list(ast.iter_child_nodes(node)))


def _is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return bool(_IS_ABOUT_THE_SURROUNDINGS.search(ast.unparse(node.test)))
    if isinstance(node, ast.With):
        return "suppress(" in ast.unparse(node.items[0])
    if not isinstance(node, ast.Try):
        return False
    # A route's `except Exception` only turns the error into a 500.
    caught = " ".join(ast.unparse(handler.type) for handler in node.handlers if handler.type)
    raises = any(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
    only_imports = all(isinstance(each, ast.Import | ast.ImportFrom | ast.Assign) for each in node.body)
    only_imports &= not any(isinstance(each, ast.Call) for statement in node.body for each in ast.walk(statement))
    return not raises and (only_imports or bool(re.search("ImportError|NotFoundError|OSError", caught)))


def _modules(node: ast.AST, code: OwnCode) -> Iterator[Need]:
    names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
    for top in (name.partition(".")[0] for name in names):
        if not (code.has_module(top) or _OF_A_VENDOR.fullmatch(top) or _is_installed(top)):
            if top in _PACKAGES:
                fix = f'add "{_PACKAGES[top]}" to `requirements`'
            else:
                fix = f'add its package, perhaps "{top.replace("_", "-")}", to `requirements`, or its file to [files]'
            yield Need(f"imports {top}, which is not installed", fix)


def _is_installed(module: str) -> bool:
    """The self-test's own libraries do not count."""
    own = str(payload.LIBRARIES)
    if module in sys.stdlib_module_names or module == "__main__":
        return True
    if PathFinder.find_spec(module, [entry for entry in sys.path if entry != own]):
        return True
    return not PathFinder.find_spec(module, [own]) and importlib.util.find_spec(module) is not None  # by another finder


def _programs(node: ast.AST) -> Iterator[Need]:
    program = ""
    if isinstance(node, ast.Call) and node.args and _STARTS_A_PROGRAM.fullmatch(_callee(node)):
        program = _first_word(node.args[0])
    elif isinstance(node, ast.List) and programs.is_known(first := _first_word(node)):
        program = first if "'-" in ast.unparse(node) else ""  # with options, so a command that is run elsewhere
    is_name = re.fullmatch(r"\w[\w.+-]*", program) and program not in _SHELL_WORDS
    if is_name and not _OF_A_VENDOR.fullmatch(program) and not shutil.which(program):
        yield Need(f"runs {program}, which is not on PATH", programs.fix_for(program))


def _first_word(command: ast.expr) -> str:
    if isinstance(command, ast.List | ast.Tuple) and command.elts:
        return _first_word(command.elts[0])
    if isinstance(command, ast.JoinedStr) and command.values:
        start = command.values[0]
        return _first_word(start) if " " in str(getattr(start, "value", "")) else ""
    return str(command.value).partition(" ")[0] if isinstance(command, ast.Constant) else ""


def _websockets(node: ast.AST) -> Iterator[Need]:
    if isinstance(node, ast.Call) and _WEBSOCKET_ROUTE.fullmatch(_callee(node)):
        packages = installed.packages()
        if "uvicorn" in packages and _SPEAK_WEBSOCKETS.isdisjoint(packages):
            yield Need("has a WebSocket route, which uvicorn alone answers with 404", programs.WEBSOCKETS_FIX)


def _callee(call: ast.Call) -> str:
    """The last two parts of its name."""
    function = call.func
    if isinstance(function, ast.Attribute):
        return f"{getattr(function.value, 'id', '')}.{function.attr}"
    return getattr(function, "id", "")
