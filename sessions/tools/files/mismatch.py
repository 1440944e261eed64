"""Tells the model why an edit's old text did not match once, so that its next try does. Takes redacted text; no I/O."""

import heapq
import re
from collections import Counter
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from sessions.secrets import MASK
from sessions.tools.files import listing

MOST_LISTED = 10
MOST_COMPARED = 200  # lines of the old text, and characters of a line
CANDIDATES = 20
LEAST_LIKENESS = 0.5
QUOTED_CHARS = 60


def several(text: str, old: str, new: str) -> str:
    found = list(islice(listing.starts(text, old), MOST_LISTED + 1))
    lines = listing.split(text)
    rows = [listing.stretch(lines, line, line)[:MOST_COMPARED] for line in dict.fromkeys(found[:MOST_LISTED])]
    rows += ["..."] * (len(found) > MOST_LISTED)
    return "\n".join(["Add lines around it to pick one, or set `all`. The matches start on these lines:", *rows])


def missing(text: str, old: str, new: str) -> str:
    if MASK in old:
        return f"{MASK} stands for a credential and is not in the file: match only the text around it."
    if "\ufffd" in old:
        return "U+FFFD stands for bytes that are not UTF-8: match only the text around it."
    if re.match(r" *\d+\t", old):
        return "Leave out the line numbers that `read` shows."
    lines, wanted = listing.split(text), listing.split(old)
    start = _nearest(lines, wanted[:MOST_COMPARED])
    done = " The new text is there already." if len(new.strip()) > 10 and new not in old and new in text else ""
    if start is None:
        return f"Nothing in the file is like it; read the file again.{done}"
    shown = listing.stretch(lines, start + 1, start + len(wanted))
    return f"It must match exactly.{done} The nearest text is:\n{shown}\n{_difference(lines, wanted, start)}"


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """The index of the line where `wanted` fits best."""
    offsets: dict[str, int] = {}
    for offset, line in enumerate(wanted):
        offsets.setdefault(_squeezed(line), offset)
    offsets.pop("", None)
    votes: Counter[int] = Counter()
    for index, line in enumerate(map(_squeezed, lines)):
        if line in offsets:
            votes[max(0, index - offsets[line])] += len(line)
    longest = max(offsets, key=len, default="")
    if not longest:
        return None
    if votes and max(votes.values()) * 3 >= len(longest):  # a lone brace in common says nothing
        return votes.most_common(1)[0][0]
    index_of_like = _most_like(lines, wanted[offsets[longest]].strip()[:MOST_COMPARED])
    return None if index_of_like is None else max(0, index_of_like - offsets[longest])


def _most_like(lines: list[str], wanted: str) -> int | None:
    def likeness(index: int) -> float:
        """The share of `wanted` that the line holds, since the old text may be part of a line."""
        blocks = SequenceMatcher(None, wanted, lines[index][: listing.LINE_CHARS], False).get_matching_blocks()
        return sum(block.size for block in blocks if block.size > 1) / len(wanted)

    pieces = {word[at : at + 4] for word in re.findall(r"\w+", wanted)[:12] for at in range(0, len(word), 4)}
    likely = heapq.nlargest(CANDIDATES, range(len(lines)), lambda at: sum(map(lines[at].__contains__, pieces)))
    best = max(likely, key=likeness, default=None)
    return best if best is not None and likeness(best) >= LEAST_LIKENESS else None


def _difference(lines: list[str], wanted: list[str], start: int) -> str:
    for offset, (have, want) in enumerate(zip(lines[start:], wanted, strict=False)):
        is_first, is_last = offset == 0, offset == len(wanted) - 1
        if have == want or (is_first != is_last and (have.endswith(want) if is_first else have.startswith(want))):
            continue
        same = next((at for at, pair in enumerate(zip_longest(have, want)) if pair[0] != pair[1]), 0)
        skip = max(0, same - QUOTED_CHARS)
        have, want = (ascii(line[skip : skip + QUOTED_CHARS * 2]) for line in (have, want))
        return f"Line {start + offset + 1} has {have} where the old text has {want}."
    return "The old text goes on past the end of the file."


def _squeezed(line: str) -> str:
    return "".join(line.split())
