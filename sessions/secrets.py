"""The credential values that the daemon has met, and their removal from text.

Private key blocks need not have been met: they are known by their header. Masking keeps the number of lines.
"""

import re
import threading
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

MASK = "[redacted]"
SHORTEST = 8  # a placeholder key such as "none" or "ollama" is an ordinary word elsewhere
# Longer placeholders and default passwords. They protect nothing, and masking them would garble ordinary text.
COMMON_WORDS = frozenset(
    {"anything", "changeme", "lm-studio", "lmstudio", "localhost", "not-needed", "password", "placeholder", "postgres"}
)
MOST = 8192  # those that were met longest ago are forgotten
TELLING = 4  # so many characters of a secret's start or end are not there by chance

KEY_MARK = b"PRIVATE KEY"
KEY_HEADER = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# A key may be shown with escaped line ends, or with a line number or a file's name before each line.
KEY_TOKEN = re.compile(rb"\\+[nr]|-----END|[A-Za-z0-9+/]+=*|\n")
KEY_LINE = 40  # characters, at least, in all lines but the last
KEY_GAP = 300  # bytes between two lines, at most


class Secret(NamedTuple):
    """A value too short to be told from ordinary text counts only between `before` and `after`."""

    value: str
    before: str = ""
    after: str = ""


class _Index:
    """Finds any number of secrets in one pass, by their first bytes. It never changes, so threads can share it."""

    def __init__(self, secrets: Iterable[Secret]) -> None:
        self.starts: dict[str, list[str]] = {}
        self.ends: dict[str, list[str]] = {}
        self.longest = 0
        spellings: dict[bytes, set[tuple[bytes, int, int]]] = {}
        for value, before, after in secrets:
            whole = before + value + after
            self.longest = max(self.longest, len(whole))
            self.starts.setdefault(whole[:TELLING], []).append(whole)
            self.ends.setdefault(whole[-TELLING:], []).append(whole)
            for spell in (str.encode, _in_json):
                spelled = spell(whole)
                spellings.setdefault(spelled[:SHORTEST], set()).add((spelled, len(spell(before)), len(spell(after))))
        self._candidates = list(spellings.values())
        self._matcher = BytesAhoCorasick([*spellings, KEY_MARK])
        # A search that may skip overlapping matches uses vector instructions, and is several times as fast.
        self._suspects = BytesAhoCorasick([*spellings, KEY_MARK], MatchKind.LeftmostFirst).find_matches_as_indexes

    def spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        if not self._suspects(data):
            return
        has_key_mark = False
        for which, start, _ in self._matcher.find_matches_as_indexes(data, overlapping=True):
            if which == len(self._candidates):
                has_key_mark = True
                continue
            for spelled, before, after in self._candidates[which]:
                if data.startswith(spelled, start):
                    yield start + before, start + len(spelled) - after
        if has_key_mark:
            yield from key_lines(data)


class Secrets:
    def __init__(self) -> None:
        self._known: dict[Secret, None] = {}  # oldest first
        self._index = _Index(())
        self._learning = threading.Lock()
        self.generation = 0  # rises whenever a new one is learnt

    def add(self, value: str | None) -> None:
        value = (value or "").strip()
        if len(value) >= SHORTEST and value.lower() not in COMMON_WORDS:
            self.learn([Secret(value)])

    def learn(self, secrets: Iterable[Secret]) -> None:
        """Any thread may call this."""
        # An environment or a file may not be UTF-8.
        met = dict.fromkeys(Secret(*(part.encode(errors="replace").decode() for part in each)) for each in secrets)
        if met.keys() <= self._known.keys():
            return
        with self._learning:
            known = {each: None for each in self._known if each not in met} | met
            known = dict.fromkeys(islice(known, max(0, len(known) - MOST), None))
            self._index = _Index(known)
            self._known = known
            self.generation += 1

    def redact(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        pieces, done = [], 0
        for start, end in sorted(self._index.spans(data)):
            if start >= done:
                pieces += [data[done:start], MASK.encode()]
            pieces.append(f"\n{MASK}".encode() * data.count(b"\n", max(start, done), end))
            done = max(done, end)
        return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass") if pieces else text

    def in_text(self, text: str) -> bool:
        return self.in_file(text.encode(errors="surrogatepass"))

    def in_file(self, content: bytes) -> bool:
        return any(self._index.spans(content))

    def in_json(self, encoded: bytes) -> bool:
        """A quick test that may also match outside a string."""
        return self.in_file(encoded)

    def unfinished(self, text: str) -> int:
        """The length of the longest ending of `text` that a secret starts with, if that is long enough to tell."""
        index = self._index
        for start in range(max(0, len(text) - index.longest + 1), len(text) - TELLING + 1):
            wholes = index.starts.get(text[start : start + TELLING])
            if wholes and any(whole.startswith(text[start:]) for whole in wholes):
                return len(text) - start
        return 0

    def mend_cut(self, head: str, tail: str) -> tuple[str, str]:
        """Mask what is left of a secret on either side of a part that was cut out."""
        if half := self.unfinished(head):
            head = head[:-half] + MASK
        index = self._index
        for end in range(min(len(tail), index.longest - 1), TELLING - 1, -1):
            wholes = index.ends.get(tail[end - TELLING : end])
            if wholes and any(whole.endswith(tail[:end]) for whole in wholes):
                return head, MASK + tail[end:]
        return head, tail


class StreamRedactor:
    """Redacts text that arrives in pieces, where a secret may be split between two.

    An ending that could grow into a secret is held back once it is long enough to tell; shorter ones go out
    at once, so that ordinary words are never delayed. A private key block is held back until it has ended.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._tail = ""
        self._tail_shown = 0

    def feed(self, piece: str) -> str:
        raw = self._tail + piece
        key = _unfinished_key(raw)
        text = self._secrets.redact(raw[: len(raw) - key]) + raw[len(raw) - key :]
        shown = self._tail_shown if text.startswith(raw[: self._tail_shown]) else 0
        held = key or self._secrets.unfinished(text)
        start = max(0, len(text) - (held or TELLING - 1))
        end = max(start, shown) if held else len(text)
        self._tail, self._tail_shown = text[start:], end - start
        return text[shown:end]

    def flush(self) -> str:
        held = self._secrets.redact(self._tail)[self._tail_shown :]
        self._tail, self._tail_shown = "", 0
        return held


def key_lines(data: bytes) -> Iterator[tuple[int, int]]:
    """Where the lines of private key blocks start and end. Code that only mentions a header has none."""
    reached = 0
    for header in KEY_HEADER.finditer(data):
        if header.start() < reached:
            continue
        reached, in_body = header.end(), False
        last_words: list[tuple[int, int] | None] = [None]  # of each line since the last long one
        for token in KEY_TOKEN.finditer(data, header.end()):
            if token.start() - reached > KEY_GAP or token[0] == b"-----END":
                break
            if token[0][:1] in b"\\\n":
                if last_words[-1] or len(last_words) == 1:
                    last_words.append(None)
            elif len(token[0]) >= KEY_LINE:
                yield token.span()
                reached, in_body, last_words = token.end(), True, [None]
            else:
                last_words[-1] = token.span()
        # The short last line is the next one, unless that is the footer's own.
        if in_body and len(last_words) > 1 and last_words[1] and (len(last_words) > 2 or token[0] != b"-----END"):
            yield last_words[1]


def _unfinished_key(text: str) -> int:
    """The length of an ending that may be a private key block whose footer has yet to come."""
    if "----" not in text:
        return 0
    start = text.rfind("-----BEGIN ")
    if start >= 0 and "-----END" not in text[start:]:
        is_key = KEY_HEADER.match(text[start : start + 60].encode(errors="replace"))
        is_growing = re.search(rf"[A-Za-z0-9+/]{{{KEY_LINE}}}", text[max(start, len(text) - KEY_GAP) :])
        if len(text) - start < (KEY_GAP if is_key else 50) or (is_key and is_growing):
            return len(text) - start
    return next((size for size in range(10, TELLING - 1, -1) if text.endswith("-----BEGIN "[:size])), 0)


def _in_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]
