"""The `glob` and `grep` host functions.

ripgrep walks the tree, and patterns are matched here, because its own --glob would override .gitignore. A result is
complete or the call fails: nothing is cut off in silence.
"""

import os
import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from protocol.events import Action
from sessions.policy import globs
from sessions.system.folders import is_within
from sessions.tools.files.disk import locate, shown
from sessions.tools.files.editing import LONGEST_SECRET
from sessions.tools.files.ripgrep import ripgrep
from sessions.tools.function import HostFunction, ToolContext, ToolError, authorize

MOST_RESULTS = 100_000
MOST_CHARACTERS = 16 << 20
LONGEST_LINE = 2_000
FILES_LEARNT_FROM = 32
MATCH = re.compile(r"([^\0]*)\0(\d+)([:-])([^\n]*)\n")
BINARY_WARNING = re.compile(r"(?s)\A.*: WARNING: stopped searching binary file [^\n]*\n")

GLOB_DOC = f"""\
List the files that match a pattern such as `src/**/*.{{ts,tsx}}`, sorted. Skips what git ignores.

`*` stays within one name, so `*.md` finds top-level files and `**/*.md` all of them. Dotfiles are listed; folders, \
symlinks and .git are not. `path` is the folder to search, which may be an ignored one. More than {MOST_RESULTS:,} \
results is an error."""
GREP_DOC = f"""\
Find the lines that match a regular expression (ripgrep's syntax). Skips what git ignores.

`path` is a file or a folder, which may be an ignored one. `glob` picks files: `*.py` at any depth, `src/**/*.py`, or \
`!*.min.js` to leave some out. `literal` takes the pattern as plain text. `context` adds that many lines around each \
match. Binary files and symlinks are skipped, and a line over {LONGEST_LINE:,} characters is cut and marked. More \
than {MOST_RESULTS:,} matches or {MOST_CHARACTERS >> 20} \
MiB is an error."""


class Match(Struct, gc=False, omit_defaults=True):
    path: str
    line: int
    text: str
    context: bool = False  # the line is only near a match


async def glob(context: ToolContext, pattern: str, *, path: str = ".") -> list[str]:
    path, pattern = _split_off_folder(context, path, pattern)
    search = _Search(context, path, pattern)
    await search.authorize(f"glob {pattern}")
    if not os.path.isdir(search.root):
        raise ToolError(f"cannot search {path}: it is not a folder")
    found: list[str] = []

    def take(records: str) -> None:
        found.extend(search.shown(search.select(records[1:-1].split("\0."))))
        search.check_size(len(found), 0)

    await search.run(["--files"], b"\0", take)
    found.sort()
    return found


async def grep(
    turn: ToolContext,
    pattern: str,
    *,
    glob: str | None = None,
    path: str = ".",
    ignore_case: bool = False,
    literal: bool = False,
    context: Annotated[int, Meta(ge=0, le=1_000)] = 0,
) -> list[Match]:
    if "\0" in pattern:
        raise ToolError("the pattern holds a NUL character")
    negated = bool(glob and glob.startswith("!"))
    names = (glob or "**")[negated:]
    if "/" not in names:
        names = "**/" + names
    elif not negated:
        path, names = _split_off_folder(turn, path, names)
    search = _Search(turn, path, names, negated)
    await search.authorize(f"grep {turn.redact(pattern)[:200]}")
    by_file: dict[str, list[Match]] = {}
    count = size = 0
    unfinished = ""

    def take(records: str) -> None:
        nonlocal count, size, unfinished
        records = unfinished + records
        end = records.find("\n", records.rfind("\0")) + 1  # a file's name may hold a new line
        rows, unfinished = MATCH.findall(records, 0, end), records[end:]
        if ": WARNING: " in records:
            rows = [(BINARY_WARNING.sub("", name), *rest) for name, *rest in rows]
        selected = search.select({name[1:] for name, *_ in rows})
        paths = {"." + name: path for name, path in zip(selected, search.shown(selected), strict=True)}
        for name, line, mark, text in rows:
            if path := paths.get(name):
                by_file.setdefault(path, []).append(Match(path, int(line), text.removesuffix("\r"), mark == "-"))
                count += 1
                size += len(path) + len(text)
        search.check_size(count, size)

    flags = ["--line-number", "--with-filename", "--crlf", f"--context={context}", "--no-context-separator"]
    flags += [f"--max-columns={LONGEST_LINE + LONGEST_SECRET}", "--max-columns-preview"]
    flags += ["--ignore-case"] * ignore_case + ["--fixed-strings"] * literal
    await search.run([*flags, "--regexp", pattern], b"\n", take)
    await turn.learn_secrets(" ".join(islice(by_file, FILES_LEARNT_FROM)))
    matches = [match for path in sorted(by_file) for match in by_file[path]]
    for match in matches:
        if len(match.text) > LONGEST_LINE:  # redacted first, since half a secret would not be recognised
            match.text = f"{turn.redact(match.text)[:LONGEST_LINE]} [... omitted end of long line]"
    return matches


def _split_off_folder(context: ToolContext, folder: str, pattern: str) -> tuple[str, str]:
    """The deepest existing folder that the pattern starts with, and the pattern within it.

    Starting there finds what a walk from above passes over: an ignored folder, a symlink, or a name like `[slug]`.
    """
    if not pattern:
        raise ToolError("the pattern is empty; **/* matches every file")
    if is_within(pattern, context.workspace):
        folder, pattern = context.workspace, pattern.removeprefix(context.workspace).lstrip("/")
    elif pattern.partition("/")[0] in ("", "~", ".."):
        literal, pattern = globs.split_literal(pattern)
        if not pattern:
            literal, pattern = os.path.dirname(literal), globs.escape(os.path.basename(literal))
        folder = literal if literal.startswith("~") else os.path.join(folder, literal)
    while "/" in pattern:
        name, _, rest = pattern.partition("/")
        inner = os.path.join(folder, globs.split_literal(name)[0] or name)
        if not os.path.isdir(locate(context, inner).resolved):
            break
        folder, pattern = inner, rest
    return folder, pattern or "*"


class _Search:
    """The files under one path that match a glob and may be read. Names are relative, with a leading slash."""

    def __init__(self, context: ToolContext, path: str, pattern: str, negated: bool = False) -> None:
        self._context = context
        self._target = locate(context, path)
        self.root = self._target.resolved
        self._is_file = os.path.isfile(self.root)
        self._folder = (os.path.dirname(self.root) if self._is_file else self.root).rstrip("/")
        self._prefix = shown(context, self._folder + "/")
        self._hidden = context.policy.hidden(self.root)
        try:
            choices = globs.alternatives(pattern)
            expression = f"(?:{globs.translate(pattern)})"
            if "[" in pattern:  # web frameworks put brackets in names
                expression += "|" + globs.translate(re.sub(r"(?<!\\)\[", r"\\[", pattern))
            if self._prefix and pattern.startswith(self._prefix) and "/" in pattern:
                expression += "|" + globs.translate(pattern.removeprefix(self._prefix))  # given from the workspace
        except ValueError as error:
            raise ToolError(f"bad glob {pattern[:200]!r}: {error}") from None
        self._wanted = re.compile(f"(?!(?:{expression})\\Z)(?s:.*)" if negated else expression)
        self._narrowing, self._is_narrow_enough = ([], False) if negated else _narrowing(choices)

    async def authorize(self, title: str) -> None:
        target, policy = self._target, self._context.policy
        decision = (policy.read if self._is_file else policy.search)(target.resolved, target.named)
        action = Action(self._context.action_id(), "search", f"{title} in {self.root}", self.root)
        await authorize(self._context, action, decision)
        if os.path.realpath(self.root) != self.root:
            raise ToolError(f"cannot search {target.shown}: it became a symlink meanwhile")
        if not self._is_file and not os.path.isdir(self.root):
            raise ToolError(f"cannot search {target.shown}: no such file or folder")

    async def run(self, arguments: list[str], terminator: bytes, take: Callable[[str], None]) -> None:
        """Hand ripgrep's output to `take` in pieces that end with `terminator`."""
        unfinished = b""

        def take_whole_records(chunk: bytes) -> None:
            nonlocal unfinished
            records, found, unfinished = (unfinished + chunk).rpartition(terminator)
            if found:
                take((records + found).decode(errors="replace"))

        await ripgrep(self._narrowing + arguments, self.root, self._context.environ, take_whole_records)

    def select(self, names: Iterable[str]) -> list[str]:
        if self._is_file or not self._is_narrow_enough:
            names = filter(self._wanted.fullmatch, names)
        if hidden := self._hidden:
            return [name for name in names if not hidden.fullmatch(self._folder + name)]
        return list(names)

    def shown(self, names: list[str]) -> list[str]:
        """Paths that `read` takes: relative inside the workspace, absolute outside it."""
        return [self._prefix + name[1:] for name in names]

    def check_size(self, count: int, characters: int) -> None:
        if count > MOST_RESULTS or characters > MOST_CHARACTERS:
            raise ToolError(
                f"more than {MOST_RESULTS:,} results or {MOST_CHARACTERS >> 20} MiB; narrow the pattern or the path"
            )


def _narrowing(patterns: list[str]) -> tuple[list[str], bool]:
    """Flags that spare ripgrep files that cannot match, and whether all the others do.

    Unlike --glob, a file type yields to .gitignore.
    """
    flags = []
    if not any("**" in pattern for pattern in patterns):
        flags.append(f"--max-depth={max(pattern.count('/') for pattern in patterns) + 1}")
    names = {os.path.basename(pattern) for pattern in patterns}
    at_any_depth = all(pattern == "**" or os.path.dirname(pattern) == "**" for pattern in patterns)
    if not all(re.fullmatch(r"[\w.*-]+", name) and name.strip("*.") and "**" not in name for name in names):
        return flags, at_any_depth and bool(names & {"*", "**"})
    return [*flags, *(f"--type-add=wanted:{name}" for name in names), "--type=wanted"], at_any_depth


FUNCTIONS = HostFunction("glob", glob, GLOB_DOC), HostFunction("grep", grep, GREP_DOC)
