"""Says where and why tables do not fit the schema, in the config file's own terms.

msgspec decides what is valid, but its errors hide table names, give one bound of two and may quote a value.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct, inspect

from sessions.settings.files import RawTable
from sessions.settings.schema import Hook, McpOauth, Settings

Place = tuple[str | int, ...]
Fault = tuple[Place, str]


def spell(place: Place) -> str:
    """A key as TOML writes it, with `[n]` for an item of a list."""
    spelled = ""
    for part in place:
        if isinstance(part, int):
            spelled += f"[{part}]"
        else:
            spelled += "." + (part if re.fullmatch(r"[\w-]+", part) else json.dumps(part))
    return spelled[1:]


def suggestion(given: str, known: list[str]) -> str:
    import difflib  # 4 ms of every start otherwise

    if close := difflib.get_close_matches(given.lower(), known, n=2, cutoff=0.75):
        return f"did you mean {' or '.join(spell((name,)) for name in close)}?"
    return f"known here: {', '.join(spell((name,)) for name in known)}"


def schema_faults(tables: RawTable) -> Iterator[Fault]:
    return _faults(tables, Settings, ())


def _faults(value: object, kind: Any, at: Place) -> Iterator[Fault]:
    if kind == McpOauth | None:
        kind = McpOauth
    is_struct = isinstance(kind, type) and issubclass(kind, Struct)
    if kind == tuple[Hook, ...]:
        if not isinstance(value, list):
            yield at, f"must be a list of tables, each written [[{spell(at)}]]"
        for index, entry in enumerate(value if isinstance(value, list) else ()):
            yield from _faults(entry, Hook, (*at, index))
    elif not is_struct and get_origin(kind) is not dict:
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError:
            yield at, f"must be {_allowed(kind)}"
    elif not isinstance(value, dict):
        yield at, f"must be a table, written [{spell(at)}]"
    elif is_struct:
        yield from _struct_faults(value, kind, at)
    else:
        for name, entry in value.items():
            yield from _faults(entry, get_args(kind)[1], (*at, name))


def _struct_faults(table: RawTable, struct: type[Struct], at: Place) -> Iterator[Fault]:
    kinds = get_type_hints(struct, include_extras=True)
    for name, value in table.items():
        if name in kinds:
            yield from _faults(value, kinds[name], (*at, name))
        elif at and name in Settings.__struct_fields__:
            yield (*at, name), "unknown key here; it belongs at the top of the file, above the first [table]"
        else:
            yield (*at, name), f"unknown key; {suggestion(name, list(kinds))}"
    for field in msgspec.structs.fields(struct):
        if field.required and field.name not in table:
            yield (*at, field.name), f"is missing; it must be {_allowed(kinds[field.name])}"


def _allowed(kind: Any) -> str:
    info = inspect.type_info(kind)
    match info.types[0] if isinstance(info, inspect.UnionType) else info:  # the other is None, which TOML lacks
        case inspect.IntType(ge=least, le=most):
            return f"a whole number from {least:_} to {most:_}"
        case inspect.FloatType(ge=least, le=most):
            return f"a number from {least:_} to {most:_}"
        case inspect.LiteralType(values=values):
            return "one of " + ", ".join(map(json.dumps, values))
        case inspect.VarTupleType():
            return 'a list of strings, such as ["a", "b"]'
        case inspect.BoolType():
            return "true or false"
        case _:
            return "a string in quotes"
