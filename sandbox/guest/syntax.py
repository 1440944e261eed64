"""Reading JavaScript syntax trees: what both cell rewriting and function saving need."""

import re
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder

from tree_sitter import Language, Node, Parser, Query, QueryCursor

FUNCTION_DECLARATIONS = frozenset({"function_declaration", "generator_function_declaration"})
FUNCTIONS = FUNCTION_DECLARATIONS | {"function_expression", "generator_function", "arrow_function", "method_definition"}
CLASSES = frozenset({"class", "class_declaration"})

GLOBAL = b"/*global*/"  # begins a block whose functions the rewriting has made globals, and the `let` before it

Edit = tuple[int, int, bytes]  # start, end, replacement

_BINDING_FIELD = {
    "variable_declarator": "name",
    "pair_pattern": "value",
    "assignment_pattern": "left",
    "object_assignment_pattern": "left",
}
_HOLDS_STATEMENTS = ("_statement", "_clause", "statement_block", "switch_body", "switch_case", "switch_default")


def load_grammar(package: str, function: str) -> Language:
    """Load a grammar's extension module alone: the package around it imports 2.5 MB of `importlib.resources`."""
    outer = PathFinder.find_spec(package)
    spec = outer and PathFinder.find_spec(f"{package}._binding", outer.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {package!r}")
    module = spec.loader.create_module(spec)
    assert module is not None  # an extension's loader always makes its own
    spec.loader.exec_module(module)
    return Language(getattr(module, function)())


_JAVASCRIPT = load_grammar("tree_sitter_javascript", "language")
_PARSER = Parser(_JAVASCRIPT)
_CALLABLES = Query(_JAVASCRIPT, f"[{' '.join(f'({kind})' for kind in sorted(FUNCTIONS | CLASSES))}] @found")
_LOOKS_LIKE_OPERATOR = re.compile(rb"\bin(?:stanceof)?[_$\d\x80-\xff]")
_BREAK_AFTER_KEYWORD = re.compile(rb"\b(let|static|get|set)((?:\s|//[^\n]*+|/\*.*?\*/)++)(?=[^;}=(])", re.DOTALL)


def parse(source: bytes) -> Node:
    """The grammar misplaces a few automatic semicolons, so it is given a copy of the same length without the traps."""
    buffer = bytearray(source)
    for name in _LOOKS_LIKE_OPERATOR.finditer(source):
        buffer[name.start()] = ord("_")
    root = _PARSER.parse(buffer).root_node
    breaks = [found for found in _BREAK_AFTER_KEYWORD.finditer(source) if b"\n" in found[2]]
    if misread := [found for found in breaks if _is_taken_for_a_name(root, found)]:
        for found in misread:
            buffer[found.start(2) : found.end(2)] = b" " * len(found[2])
        root = _PARSER.parse(buffer).root_node
    buffer[:] = source  # nodes read their text from it
    return root


def _is_taken_for_a_name(root: Node, keyword: re.Match[bytes]) -> bool:
    node = root.descendant_for_byte_range(*keyword.span(1))
    if node is None or node.parent is None or node.byte_range != keyword.span(1):
        return False
    if keyword[1] == b"let":
        return node.type == "identifier" and node.parent.type in ("expression_statement", "ERROR")
    is_generator = keyword[1] != b"static" and keyword.string.startswith(b"*", keyword.end())
    return node.type == "property_identifier" and node.parent.type == "field_definition" and not is_generator


def callables(root: Node) -> list[Node]:
    """Every function, method and class in a tree."""
    return QueryCursor(_CALLABLES).captures(root).get("found", [])


def text(node: Node | None) -> bytes:
    return (node.text or b"") if node else b""


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra]


def end(node: Node) -> int:
    """Where a node's last token ends. The node itself may go on over a comment that follows a closing brace."""
    while last := next((child for child in reversed(node.children) if not child.is_extra), None):
        node = last
    return node.end_byte


def code(node: Node) -> bytes:
    return text(node)[: end(node) - node.start_byte]


def bound_names(pattern: Node | None) -> Iterator[bytes]:
    """The names that a declaration, parameter list or destructuring pattern binds."""
    pending = [pattern]
    while pending:
        if (node := pending.pop()) is None:
            continue
        if node.type in ("identifier", "shorthand_property_identifier_pattern"):
            yield text(node)
        elif field := _BINDING_FIELD.get(node.type):
            pending.append(node.child_by_field_name(field))
        else:
            pending.extend(reversed(node.named_children))


def statements_within(body: Node) -> Iterator[Node]:
    """The statements of a body at any depth, but not those of the functions in it."""
    pending = body.named_children[::-1]
    while pending:
        yield (node := pending.pop())
        if node.type.endswith(_HOLDS_STATEMENTS) and node.type != "expression_statement":
            pending.extend(reversed(node.named_children))


def is_made_global(declaration: Node) -> bool:
    if declaration.type == "lexical_declaration":
        return text(declaration.child(1)) == GLOBAL
    block = declaration.parent
    return is_plain_function(declaration) and block is not None and text(block.child(1)) == GLOBAL


def is_plain_function(node: Node) -> bool:
    """Only these are visible outside the block that declares them."""
    return node.type == "function_declaration" and text(node.child(0)) == b"function"


def is_var_loop(node: Node) -> bool:
    return node.type == "for_in_statement" and text(node.child_by_field_name("kind")) == b"var"


def is_strict(body: Node) -> bool:
    return any(text(first).startswith((b'"use strict"', b"'use strict'")) for first in parts(body)[:1])


def splice(source: bytes, edits: Iterable[Edit], start: int, stop: int) -> bytes:
    """`source[start:stop]` with edits that do not overlap. Insertions at one place keep their order."""
    pieces: list[bytes] = []
    for edit_start, edit_end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += source[start:edit_start], replacement
        start = edit_end
    return b"".join(pieces) + source[start:stop]
