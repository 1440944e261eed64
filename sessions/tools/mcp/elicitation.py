"""A server's request for input, put to the user as questions: one for each field of its form."""

import math
import re
from collections.abc import Mapping
from typing import Any

from sessions.tools.clipping import clip
from sessions.tools.function import ToolError
from sessions.tools.mcp.tool import Ask

MOST_FIELDS = 50
MOST_CHOICES = 100
MESSAGE_CHARS = 4_000
LABEL_CHARS = 500
TRIES = 3
SKIP = "(skip)"
YES_OR_NO = {"yes": True, "no": False}
SPELLINGS = {"y": "yes", "true": "yes", "n": "no", "false": "no"}

Schema = Mapping[str, Any]


async def elicit(server: str, request: Schema, ask: Ask) -> dict[str, Any]:
    """From the parameters of `elicitation/create` to its result. Raises ValueError for a form that cannot be shown."""
    heading = f"The MCP server {server} asks: {clip(request['message'], MESSAGE_CHARS)}"
    schema = request.get("requestedSchema", {})
    fields = schema.get("properties") or {}
    if (
        not isinstance(fields, dict)
        or len(fields) > MOST_FIELDS
        or not all(isinstance(f, dict) for f in fields.values())
    ):
        raise ValueError(f"a form must have at most {MOST_FIELDS} fields, each with a schema")
    try:
        if not fields:
            link = f"\nOpen {clip(request['url'], MESSAGE_CHARS)}\nIs that done?" if "url" in request else ""
            if not await _ask_for(heading + link, {"type": "boolean"}, True, ask):
                return {"action": "decline"}
            return {"action": "accept"} if link else {"action": "accept", "content": {}}
        content = {}
        for number, (name, field) in enumerate(fields.items(), 1):
            label = ": ".join(str(part) for part in (field.get("title", name), field.get("description")) if part)
            place = f" ({number} of {len(fields)})" if len(fields) > 1 else ""
            question = f"{heading}\n{clip(label, LABEL_CHARS)}{place}"
            if (value := await _ask_for(question, field, name in schema.get("required", ()), ask)) is not None:
                content[name] = value
    except ToolError:
        return {"action": "decline"}
    return {"action": "accept", "content": content}


async def _ask_for(question: str, field: Schema, required: bool, ask: Ask) -> Any:
    """None for a field that is left out. The default is the first choice, and what an empty answer gives."""
    options, default = _options(field), field.get("default")
    usual = [] if default is None else [_spell(default, options)]
    choices = [*dict.fromkeys([*usual, *options])][:MOST_CHOICES] + ([] if required or usual else [SKIP])
    if field.get("type") == "array":
        question += "\nName any number of them, with commas between."
    problem = ""
    for _ in range(TRIES):
        answer = (await ask(question + problem, [clip(choice, LABEL_CHARS) for choice in choices if choice])).strip()
        if answer in ("", SKIP, *usual) and (usual or not required):
            return default
        try:
            return _read(answer, field, options)
        except ValueError as error:
            problem = f"\nThat cannot be used: {error}."
    raise ToolError(problem)


def _options(field: Schema) -> dict[str, Any]:
    """The values that a field is limited to, by what the user sees."""
    if field.get("type") == "boolean":
        return YES_OR_NO
    item = field.get("items", {}) if field.get("type") == "array" else field
    if titled := item.get("oneOf") or item.get("anyOf"):
        return {str(each.get("title", each["const"])): each["const"] for each in titled if "const" in each}
    values = item.get("enum", [])
    return {str(title): value for title, value in zip(item.get("enumNames") or values, values, strict=False)}


def _spell(value: Any, options: Mapping[str, Any]) -> str:
    if isinstance(value, list):
        return ", ".join(_spell(each, options) for each in value)
    return next((title for title, option in options.items() if option == value), str(value))


def _read(answer: str, field: Schema, options: Mapping[str, Any]) -> Any:
    """`pattern` and `format` are left to the server: its regular expression could hold up the daemon."""
    kind = field.get("type")
    if not answer:
        raise ValueError("an answer is required")
    if kind == "array":
        words = [answer] if answer in options else filter(None, re.split(r"\s*,\s*", answer))
        values = [_choose(word, options) if options else word for word in words]
        _check_range(len(values), field, "minItems", "maxItems", "name {} {}")
        return values
    if options:
        return _choose(SPELLINGS.get(answer.lower(), answer) if kind == "boolean" else answer, options)
    if kind not in ("integer", "number"):
        _check_range(len(answer), field, "minLength", "maxLength", "it must have {} {} characters")
        return answer
    try:
        number = int(answer) if kind == "integer" or answer.lstrip("-").isdecimal() else float(answer)
    except ValueError:
        number = math.nan
    if not abs(number) < math.inf:
        raise ValueError("it must be a whole number" if kind == "integer" else "it must be a number")
    _check_range(number, field, "minimum", "maximum", "it must be {} {}")
    return number


def _choose(word: str, options: Mapping[str, Any]) -> Any:
    if word in options:
        return options[word]
    for title, value in options.items():
        if word.casefold() in (title.casefold(), str(value).casefold()):
            return value
    raise ValueError(f"{word[:LABEL_CHARS]!r} is not one of the choices")


def _check_range(amount: float, field: Schema, lowest: str, highest: str, complaint: str) -> None:
    if amount < field.get(lowest, -math.inf):
        raise ValueError(complaint.format("at least", field[lowest]))
    if amount > field.get(highest, math.inf):
        raise ValueError(complaint.format("at most", field[highest]))
