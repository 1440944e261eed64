"""Reading and changing a file through the editor that has it open.

A change goes to the buffer as the whole new text, which does no harm if it arrives twice, and then to the disk, where
commands see it. Without an answer from the editor, the disk alone is used.
"""

from collections import Counter
from collections.abc import Awaitable, Sequence
from typing import TypeVar

import trio

from protocol.events import Notice
from sessions.tools.files import editing
from sessions.tools.files.disk import is_in_temp
from sessions.tools.function import ToolContext, ToolError

ANSWER_SECONDS = 5  # an editor may format the file as it saves it
MOST_BYTES = 4 << 20

T = TypeVar("T")


class Buffers:
    """One for each cached session."""

    def __init__(self) -> None:
        self._saved: dict[str, set[int]] = {}  # by path: hashes of texts that hold nothing unsaved
        self._loaded: dict[str, int] = {}  # by path: the hash of the last text that both buffer and disk had

    async def unsaved(
        self, context: ToolContext, path: str, on_disk: bytes | None, to_save: bool = False
    ) -> bytes | None:
        """The buffer, in the form that the file has on disk, if it holds changes that the user has not saved.

        If the caller is `to_save` it, raises ToolError where that would take back a command's change.
        """
        if context.editor is None or not self._takes(context, path, on_disk or b""):
            return None
        text = await self._answer(context, context.editor.read(path))
        if text is None or (not text and on_disk is None):  # some editors call a missing file empty
            return None
        if text and (on_disk or b"").endswith(b"\n") and not text.endswith("\n"):  # and some drop the last LF
            text += "\n"
        in_buffer = editing.encode(text, on_disk)
        if editing.is_same_text(on_disk, in_buffer):
            self.note_saved(path, on_disk)
        # A buffer that was not reloaded after a command changed the file is behind the disk, not ahead of it.
        if hash(editing.unmarked(in_buffer)) in self._saved.get(path, ()):
            return None
        if self._loaded.get(path) == hash(editing.unmarked(on_disk or b"")):
            return in_buffer
        if not (earlier := await context.earlier_contents(path)):
            return in_buffer
        from_disk, *from_earlier = await trio.to_thread.run_sync(_distances, in_buffer, [on_disk or b"", *earlier])
        if from_disk and not min(from_earlier):
            return None
        if to_save and min(from_earlier) < from_disk:
            raise ToolError(
                f"the editor has unsaved text in {path} that lacks a later change on disk, so nothing was written; "
                "ask the user to save or reload the file"
            )
        return in_buffer

    async def show(self, context: ToolContext, path: str, content: bytes) -> bool:
        """Put `content` in the buffer. Returns whether the editor did; it may have saved the file too."""
        if context.editor is None or not self._takes(context, path, content):
            return False
        return bool(await self._answer(context, context.editor.write(path, editing.decode(content))))

    def note_saved(self, path: str, content: bytes | None, behind: bytes | None = None) -> None:
        """`behind` is the text before a change that the editor was not shown. Its buffer may be older still."""
        if behind is None:
            self._loaded[path] = hash(editing.unmarked(content or b""))
        earlier = set() if behind is None else self._saved.get(path, set())
        self._saved[path] = earlier | {hash(editing.unmarked(each)) for each in (content, behind) if each is not None}

    def _takes(self, context: ToolContext, path: str, content: bytes) -> bool:
        if is_in_temp(context, path):
            return False
        return len(content) <= MOST_BYTES and editing.is_utf8(content)

    async def _answer(self, context: ToolContext, request: Awaitable[T]) -> T | None:
        with trio.move_on_after(ANSWER_SECONDS):
            return await request
        context.emit(Notice(f"The editor has not answered in {ANSWER_SECONDS} s: files are used as they are on disk."))
        return None


def _distances(text: bytes, others: Sequence[bytes]) -> list[int]:
    """In lines that only one of the two has. Only the same text is at 0."""

    def plain(content: bytes) -> bytes:
        return editing.unmarked(content).removesuffix(b"\n")

    text, distances = plain(text), []
    for other in map(plain, others):
        counts = Counter(line for line in text.split(b"\n"))  # a generator lets other threads run
        counts.subtract(other.split(b"\n"))
        distances.append(sum(map(abs, counts.values())) + (other != text))
    return distances
