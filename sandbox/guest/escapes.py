"""Finds a backslash that JavaScript would drop without a word, as when a regular expression is put in a string."""

import re
from typing import NamedTuple

from tree_sitter import Node

from sandbox.guest import syntax

_ESCAPE = re.compile(rb"<\\/|\$\\\{|\\(.)", re.DOTALL)  # the first two keep a script tag or a `${` from being one
_MEANT = b"nrtfv0xu\\'\"`$\r\n"
_EFFECTS = re.compile(rb"\b(write|edit|sh)\s*\(")


class LostBackslash(NamedTuple):
    message: str
    is_refused: bool  # the text may be on its way to a file or a command


def first_lost(root: Node, code: bytes) -> LostBackslash | None:
    if b"\\" not in code:
        return None
    for escape in _ESCAPE.finditer(code):
        if escape[1] is None or escape[1] in _MEANT or not _is_cooked(root, escape.start()):
            continue
        written = code[escape.start() : escape.start() + 5].decode(errors="ignore")[:2]
        line = code.count(b"\n", 0, escape.start()) + 1
        problem = f"The string at line {line} loses the backslash of {written}"
        advice = f"Write \\{written} (for each such backslash), or use String.raw`…`"
        if _EFFECTS.search(code):
            return LostBackslash(f"{problem}, so the cell did not run. {advice}", True)
        return LostBackslash(f"{problem}. {advice}", False)
    return None


def _is_cooked(root: Node, backslash: int) -> bool:
    """Whether this is in a string or in a template without a tag, rather than in a comment or a regular expression."""
    node = root.descendant_for_byte_range(backslash, backslash + 1)
    if node is None or node.type != "escape_sequence" or (literal := node.parent) is None:
        return False
    user = literal.parent
    return not (user and user.type == "call_expression" and syntax.parts(user)[0] != literal)
