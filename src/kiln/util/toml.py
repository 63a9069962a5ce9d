"""TOML to typed values, with errors that name the file, the key and the fix."""

import datetime
import re
from collections.abc import Iterator
from functools import cache, reduce
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec
import tomli
from msgspec import inspect
from typing_extensions import dataclass_transform

from kiln.util.errors import BadInput, Finding, nearest
from kiln.util.files import MIB, read_text

T = TypeVar("T")


@dataclass_transform(frozen_default=True)  # type checkers do not inherit `frozen`, as msgspec does
class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of a file that people write, in which an unknown key is a mistake."""


def key(description: str, **traits: object) -> msgspec.Meta:
    """Annotates a table's key. The description reaches `kiln schema` and the manual; `marked` finds the traits."""
    return msgspec.Meta(description=description, extra=traits)


@cache
def marked(table: type[Table], trait: str) -> dict[tuple[str, ...], Any]:
    """Each key that has this trait, by its path through nested tables, with the trait's value."""
    found: dict[tuple[str, ...], Any] = {}
    for field in msgspec.structs.fields(table):
        kind, *notes = get_args(field.type) if get_origin(field.type) is Annotated else (field.type,)
        for inner in (kind, *(get_args(kind) if get_origin(kind) in (Union, UnionType) else ())):
            if get_origin(inner) is None and isinstance(inner, type) and issubclass(inner, Table):
                found |= {(field.name, *path): value for path, value in marked(inner, trait).items()}
        if notes and trait in notes[0].extra:
            found[field.name,] = notes[0].extra[trait]
    return found


def places(data: dict[str, Any], table: type[Table], trait: str) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """For each key of `data` that has this trait: the table that holds it, its name, and the trait's value."""
    for (*parents, name), value in marked(table, trait).items():
        holder = reduce(lambda outer, parent: outer.get(parent) or {}, parents, data)
        if name in holder:
            yield holder, name, value


def read_toml(path: Path, limit: int = MIB) -> dict[str, Any]:
    return parse(read_text(path, limit), path)


def parse(text: str, path: Path) -> dict[str, Any]:
    if conflict := re.search(r"^(<{7}|>{7}) ", text, re.M):
        line = text.count("\n", 0, conflict.start()) + 1
        raise BadInput("file.conflict", f"{path}: line {line} marks a merge conflict", "Resolve the conflict.")
    try:
        return tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise BadInput("file.syntax", f"{path}: {error}", _syntax_fix(text, error)) from error


def _syntax_fix(text: str, error: Exception) -> str:
    line = "".join(text.split("\n")[getattr(error, "lineno", 0) - 1 :][:1])
    if re.search("[“”‘’]", line):  # noqa: RUF001
        return "Replace the typographic quotes on that line with plain ones."
    if odd := re.search("[\u00a0\u200b\u3000\uff00-\uffef]", line):
        return f"Replace the character U+{ord(odd[0]):04X} on that line with its ASCII form."
    if "\\" in line:
        return "A backslash starts an escape inside double quotes; use single quotes for such a value."
    return 'Correct the TOML on that line. Text and versions are quoted: torch = "2.11.0".'


def require_format(data: dict[str, Any], newest: int, path: Path | str) -> None:
    """Refuse a file from a later release before its unknown keys are blamed on the user."""
    number = data.get("format", 1)
    if isinstance(number, int) and number > newest:
        raise BadInput(
            "file.format",
            f"{path}: format {number} is newer than this kiln, which reads up to format {newest}",
            "Upgrade torchkiln.",
        )


def convert(data: Any, kind: type[T], path: Path | str) -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        faults = list(_faults(data, inspect.type_info(kind), "")) or [("file.value", str(error), "Correct it.")]
        raise BadInput.of(Finding("error", rule, f"{path}: {text}", fix) for rule, text, fix in faults) from None


def _faults(value: Any, kind: Any, key: str) -> Iterator[tuple[str, str, str]]:
    """Walk the value beside its type, since msgspec stops at one fault and does not name a table's key."""
    kind = kind.type if isinstance(kind, inspect.Metadata) else kind
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    shapes: dict[type, tuple[type, ...]] = {
        inspect.StructType: (dict,),
        inspect.DictType: (dict,),
        inspect.ListType: (list,),
        inspect.StrType: (str,),
        inspect.BoolType: (bool,),
        inspect.IntType: (int,),
        inspect.FloatType: (int, float),
        inspect.DateType: (datetime.date, str),
        inspect.LiteralType: (type(value),),
        inspect.AnyType: (type(value),),
    }
    match = next((option for option in options if type(value) in shapes.get(type(option), ())), None)
    prefix = f"{key}." if key else ""
    if match is None:
        yield ("file.type", *_wrong_type(value, type(options[0]).__name__, key))
    elif isinstance(match, inspect.LiteralType) and value not in match.values:
        yield "file.value", f"`{key}` cannot be {value!r}", nearest(str(value), map(str, match.values))
    elif isinstance(match, inspect.ListType):
        for index, item in enumerate(value):
            yield from _faults(item, match.item_type, f"{key}[{index}]")
    elif isinstance(match, inspect.DictType):
        for name, item in value.items():
            yield from _faults(item, match.value_type, prefix + name)
    elif isinstance(match, inspect.StructType):
        fields = {field.encode_name: field for field in match.fields}
        for name, item in value.items():
            if name in fields:
                yield from _faults(item, fields[name].type, prefix + name)
            else:
                yield "file.unknown-key", f"unknown key `{prefix}{name}`", _where_instead(name, fields)
        for name, field in fields.items():
            if field.required and name not in value:
                yield "file.missing-key", f"`{prefix}{name}` is missing", "Add it."


def _where_instead(name: str, fields: dict[str, inspect.Field]) -> str:
    for table, field in fields.items():
        kind = field.type.type if isinstance(field.type, inspect.Metadata) else field.type
        inner = kind.types[0] if isinstance(kind, inspect.UnionType) else kind
        if isinstance(inner, inspect.StructType) and name in (each.name for each in inner.fields):
            return f"It belongs under [{table}]."
    return nearest(name, fields)


def _wrong_type(value: Any, wanted: str, key: str) -> tuple[str, str]:
    name = key.rpartition(".")[2]
    if wanted == "StrType" and isinstance(value, float):
        return (
            f"`{key}` is a number, and as a number 3.10 is the same as 3.1",
            f'Put the value in quotes, as in {name} = "3.10".' if value == 3.1 else "Put the value in quotes.",
        )
    if wanted == "StrType" and isinstance(value, list):
        return (
            f"`{key}` must be text, not a list",
            f"If `{name}` is a top-level key, move it above the first [table]; otherwise give one quoted value.",
        )
    if wanted == "StrType" and isinstance(value, dict) and value and "." in key:
        return (
            f"`{key}` must be text, not a table",
            f'A name with a dot in it needs quotes, as in "{_dotted(name, value)}" = "...".',
        )
    noun, example = {
        "StrType": ("text", '"..."'),
        "ListType": ("a list", '["...", "..."]'),
        "BoolType": ("true or false", "true"),
        "IntType": ("a whole number", "1"),
        "FloatType": ("a number", "1.0"),
        "DateType": ("a date", "2027-01-31"),
    }.get(wanted, ("a table", '{ key = "..." }'))
    return f"`{key}` must be {noun}", f"Write it as {name} = {example}."


def _dotted(name: str, value: Any) -> str:
    """The first key as it was typed, before TOML split it into nested tables."""
    while isinstance(value, dict) and value:
        part, value = next(iter(value.items()))
        name += f".{part}"
    return name
