"""Telling reasoning from the answer where a server sends both as content: `<think>…</think>`, then the answer.

Only a tag that opens the content counts, and the result does not depend on where the deltas end.
"""

from collections.abc import Callable

from sessions.providers.draft import Channel

TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "<thought>": "</thought>"}
MAX_LEADING_SPACE = 64


class ThinkTags:
    def __init__(self, say: Callable[[Channel, str], None]) -> None:
        self._say = say
        self._step: Callable[[str], None] = self._opening
        self._held = ""  # it may be the start of a tag
        self._closing_tag = ""

    def feed(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        if text:
            self._step(text)

    def flush(self) -> None:
        if self._held:
            self._say("thought" if self._closing_tag else "text", self._held)
            self._held = ""

    def _opening(self, text: str) -> None:
        start = text.lstrip()
        is_near = len(text) - len(start) <= MAX_LEADING_SPACE
        if is_near and (tag := next((tag for tag in TAGS if start.startswith(tag)), None)):
            self._step, self._closing_tag = self._thinking, TAGS[tag]
            self.feed(start.removeprefix(tag))
        elif is_near and any(tag.startswith(start) for tag in TAGS):
            self._held = text
        else:
            self._step = self._answering
            self.feed(text)

    def _thinking(self, text: str) -> None:
        thought, closed, rest = text.partition(self._closing_tag)
        if not closed and (start := text.rfind("<")) >= 0 and self._closing_tag.startswith(text[start:]):
            thought, self._held = text[:start], text[start:]
        if thought:
            self._say("thought", thought)
        if closed:
            self._step = self._between
            self.feed(rest)

    def _between(self, text: str) -> None:
        if answer := text.lstrip():
            self._step = self._answering
            self.feed(answer)

    def _answering(self, text: str) -> None:
        self._say("text", text)
