"""Whether a change broke the syntax of a file that parsed before."""

import importlib
import json
import os
import symtable
import sys
import tomllib
import warnings
from collections.abc import Callable
from functools import partial

MOST_BYTES = 256 << 10  # the parsers hold the GIL, for about 30 ms at this size
SOURCE_NAME = "<changed file>"

warnings.filterwarnings("ignore", module=SOURCE_NAME)  # what Python thinks of a user's code is not for the log


def breakage(path: str, before: bytes | None, after: bytes) -> str:
    """A sentence for the model, or nothing."""
    language, check = CHECKS.get(os.path.splitext(path)[1].lower(), ("", None))
    if check is None or not before or max(len(before), len(after)) > MOST_BYTES:
        return ""
    problem = _problem(check, after)
    return f"It no longer parses as {language}: {problem}." if problem and not _problem(check, before) else ""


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
    from tree_sitter import Language, Parser  # it takes 8 ms to import

    node = Parser(Language(getattr(importlib.import_module(package), name)())).parse(content).root_node
    if node.has_error:
        while inner := next((child for child in node.children if child.has_error), None):
            node = inner
        line = content.count(b"\n", 0, node.start_byte) + 1
        raise ValueError(f"{f'`{node.type}` is missing' if node.is_missing else 'an error starts'} near line {line}")


CHECKS: dict[str, tuple[str, Callable[[bytes], object] | None]] = {
    suffix: (language, check)
    for language, check, suffixes in (
        (f"Python {sys.version_info.major}.{sys.version_info.minor}", _python, ".py .pyi"),
        ("JSON", json.loads, ".json"),
        ("TOML", _toml, ".toml"),
        ("JavaScript", partial(_by_grammar, "tree_sitter_javascript", "language"), ".js .mjs .cjs .jsx"),
        ("TypeScript", partial(_by_grammar, "tree_sitter_typescript", "language_typescript"), ".ts .mts .cts"),
        ("TSX", partial(_by_grammar, "tree_sitter_typescript", "language_tsx"), ".tsx"),
        ("a shell script", partial(_by_grammar, "tree_sitter_bash", "language"), ".sh .bash"),
    )
    for suffix in suffixes.split()
}
