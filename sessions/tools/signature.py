"""Reads a Python function's annotations once, to check a cell's arguments and to declare the function to the model.

Keyword-only parameters become one trailing options object. JSON turns `undefined` into null, so null in the place
of a parameter that has a default means that default.
"""

import inspect
import typing
from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import Parameter
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, Literal

import msgspec

from sessions.tools import dialects
from sessions.tools.clipping import clip
from sessions.tools.function import DirectTool, ToolContext, ToolError
from sessions.tools.typescript import literal, typescript

REQUIRED = Parameter.empty
TITLE_CHARS = 4_000


class Slot(msgspec.Struct, frozen=True):
    """One position in a JavaScript call."""

    name: str
    type: Any
    default: Any = REQUIRED


class Signature:
    """`skip` counts the leading parameters that turnd fills in. Raises TypeError if JSON cannot carry a parameter."""

    def __init__(
        self, name: str, function: Callable[..., Any], doc: str, skip: int, rename: Literal["camel"] | None = None
    ) -> None:
        self.name = name
        self.doc = inspect.cleandoc(doc)
        self._slots: list[Slot] = []
        self._rest: Slot | None = None
        self._keywords: list[Slot] = []
        self._rename = rename

        signature = inspect.signature(function)
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        for parameter in list(signature.parameters.values())[skip:]:
            slot = Slot(parameter.name, _resolve(parameter.annotation, namespace), parameter.default)
            if parameter.kind is Parameter.KEYWORD_ONLY:
                self._keywords.append(slot)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                self._rest = Slot(slot.name, list[slot.type])  # type: ignore[name-defined]
            elif parameter.kind is not Parameter.VAR_KEYWORD:
                self._slots.append(slot)
        if self._keywords:
            if self._rest:
                raise TypeError("keyword-only parameters cannot follow *args")
            self._slots.append(_options_slot(self._keywords, rename))

        parameters = [_declare(slot) for slot in self._slots]
        if self._rest:
            parameters.append("..." + _declare(self._rest))
        result = _result_type(_resolve(signature.return_annotation, namespace))
        self.text = f"{name}({', '.join(parameters)}): Promise<{result}>"

    @cached_property
    def declaration(self) -> str:
        return f"{summary(self.doc)}function {self.text}"

    @cached_property
    def tool(self) -> DirectTool:
        """The function as a tool of its own."""
        schema = msgspec.json.schema(self._named)["$defs"][self._named.__name__]
        properties = {name: _plain(each) for name, each in schema["properties"].items()}
        parameters = {"type": "object", "properties": properties, "required": schema["required"]}
        return DirectTool(self.name, first_paragraph(self.doc), parameters)

    def bind_named(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Turn a direct call's arguments into Python's. Models quote numbers and flags, so "5" and "true" count."""
        try:
            given = {name: value for name, value in arguments.items() if value is not None}
            return _given(msgspec.convert(given, self._named, strict=False))
        except msgspec.ValidationError as error:
            fields = msgspec.structs.fields(self._named)
            usage = f"{{{', '.join(field.encode_name + '?' * (not field.required) for field in fields)}}}"
            problem = dialects.wrong_arguments(arguments, [field.encode_name for field in fields])
            raise ToolError(f"{problem or str(error).replace('$.', '')}. `{self.name}` takes {usage}.") from None

    @cached_property
    def _named(self) -> type[msgspec.Struct]:
        positional = self._slots[:-1] if self._keywords else self._slots
        return _struct(positional + self._keywords, self._rename)

    def bind(self, args: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Turn a cell's arguments into Python's positional and keyword ones."""
        count = len(self._slots)
        if self._rest is None and any(arg is not None for arg in args[count:]):
            raise self._misuse(f"takes at most {count} argument{'s' * (count != 1)}, got {len(args)}")
        values = []
        for index, slot in enumerate(self._slots):
            value = args[index] if index < len(args) else None
            if value is None and slot.default is not REQUIRED:
                values.append(slot.default)
            elif index >= len(args):
                raise self._misuse(f"`{slot.name}` is missing")
            else:
                values.append(self._convert(slot, value))
        if self._rest:
            values += self._convert(self._rest, args[count:])
        if not self._keywords:
            return values, {}
        options = values.pop()
        return values, {} if options is None else _given(options)

    def _convert(self, slot: Slot, value: Any) -> Any:
        try:
            return msgspec.convert(value, slot.type, str_keys=True, dec_hook=_decode_path)
        except msgspec.ValidationError as error:
            raise self._misuse(f"`{slot.name}`: {str(error).replace('`$', f'`{slot.name}')}") from None

    def _misuse(self, problem: str) -> ToolError:
        return ToolError(f"{self.name}: {problem}\nUsage: {self.text}")


def first_paragraph(doc: str) -> str:
    return " ".join(doc.partition("\n\n")[0].split())


def summary(doc: str) -> str:
    """The first paragraph as a line comment. In a block comment, a pattern such as `**/*.py` would need escaping."""
    words = first_paragraph(doc)
    return f"// {words}\n" if words else ""


def call_title(context: ToolContext, name: str, args: Sequence[Any]) -> str:
    """A call as the person who approves it sees it."""
    return clip(context.redact(f"{name}({', '.join(map(literal, args))})"), TITLE_CHARS, "the cell's code has the rest")


def _resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    # One annotation at a time, so that a skipped parameter may name a type that exists only for type checkers.
    if annotation is Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, namespace, include_extras=True)["value"]


def _options_slot(keywords: list[Slot], rename: Literal["camel"] | None) -> Slot:
    needed = any(slot.default is REQUIRED for slot in keywords)
    return Slot("options", _struct(keywords, rename), REQUIRED if needed else None)


def _struct(slots: list[Slot], rename: Literal["camel"] | None) -> type[msgspec.Struct]:
    fields: list[Any] = [
        (slot.name, slot.type) if slot.default is REQUIRED else (slot.name, slot.type, msgspec.UNSET) for slot in slots
    ]
    return msgspec.defstruct("KeywordOptions", fields, rename=rename, kw_only=True, forbid_unknown_fields=True)


def _given(named: msgspec.Struct) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(named).items() if value is not msgspec.UNSET}


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """Without null and bounds, which cost tokens in every request and which some providers refuse."""
    [kind] = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    return {key: value for key, value in (schema | kind).items() if key in ("type", "description", "enum", "items")}


def _declare(slot: Slot) -> str:
    try:
        schema = msgspec.json.schema(slot.type, schema_hook=_path_schema)
    except TypeError as error:
        raise TypeError(f"JSON cannot carry the parameter `{slot.name}`: {error}") from None
    optional = slot.default is not REQUIRED
    return f"{slot.name}{'?' * optional}: {typescript(schema, optional=optional)}"


def _result_type(annotation: Any) -> str:
    if annotation is type(None):
        return "void"
    try:
        return typescript(msgspec.json.schema(annotation, schema_hook=_path_schema))
    except TypeError:
        return "any"  # msgspec encodes more than it describes, such as a union of two dataclasses


def _path_schema(kind: type) -> dict[str, Any]:
    if kind is object:
        return {}
    if issubclass(kind, PurePath):
        return {"type": "string"}
    raise TypeError(f"{kind.__name__} is not a JSON type")


def _decode_path(kind: type, value: Any) -> Any:
    return kind(value) if issubclass(kind, PurePath) else value
