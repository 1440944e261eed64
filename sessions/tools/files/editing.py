"""What `read`, `write` and `edit` do to a file's bytes. No I/O.

The model sees a file without its byte order mark and, if every line ends in CRLF, with LF. `encode` is the inverse of
`decode`, so text that is read and written back leaves the file as it was. `replace` changes no byte outside a match.
"""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Callable
from itertools import accumulate

from protocol.events import Diff
from sessions.secrets import MASK
from sessions.system.contents import common_ends, common_length
from sessions.tools.files.disk import MOST_BYTES
from sessions.tools.function import ToolError

CONTEXT_LINES = 3
MOST_CONTEXT_BYTES = 600
MOST_MATCHES = 1_000_000
LONGEST_SECRET = 16 << 10


class Mismatch(Exception):
    """An edit's old text is not in the file just once."""

    def __init__(self, message: str, content: bytes, ambiguous: bool = False) -> None:
        super().__init__(message)
        self.content = content
        self.ambiguous = ambiguous


def decode(content: bytes, raw: bool = False) -> str:
    _refuse_binary(content)
    if not raw:
        content = content.removeprefix(BOM_UTF8) if _has_one_bom(content) else content
        if _is_crlf(content):
            content = content.replace(b"\r\n", b"\n")
    return content.decode(errors="replace")


def encode(text: str, existing: bytes | None, raw: bool = False) -> bytes:
    content = text.encode()
    if existing is None or raw:
        return content
    if "\ufffd" in text and not is_utf8(existing):
        raise ToolError("it is not UTF-8, and the text has U+FFFD in place of its other bytes; use edit to keep them")
    if _is_crlf(existing) and b"\r\n" not in content:
        content = content.replace(b"\n", b"\r\n")
    return BOM_UTF8 + content.removeprefix(BOM_UTF8) if _has_one_bom(existing) else content


def is_same_text(left: bytes | None, right: bytes) -> bool:
    """Apart from a byte order mark and line endings."""
    return left is not None and unmarked(left) == unmarked(right)


def unmarked(content: bytes) -> bytes:
    return content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def lines(text: str, first: int, count: int | None) -> str:
    """`count` lines from line `first`, with their endings. Only LF ends a line, as for grep and editors."""
    skipped = text.split("\n", first - 1)
    rest = skipped[-1] if len(skipped) == first else ""
    if count is None:
        return rest
    taken = rest.split("\n", count)
    return rest[: len(rest) - len(taken[-1])] if len(taken) > count else rest


def replace(content: bytes, old_text: str, new_text: str, everywhere: bool) -> bytes:
    """Replace `old_text`, whichever line endings it and the file have. New lines end like their neighbours."""
    plain, old, new = (text.replace(b"\r\n", b"\n") for text in (content, old_text.encode(), new_text.encode()))
    if not old:
        raise ToolError("the old text is empty; use write to create or replace a file")
    if old == new:
        raise ToolError("the old and new text are the same; to change line endings, use `write` in js with {raw: true}")
    count = plain.count(old)
    if not count:
        _refuse_binary(content)
        raise Mismatch("the old text was not found", content)
    if not everywhere and plain.find(old, plain.find(old) + 1) >= 0:
        raise Mismatch(f"the old text occurs {max(count, 2)} times", content, ambiguous=True)
    if not is_utf8(content):
        _refuse_mixing_encodings(plain, old, new)
    if count > MOST_MATCHES or len(content) + count * (len(new) - len(old)) > MOST_BYTES:
        raise ToolError(f"that passes the limit of {MOST_MATCHES:,} matches or {MOST_BYTES >> 20} MiB")
    if len(plain) == len(content):
        return content.replace(old, new)
    if _is_crlf(content):
        return plain.replace(old, new).replace(b"\n", b"\r\n")
    return _replace_among_mixed_endings(content, plain, old, new)


def refuse_masking(before: bytes, after: bytes, redact: Callable[[str], str]) -> None:
    """The model sees a mask in place of each secret, and may copy that back."""

    def secrets(content: bytes) -> int:
        text = content.decode(errors="replace")
        return redact(text).count(MASK) - text.count(MASK)

    if after.count(MASK.encode()) > before.count(MASK.encode()) and secrets(after) < secrets(before):
        raise ToolError(f"that would put {MASK} in place of a credential; use edit on the lines around it")


def excerpt(before: bytes | None, after: bytes, limit: int, redact: Callable[[str], str]) -> Diff:
    """The stretch from the first change to the last, with a few lines around it, each side within `limit` bytes."""
    if before is None:
        return Diff(_shown(after, 0, limit, redact), truncated=len(after) > limit)
    same_head, same_tail = common_ends(before, after)
    start = same_head
    for _ in range(CONTEXT_LINES + 1):
        start = max(0, before.rfind(b"\n", 0, start))
    start = max(start + (before[start : start + 1] == b"\n" and start > 0), same_head - MOST_CONTEXT_BYTES)
    following = before[len(before) - same_tail :][:MOST_CONTEXT_BYTES].splitlines(keepends=True)
    dropped = same_tail - sum(map(len, following[: CONTEXT_LINES + 1]))
    old, new = (_shown(side, start, min(start + limit, len(side) - dropped), redact) for side in (before, after))
    truncated = max(len(before), len(after)) - dropped - start > limit
    return Diff(new, old, line=before.count(b"\n", 0, start) + 1, truncated=truncated)


def _shown(content: bytes, start: int, end: int, redact: Callable[[str], str]) -> str:
    """`content[start:end]`, redacted with its surroundings, since either end may cut a secret in two."""
    lead = max(0, start - LONGEST_SECRET)
    whole, to_start, to_end = (
        redact(content[lead:stop].decode(errors="replace")).encode() for stop in (end + LONGEST_SECRET, start, end)
    )
    return whole[common_length(whole, to_start) : common_length(whole, to_end)].decode(errors="replace")


def _replace_among_mixed_endings(content: bytes, plain: bytes, old: bytes, new: bytes) -> bytes:
    crlf_at = list(accumulate((len(run) + 1 for run in content.split(b"\r\n")[:-1]), initial=-1))[1:]  # in `plain`
    same_head, same_tail = common_ends(old, new)  # lines that only give context keep their own endings
    inserted = new[same_head : len(new) - same_tail]
    with_crlf = inserted.replace(b"\n", b"\r\n")
    last_newline = content.rfind(b"\n")
    pieces = []
    copied = 0
    newline = -1
    found = plain.find(old)
    while found >= 0:
        start, end = (at + bisect_left(crlf_at, at) for at in (found + same_head, found + len(old) - same_tail))
        if newline < min(start, last_newline):
            newline = content.find(b"\n", min(start, last_newline))
        pieces += [content[copied:start], with_crlf if content.endswith(b"\r", 0, newline) else inserted]
        copied = end
        found = plain.find(old, found + len(old))
    return b"".join([*pieces, content[copied:]])


def _has_one_bom(content: bytes) -> bool:
    return content.startswith(BOM_UTF8) and not content.startswith(BOM_UTF8 * 2)


def _is_crlf(content: bytes) -> bool:
    return b"\r" in content and 0 < content.count(b"\r\n") == content.count(b"\n") and b"\r\r\n" not in content


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def _refuse_mixing_encodings(content: bytes, old: bytes, new: bytes) -> None:
    if not (old + new).isascii():
        raise ToolError(
            "the file is not UTF-8, so text beyond ASCII would give it two encodings; "
            "keep to ASCII, or convert it to UTF-8 and back with iconv"
        )
    # In Shift-JIS, Big5 and GBK the second byte of a character can look like a letter.
    if ord("@") <= old[0] <= ord("~") and re.search(rb"[\x80-\xff]" + re.escape(old), content):
        raise ToolError("the file is not UTF-8, and the match may start within a character; start it elsewhere")


def _refuse_binary(content: bytes) -> None:
    if b"\0" in content and not is_utf8(content):
        raise ToolError("it is binary or UTF-16, not UTF-8 text; convert or inspect it with sh")
