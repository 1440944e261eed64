"""Shortening long output to its head and tail, with the cut stated."""

import codecs
from collections.abc import Callable

from sandbox.output import HeadAndTail


def clip(text: str, limit: int, hint: str = "") -> str:
    """Keep `limit` characters of `text` around a line that says how many were cut, and `hint`."""
    if len(text) <= limit:
        return text
    head = limit // 2
    return _joined(text[:head], f"{len(text) - limit:,} characters", hint, text[len(text) - (limit - head) :])


def _joined(head: str, amount: str, hint: str, tail: str) -> str:
    return f"{head}\n[... {amount} cut{'; ' if hint else ''}{hint} ...]\n{tail}"


class Capture(HeadAndTail):
    """A stream of bytes that is read in instalments."""

    def take(self, more_to_come: bool = False, mend: Callable[[str, str], tuple[str, str]] | None = None) -> str:
        """What has come since the last call. With more to come, half a character waits for its other half.

        `mend` gets the text on either side of a cut.
        """
        head, tail, cut = self._head, self._tail, self._cut
        ending = tail if cut else head + tail
        text, used = codecs.utf_8_decode(ending, "replace", not more_to_come)
        self._head, self._tail, self._cut = ending[used:], bytearray(), 0
        if not cut:
            return text
        start = head.decode(errors="replace").removesuffix("\ufffd")
        start, text = mend(start, text.lstrip("\ufffd")) if mend else (start, text)
        return _joined(start, f"{cut:,} bytes", "redirect it to a file to keep it all", text)

    def put_back(self, text: str) -> None:
        """Right after `take`, for an ending that should wait for what follows."""
        rest, self._head = self._head, bytearray()
        self.add(text.encode() + rest)

    def save(self) -> tuple[bytes, int, bytes]:
        return bytes(self._head), self._cut, bytes(self._tail)

    def restore(self, saved: tuple[bytes, int, bytes]) -> None:
        self._head, self._cut, self._tail = bytearray(saved[0]), saved[1], bytearray(saved[2])
