"""Decides whether a function can be rebuilt from its source, by finding it in the script that made it.

It can if it uses nothing of the code around it but globals. The source that rebuilds it has no effect when
evaluated: a class loses its `extends` expression and static initialisers, whose results are saved as data.
"""

import json
from collections.abc import Iterator

from tree_sitter import Node

from sandbox.guest import syntax
from sandbox.guest.syntax import CLASSES, FUNCTION_DECLARATIONS, FUNCTIONS, Edit, text

_KEPT_BYTES = 4 << 20  # of the latest scripts
_REFERENCES = frozenset({"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"})
_DECLARATIONS = frozenset({"lexical_declaration", "using_declaration", "variable_declaration"})
_BLOCKS = frozenset({"statement_block", "switch_body", "for_statement"})
_RECEIVER = frozenset({b"this", b"arguments", b"new.target"})  # these and `super` are treated as names
_MEMBER = _RECEIVER | {b"super"}


class _Unsaveable(Exception):
    pass


class Origins:
    def __init__(self) -> None:
        self._scripts: dict[str, bytes] = {}
        self._size = 0
        self._count = 0
        self._parsed: dict[str, _Script] = {}

    def add(self, kind: str, script: bytes) -> str:
        """Remember a script, and return the file name to evaluate it under."""
        self._count += 1
        file = f"{kind}-{self._count}"
        while self._size > _KEPT_BYTES:
            self._size -= len(self._scripts.pop(next(iter(self._scripts))))
        self._scripts[file] = script
        self._size += len(script)
        return file

    def describe(self, file: str, source: str) -> str:
        """JSON: {lost} with a reason, or {source, strict, inBlock}, for a class with {methods, private} too."""
        if file not in self._parsed:
            self._parsed[file] = _Script(self._scripts.get(file, b""))
        script = self._parsed[file]
        try:
            # The same text may stand in several places, and any of them may have made this function.
            recipes = [_recipe(script, node) for node in script.find(source.encode())]
        except _Unsaveable as reason:
            return json.dumps({"lost": str(reason)})
        return json.dumps(recipes[0] if recipes else {"lost": "a function whose source is not known"})

    def drop_trees(self) -> None:
        """They are many times the size of their scripts."""
        self._parsed.clear()


class _Script:
    """Read once, however many of its functions are asked for."""

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.has_block_functions = syntax.GLOBAL in source
        self._scopes: dict[Node, tuple[frozenset[bytes], bool]] = {}
        self._by_hash: dict[int, list[Node]] = {}
        for node in syntax.callables(syntax.parse(source)):
            self._by_hash.setdefault(hash(_own_text(node)), []).append(node)

    def find(self, source: bytes) -> list[Node]:
        return [node for node in self._by_hash.get(hash(source), ()) if _own_text(node) == source]

    def surroundings(self, node: Node) -> tuple[list[frozenset[bytes]], bool]:
        """The local names of each scope around a node, and whether the code there is strict."""
        scopes = []
        around = node.parent
        while around is not None:
            if around.type == "with_statement":
                raise _Unsaveable("a closure in a `with` block")
            if around not in self._scopes:
                is_body = around.type in ("program", "statement_block")
                strict = around.type in CLASSES or (is_body and syntax.is_strict(around))
                self._scopes[around] = frozenset(_declared(around)), strict
            scopes.append(self._scopes[around])
            around = around.parent
        return [names for names, _ in scopes], any(strict for _, strict in scopes)


def _own_text(node: Node) -> bytes:
    """What the function's `toString` gives."""
    first, *rest = (child for child in node.children if not child.is_extra)
    if first.type == "static":
        return syntax.code(node)[rest[0].start_byte - node.start_byte :]
    return syntax.code(node).removeprefix(b"static").lstrip() if first.type == "static get" else syntax.code(node)


def _recipe(script: _Script, node: Node) -> dict[str, object]:
    recipe: dict[str, object] = {}
    name = node.child_by_field_name("name")
    edits: list[Edit] = []
    if node.type in CLASSES:
        edits, recipe = _strip_class(node)
    elif node.type == "method_definition":
        edits = [(word.start_byte, word.end_byte, b"") for word in node.children if word.type == "static"]
        if name and name.type in ("computed_property_name", "private_property_identifier"):
            edits.append((name.start_byte, name.end_byte, b"method"))
    free = _free_names(node, {edit[:2] for edit in edits})
    if name and node.type in FUNCTION_DECLARATIONS and text(name) in free:
        edits.append((name.start_byte, name.end_byte, b""))  # it must go on calling the global of that name
    scopes, strict = script.surroundings(node)
    local = {name for names in scopes for name in free & names}
    if captured := sorted(name for name in free if name in local or name.startswith(b"#") or name == b"super"):
        raise _Unsaveable(f"a closure over `{captured[0].decode()}`")
    if b"eval" in free and any(scopes):
        raise _Unsaveable("a closure that calls eval")
    source = syntax.splice(script.source, edits, node.start_byte, syntax.end(node)).decode()
    if node.type == "method_definition":
        recipe["method"] = True
    # A function of a block goes on calling its neighbours after their globals have been replaced.
    return {"source": source, "strict": strict, "inBlock": script.has_block_functions, **recipe}


def _strip_class(node: Node) -> tuple[list[Edit], dict[str, object]]:
    """The edits that leave a class without effects, and what remains of it."""
    edits, methods, private = [], [], False
    for part in syntax.parts(node):
        if part.type == "class_heritage":
            edits.append((part.start_byte, part.end_byte, b"extends null"))
        for member in syntax.parts(part) if part.type == "class_body" else ():
            key = member.child_by_field_name("name") or member.child_by_field_name("property")
            static = any(word.type.startswith("static") for word in member.children)
            hidden = key is not None and key.type == "private_property_identifier"
            computed = key is not None and key.type == "computed_property_name" and not _is_constant(key)
            field = member.type == "field_definition"
            if field and (hidden if static else computed):
                raise _Unsaveable("a class with a static #private field" if static else "a class with a computed field")
            private |= hidden and not static
            if computed or member.type == "class_static_block" or (field and static):
                edits.append((member.start_byte, member.end_byte, b";"))
            elif not field:
                methods.append(_own_text(member).decode())
    return edits, {"methods": methods, "private": private}


def _is_constant(key: Node) -> bool:
    """Whether a computed key is a literal or a well-known symbol."""
    value = syntax.parts(key)[0]
    if value.type == "member_expression":
        return text(value.child_by_field_name("object")) == b"Symbol"
    return value.type in ("string", "number")


def _free_names(function: Node, skipped: set[tuple[int, int]]) -> set[bytes]:
    free = set()
    pending = [(function, frozenset[bytes]())]
    while pending:
        node, bound = pending.pop()
        if node.byte_range in skipped:
            continue
        if node.type in _REFERENCES or node.type in ("this", "super", "meta_property", "private_property_identifier"):
            if text(node) not in bound:
                free.add(text(node))
            continue
        inner = bound.union(names) if (names := set(_declared(node))) else bound
        if node == function and node.type == "method_definition":
            inner -= {b"super"}  # its home object is not rebuilt with it
        own_name = node.child_by_field_name("name") if node.type in FUNCTION_DECLARATIONS else None
        pending += ((child, inner) for child in node.named_children if child != own_name)
    return free


def _declared(node: Node) -> Iterator[bytes]:
    """The names that a node brings into scope for its children."""
    kind = node.type
    field = node.child_by_field_name
    if kind in FUNCTIONS or kind == "class_static_block":
        yield from syntax.bound_names(field("parameters") or field("parameter"))
        if kind != "arrow_function":
            yield from _RECEIVER if kind in FUNCTIONS - {"method_definition"} else _MEMBER
        if kind in ("function_expression", "generator_function"):
            yield from syntax.bound_names(field("name"))
        if (body := field("body")) and body.type == "statement_block":
            yield from _hoisted(body)
    elif kind in CLASSES:
        yield from syntax.bound_names(field("name"))
    elif kind == "class_body":
        keys = (m.child_by_field_name("name") or m.child_by_field_name("property") for m in node.named_children)
        yield from (text(key) for key in keys if key and key.type == "private_property_identifier")
    elif kind == "field_definition":
        yield from _MEMBER
    elif kind == "catch_clause":
        yield from syntax.bound_names(field("parameter"))
    elif kind == "for_in_statement" and field("kind"):
        yield from syntax.bound_names(field("left"))
    elif kind in _BLOCKS:
        groups = node.named_children if kind == "switch_body" else [node]
        for statement in (statement for group in groups for statement in group.named_children):
            if statement.type in _DECLARATIONS and not syntax.is_made_global(statement):
                yield from syntax.bound_names(statement)
            elif statement.type == "class_declaration":
                yield from syntax.bound_names(statement.child_by_field_name("name"))


def _hoisted(body: Node) -> Iterator[bytes]:
    for statement in syntax.statements_within(body):
        if statement.type == "variable_declaration":
            yield from syntax.bound_names(statement)
        elif statement.type in FUNCTION_DECLARATIONS and not syntax.is_made_global(statement):
            yield from syntax.bound_names(statement.child_by_field_name("name"))
        elif syntax.is_var_loop(statement):
            yield from syntax.bound_names(statement.child_by_field_name("left"))
