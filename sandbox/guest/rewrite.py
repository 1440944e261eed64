"""Turns a cell into scripts whose top-level names are globals, so that they persist and may be declared again.

Declarations become assignments, and the rest becomes an async function that returns its last expression.
Function declarations move to a script of their own, which runs first. Every token stays on its line.
"""

from collections.abc import Iterator

from tree_sitter import Node, Parser

from sandbox.guest import escapes, syntax
from sandbox.guest.syntax import Edit

_TYPESCRIPT = syntax.load_grammar("tree_sitter_typescript", "language_typescript")
_NO_VALUE = syntax.FUNCTION_DECLARATIONS | {"empty_statement"}


def wrap(code: bytes) -> bytes:
    return b"(async () => {" + code + b"\n})"


class Cell:
    def __init__(self, code: bytes) -> None:
        code = code.removeprefix(b"\xef\xbb\xbf")
        self.code = code = b"//" + code[2:] if code.startswith(b"#!") else code
        self.names: list[bytes] = []
        self._root = root = syntax.parse(code)
        if bracketed := _with_last_block_as_object(root, code):
            code = bracketed
            self._root = root = syntax.parse(code)
        self.lost_backslash = escapes.first_lost(root, code)
        self.well_formed = not root.has_error
        self._edits: list[Edit] = []
        functions = []
        for statement in syntax.parts(root):
            if statement.type in syntax.FUNCTION_DECLARATIONS:
                functions.append(statement)
                self.names.append(syntax.text(statement.child_by_field_name("name")))
                self._edits.append((statement.start_byte, statement.end_byte, b";" + _newlines(syntax.text(statement))))
            elif statement.type == "class_declaration":
                self.names.append(name := syntax.text(statement.child_by_field_name("name")))
                self._surround(statement.start_byte, syntax.end(statement), name + b" = ", b";")
            elif statement.type == "lexical_declaration":
                self._assign(statement)
        if b"function" in code and not syntax.is_strict(root):
            self._publish_block_functions()
        if b"var" in code:
            self._assign_vars()
        for statement in _last_expressions(root):
            self._surround(statement.start_byte, syntax.end(syntax.parts(statement)[-1]), b"return (", b")")
        self.body = wrap(syntax.splice(code, self._edits, 0, len(code)))
        self.functions = self._alone(functions) if functions else b""

    def hint(self) -> str:
        """Advice on a cell that the engine refused."""
        if any(node.type in ("import_statement", "export_statement") for node in self._root.named_children):
            return "A cell is not a module: there is no import or export. Use read, write, edit, glob, grep and sh."
        if self.code.lstrip().startswith((b"*** Begin Patch", b"apply_patch")):
            return "There is no apply_patch: use edit(path, old, new), or write(path, text) for a whole file."
        if not self.well_formed and not Parser(_TYPESCRIPT).parse(self.code).root_node.has_error:
            return "Cells are JavaScript, not TypeScript: remove the type annotations."
        return ""

    def _surround(self, start: int, end: int, before: bytes, after: bytes) -> None:
        self._edits += (start, start, before), (end, end, after)

    def _assign(self, declaration: Node) -> None:
        """`let a, {b} = c` becomes `!( a = void 0, {b} = c);`, which cannot continue the line before it."""
        keyword, last = declaration.children[0], declaration.children[-1]
        self._edits.append((keyword.start_byte, keyword.end_byte, b"!("))
        end = keyword.end_byte
        for declarator in syntax.parts(declaration):
            self.names += syntax.bound_names(declarator)
            end = syntax.end(declarator)
            if keyword.type == "let" and declarator.child_by_field_name("value") is None:
                self._edits.append((end, end, b" = void 0"))
        self._edits.append((end, end, b")" if last.type == ";" else b");"))

    def _assign_vars(self) -> None:
        for node in syntax.statements_within(self._root):
            if node.type == "variable_declaration":
                self._assign(node)
            elif syntax.is_var_loop(node) and (keyword := node.child_by_field_name("kind")):
                self.names += syntax.bound_names(node.child_by_field_name("left"))
                self._edits.append((keyword.start_byte, keyword.end_byte, b""))

    def _publish_block_functions(self) -> None:
        """`{function f() {}}` becomes `{let f; {this.f = f; function f() {}}}`. The `let` keeps f from the wrapper."""
        for block in syntax.statements_within(self._root):
            if block.type != "statement_block":
                continue
            functions = filter(syntax.is_plain_function, block.named_children)
            if not (declared := {syntax.text(function.child_by_field_name("name")) for function in functions}):
                continue
            names = sorted(declared - _lexical_names_around(block))
            self.names += names
            mark = syntax.GLOBAL if len(names) == len(declared) else b""
            assignments = b"".join(b"this.%b = %b;" % (name, name) for name in names)
            opening = b"{let%b %b; {%b%b" % (mark, b",".join(sorted(declared)), mark, assignments)
            self._edits.append((block.start_byte, block.start_byte + 1, opening))
            self._edits.append((syntax.end(block) - 1, syntax.end(block), b"}}"))

    def _alone(self, functions: list[Node]) -> bytes:
        pieces, end = [b'"use strict";' if syntax.is_strict(self._root) else b""], 0
        for function in functions:
            pieces += _newlines(self.code[end : function.start_byte]), syntax.text(function)
            end = function.end_byte
        return b"".join(pieces)


def _with_last_block_as_object(root: Node, code: bytes) -> bytes | None:
    """A cell that ends in `{ files, count }` means the object, as it does in Node's REPL."""
    statements = [statement for statement in syntax.parts(root) if statement.type != "empty_statement"]
    if not statements or statements[-1].type != "statement_block":
        return None
    start, end = statements[-1].start_byte, syntax.end(statements[-1])
    alone = syntax.parse(b"(%b)" % code[start:end])
    members = alone.descendant_for_byte_range(1, 1 + end - start)
    # `{ if (a) { b } }` would pass for an object with a method.
    if alone.has_error or members is None or all(part.type == "method_definition" for part in syntax.parts(members)):
        return None
    return b"%b;(%b)%b" % (code[:start], code[start:end], code[end:])


def _lexical_names_around(block: Node) -> set[bytes]:
    names: set[bytes] = set()
    while block.parent is not None:
        block = block.parent
        for statement in block.named_children:
            if statement.type == "lexical_declaration":
                names.update(syntax.bound_names(statement))
    return names


def _newlines(source: bytes) -> bytes:
    return b"\n" * source.count(b"\n")


def _last_expressions(root: Node) -> Iterator[Node]:
    """The expression statements that can end the cell: the last one, or the last of each branch."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type == "expression_statement" and syntax.parts(node):
            yield node
        elif node.type in ("if_statement", "try_statement"):
            fields = ("consequence", "alternative", "body", "handler")
            pending += filter(None, map(node.child_by_field_name, fields))
        elif node.type in ("program", "statement_block", "else_clause", "catch_clause"):
            pending += [child for child in syntax.parts(node) if child.type not in _NO_VALUE][-1:]
