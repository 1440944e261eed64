"""The text of `allow` and `deny` rules: `kind(pattern)`, a bare kind, or a function's name."""

import re

from msgspec import Struct

from sessions.policy import globs

PATH_KINDS = ("read", "write")
KINDS = (*PATH_KINDS, "sh", "unjailed", "fetch", "net")
COVERED_BY = {"edit": "write", "glob": "read", "grep": "read", "bash": "sh", "shell": "sh"}
RESERVED = (*KINDS, *COVERED_BY)


class Permissions(Struct, frozen=True, forbid_unknown_fields=True):
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()  # folders that count as part of the workspace


class Rule(Struct, frozen=True):
    text: str
    kind: str  # one of KINDS, or "call"
    pattern: str | None  # None: everything of that kind


def check_rule(rule: str) -> None:
    """Raise ValueError, naming the cause, if `rule` is malformed."""
    try:
        parsed = parse_rule(rule)
        if parsed.kind in PATH_KINDS and parsed.pattern:
            globs.translate(parsed.pattern)
            if ".." in parsed.pattern.split("/"):
                raise ValueError("a path may not hold '..'; start it with / or ~/ to name one outside the workspace")
        elif parsed.kind == "fetch" and parsed.pattern and "://" not in parsed.pattern:
            raise ValueError("a URL needs its scheme, as in fetch(https://example.com/*)")
        elif parsed.kind == "net" and parsed.pattern:
            split_host(parsed.pattern)
    except ValueError as error:
        raise ValueError(f"bad rule {rule!r}: {error}") from None


def parse_rule(text: str) -> Rule:
    name, opened, rest = text.strip().partition("(")
    name = name.rstrip()
    if name in COVERED_BY:
        raise ValueError(f"use {COVERED_BY[name]}(...), which covers {name}")
    if not opened:
        if not name or len(name.split()) > 1 or ")" in name:
            raise ValueError("expected a function's name, or a rule such as sh(git status*) or write(docs/**)")
        return Rule(text, name, None) if name in KINDS else Rule(text, "call", name)
    if name not in KINDS:
        raise ValueError(f"only {', '.join(KINDS)} take a pattern in parentheses")
    if not rest.endswith(")"):
        raise ValueError("the closing parenthesis is missing")
    pattern = rest[:-1]
    if not pattern.strip():
        raise ValueError(f"the pattern is empty; write {name} alone to match everything")
    pattern = re.sub(r"(\\.)|\A\s+|(?<!\s)\s+\Z", r"\1", pattern, flags=re.DOTALL)
    return Rule(text, name, None if pattern == "*" and name not in PATH_KINDS else pattern)


def split_host(pattern: str) -> tuple[str, int | None]:
    """The host of a `net` rule, without an IPv6 address's brackets, and its port if it names one."""
    found = re.fullmatch(r"(?:\[([\da-f:.]+)\]|([\w.*-]+?)\.?)(?::(\d{1,5}))?", pattern.lower(), re.ASCII)
    if not found or not 0 < int(found[3] or 1) < 65536:
        raise ValueError("expected a host in ASCII, as in net(pypi.org), net(*.example.com) or net([::1]:8080)")
    return found[1] or found[2], int(found[3]) if found[3] else None


def escape(text: str) -> str:
    """The pattern that matches `text` and nothing else."""
    return keep_spaces(re.sub(r"[\\*]", r"\\\g<0>", text))


def keep_spaces(pattern: str) -> str:
    """Escape white space at the ends of `pattern`, which a rule would drop."""
    return re.sub(r"\A\s|\s\Z", r"\\\g<0>", pattern)


def pieces(pattern: str) -> list[str]:
    """The literal text between a pattern's stars. A backslash escapes a star, a backslash or white space."""
    found: list[list[str]] = [[]]
    for token in re.findall(r"\\[\\*\s]|[^\\*]+|.", pattern, re.DOTALL):
        if token == "*":
            found.append([])
        else:
            found[-1].append(token[-1] if token[0] == "\\" else token)
    return ["".join(piece) for piece in found]


def matches(pattern: str, text: str) -> bool:
    """Whether all of `text` fits `pattern`, in which `*` stands for any characters."""
    first, *rest = pieces(pattern)
    if not rest:
        return text == first
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text.endswith(rest[-1], position)


def fits_command(pattern: str, text: str) -> bool:
    """`git *` also matches a bare `git`."""
    return matches(pattern, text) or (pattern.endswith(" *") and matches(pattern[:-2], text))
