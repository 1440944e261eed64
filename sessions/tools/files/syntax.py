"""Whether a change broke the syntax of a file that parsed before."""

import importlib
import json
import os
import re
import symtable
import sys
import tomllib
import warnings
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from sessions.system.contents import common_ends

MOST_BYTES = 256 << 10  # the parsers hold the GIL, for about 30 ms at this size
SOURCE_NAME = "<changed file>"

warnings.filterwarnings("ignore", module=SOURCE_NAME)  # what Python thinks of a user's code is not for the log


class Language(Struct, frozen=True):
    name: str
    check: Callable[[bytes], object]  # raises if the text does not parse
    definition: re.Pattern[bytes] | None = None  # a line that starts one, with its indentation as the group


def breakage(path: str, before: bytes | None, after: bytes) -> str:
    """A sentence for the model, or nothing."""
    language = LANGUAGES.get(os.path.splitext(path)[1].lower())
    if language is None or not before or max(len(before), len(after)) > MOST_BYTES:
        return ""
    parts = language.definition and _changed_definitions(language.definition, before, after)
    if parts and len(parts[1]) < len(after) and not any(_problem(language.check, part) for part in parts):
        return ""
    problem = _problem(language.check, after)
    is_new = problem and not _problem(language.check, before)
    return f"It no longer parses as {language.name}: {problem}." if is_new else ""


def _changed_definitions(definition: re.Pattern[bytes], before: bytes, after: bytes) -> list[bytes]:
    """The definitions around the change, before and after it. Parsing these alone is ten times as fast."""
    same_head, same_tail = common_ends(before, after)
    starts = list(definition.finditer(before, 0, same_head))
    start, indent = (starts[-1].start(), starts[-1][1]) if starts else (0, b"")
    later = definition.finditer(before, len(before) - same_tail)
    rest = next((len(before) - each.start() for each in later if len(each[1]) <= len(indent)), 0)
    opening = b"if 1:" if indent else b""
    parts = [side[start : len(side) - rest] for side in (before, after)]
    # What follows relies on the block that these are in, so the change must not have ended it.
    leaves_block = indent and re.search(
        rb"\n(?!%b)[ \t]*[^\s#]" % indent, parts[1][: len(after) - same_tail - start + 1]
    )
    return [] if leaves_block else [opening + part for part in parts]


def _problem(check: Callable[[bytes], object], content: bytes) -> str:
    try:
        check(content)
    except SyntaxError as error:
        return f"{error.msg} at line {error.lineno}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return ""


def _python(content: bytes) -> None:
    symtable.symtable(content, SOURCE_NAME, "exec")  # type: ignore[arg-type]  # twice as fast as building a tree


def _toml(content: bytes) -> None:
    tomllib.loads(content.decode("utf-8-sig"))


def _by_grammar(package: str, name: str, content: bytes) -> None:
    import tree_sitter  # it takes 8 ms

    grammar = tree_sitter.Language(getattr(importlib.import_module(package), name)())
    node = tree_sitter.Parser(grammar).parse(content).root_node
    if node.has_error:
        while inner := next((child for child in node.children if child.has_error), None):
            node = inner
        line = content.count(b"\n", 0, node.start_byte) + 1
        raise ValueError(f"{f'`{node.type}` is missing' if node.is_missing else 'an error starts'} near line {line}")


def _script(name: str, package: str, grammar: str) -> Language:
    definition = re.compile(rb"\n()(?:export|function|async function|class|const|interface) ")
    return Language(name, partial(_by_grammar, package, grammar), definition)


PYTHON = Language(
    f"Python {sys.version_info.major}.{sys.version_info.minor}",
    _python,
    re.compile(rb"\n\r?\n([ \t]*)(?:def |async def |class |@)"),
)
LANGUAGES = {
    suffix: language
    for suffixes, language in {
        ".py .pyi": PYTHON,
        ".json": Language("JSON", json.loads),
        ".toml": Language("TOML", _toml),
        ".js .mjs .cjs .jsx": _script("JavaScript", "tree_sitter_javascript", "language"),
        ".ts .mts .cts": _script("TypeScript", "tree_sitter_typescript", "language_typescript"),
        ".tsx": _script("TSX", "tree_sitter_typescript", "language_tsx"),
        ".sh .bash": Language("a shell script", partial(_by_grammar, "tree_sitter_bash", "language")),
    }.items()
    for suffix in suffixes.split()
}
