"""Renders a JSON Schema as a TypeScript type, which a model reads in a fraction of the tokens.

MCP servers supply some of these schemas, so any JSON value renders: what is not understood becomes `any`, and the
work is bounded however the references loop or fan out.
"""

from typing import Any

import msgspec

DEEPEST = 8
MOST_NODES = 400
PRIMITIVES = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def typescript(schema: Any, *, comments: bool = False, optional: bool = False) -> str:
    """A schema's `tsType` is used as written. With `comments`, each property carries its description."""
    kinds = _Renderer(schema, comments).alternatives(schema, 0)
    return _without_null(kinds) if optional else " | ".join(kinds)


def literal(value: object) -> str:
    return msgspec.json.encode(value).decode()


def member(name: str) -> str:
    """How JavaScript reaches the property `name`."""
    return f".{name}" if name.isidentifier() else f"[{literal(name)}]"


class _Renderer:
    def __init__(self, root: Any, comments: bool) -> None:
        self._root = root
        self._comments = comments
        self._nodes_left = MOST_NODES
        self._open_references: list[str] = []

    def alternatives(self, schema: Any, depth: int) -> list[str]:
        self._nodes_left -= 1
        if depth > DEEPEST or self._nodes_left < 0:
            return ["any"]
        match schema:
            case {"tsType": str(written)}:
                return [written]
            case {"$ref": str(reference)}:
                return self._follow(reference, depth)
            case {"const": value}:
                return [literal(value)]
            case {"enum": [_, *_] as values}:
                return [literal(value) for value in values]
            case {"type": "object", "properties": dict(properties)} if properties:
                return [self._object(properties, schema.get("required"), depth)]
            case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options} | {"allOf": [_] as options}:
                return self._union(options, depth)
            case {"type": [_, *_] as kinds}:
                return self._union([{**schema, "type": kind} for kind in kinds], depth)
            case {"type": "array", "prefixItems": list(items)}:
                return ["[" + ", ".join(self._render(item, depth) for item in items) + "]"]
            case {"type": "array"}:
                items = self.alternatives(schema.get("items"), depth + 1)
                return [f"{items[0]}[]" if len(items) == 1 else f"({' | '.join(items)})[]"]
            case {"type": "object", "properties": {}} if not schema.get("additionalProperties"):
                return ["{}"]
            case {"type": "object"}:
                return [f"Record<string, {self._render(schema.get('additionalProperties'), depth)}>"]
            case {"type": str(kind)}:
                return [PRIMITIVES.get(kind, "any")]
        return ["any"]

    def _render(self, schema: Any, parent_depth: int) -> str:
        return " | ".join(self.alternatives(schema, parent_depth + 1))

    def _union(self, options: list[Any], depth: int) -> list[str]:
        return list(dict.fromkeys(text for option in options for text in self.alternatives(option, depth + 1)))

    def _follow(self, reference: str, depth: int) -> list[str]:
        if reference in self._open_references:
            return ["any"]
        target = self._root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        self._open_references.append(reference)
        rendered = self.alternatives(target, depth)
        self._open_references.pop()
        return rendered

    def _object(self, properties: dict[str, Any], required: Any, depth: int) -> str:
        needed = {name for name in required if isinstance(name, str)} if isinstance(required, list) else set()
        fields = []
        for name, schema in properties.items():
            key = name if name.isidentifier() else literal(name)
            kinds = self.alternatives(schema, depth + 1)
            text = f"{key}: {' | '.join(kinds)}" if name in needed else f"{key}?: {_without_null(kinds)}"
            if self._comments and isinstance(schema, dict) and isinstance(about := schema.get("description"), str):
                text += " /* " + " ".join(about.split()).replace("*/", "*\\/") + " */"  # it cannot close the comment
            fields.append(text)
        return "{" + ", ".join(fields) + "}"


def _without_null(alternatives: list[str]) -> str:
    """The type of something optional, where `?` already says that it may be missing."""
    return " | ".join([kind for kind in alternatives if kind != "null"] or alternatives)
