"""The `read`, `write` and `edit` host functions.

A change is worked out first, so that the person who approves it sees it, and lands only if the file is still what it
was worked out from. A session's changes to one file take turns.
"""

import hashlib
from collections.abc import Callable
from typing import Annotated
from weakref import WeakValueDictionary

import trio
from msgspec import Meta, structs

from protocol.events import Action
from sessions.policy.decision import Decision
from sessions.tools.files import disk, editing
from sessions.tools.files.disk import Location, locate, worded
from sessions.tools.function import (
    FileChange,
    HostFunction,
    ToolContext,
    ToolError,
    authorize,
    new_action_id,
    performing,
)

SMALL_BYTES = 128 << 10  # reading this much takes less than handing it to a thread
DIFF_BYTES = 8 << 10
APPROVAL_DIFF_BYTES = 256 << 10

LineCount = Annotated[int, Meta(ge=0, le=1 << 53)]

READ_DOC = f"""\
Read a text file: all of it, or `limit` lines from line `offset` (the first is 1).

Paths are relative to the workspace. A byte order mark is dropped and a CRLF file reads with LF, unless `raw` is set; \
write and edit put both back. Bytes that are not UTF-8 read as U+FFFD. Binary files, and files over \
{disk.MOST_BYTES >> 20} MiB, are refused."""
WRITE_DOC = """\
Create or replace a file, and any missing folders.

The write is atomic. An existing file keeps its mode and, unless `raw` is set, its byte order mark and CRLF endings."""
EDIT_DOC = """\
Replace `old` with `new` in a file. `old` must match exactly, and only once unless `all` is set.

Write both with LF: they match any line endings, and every other byte of the file stays as it is. `new` is literal, \
so `$1` and `$&` mean nothing."""


async def read(
    context: ToolContext, path: str, *, offset: LineCount = 1, limit: LineCount | None = None, raw: bool = False
) -> str:
    target = locate(context, path)
    await _authorize_read(context, target)

    def text(most_bytes: int) -> str:
        return editing.lines(editing.decode(disk.load(target.resolved, most_bytes), raw), max(offset, 1), limit)

    await trio.lowlevel.checkpoint()
    with worded(f"cannot read {target.shown}"):
        try:
            return text(SMALL_BYTES)
        except disk.TooLarge:
            return await trio.to_thread.run_sync(text, disk.MOST_BYTES, abandon_on_cancel=True)


class Files:
    """One for each cached session, so that one's open approval holds up no other's change."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self.functions = (
            HostFunction("read", read, READ_DOC),
            HostFunction("write", self.write, WRITE_DOC),
            HostFunction("edit", self.edit, EDIT_DOC),
        )

    async def write(self, context: ToolContext, path: str, text: str, *, raw: bool = False) -> None:
        target = locate(context, path)
        async with self._locks.setdefault(target.resolved, trio.Lock()):
            await _change(context, "write", target, lambda before: editing.encode(text, before, raw))

    async def edit(self, context: ToolContext, path: str, old: str, new: str, *, all: bool = False) -> None:
        def edited(before: bytes | None) -> bytes:
            if before is None:
                raise ToolError("no such file; use write to create it")
            return editing.replace(before, old, new, all)

        target = locate(context, path)
        async with self._locks.setdefault(target.resolved, trio.Lock()):
            await _change(context, "edit", target, edited)


async def _authorize_read(context: ToolContext, target: Location) -> None:
    decision = context.policy.read(target.resolved, target.named)
    if decision.verdict != "allow":
        await authorize(context, Action(new_action_id(), "read", f"read {target.shown}", target.resolved), decision)


async def _change(context: ToolContext, verb: str, target: Location, make: Callable[[bytes | None], bytes]) -> None:
    def work_out(decision: Decision) -> tuple[bytes | None, bytes, Action]:
        before = disk.load_if_present(target.resolved)
        after = make(before)
        if len(after) > disk.MOST_BYTES:
            raise disk.TooLarge(disk.MOST_BYTES)
        limit = APPROVAL_DIFF_BYTES if decision.verdict == "ask" else DIFF_BYTES
        return before, after, structs.replace(action, diff=editing.excerpt(before, after, limit, context.redact))

    action = Action(new_action_id(), "edit", f"{verb} {target.shown}", target.resolved)
    decision = _judge(context, verb, target)
    if decision.verdict != "deny":
        try:
            with worded(f"cannot {action.title}"):
                before, after, action = await trio.to_thread.run_sync(work_out, decision, abandon_on_cancel=True)
        except ToolError:
            if decision.verdict == "ask":
                await _authorize_read(context, target)  # "not found" would tell what the file holds
            raise
        if action.diff and action.diff.truncated:
            decision = structs.replace(decision, reason=f"{decision.reason}; the change is too long to show whole")
    async with performing(context, action, decision):
        with worded(f"cannot {action.title}"):
            await _land(context, target.resolved, before, after)


def _judge(context: ToolContext, verb: str, target: Location) -> Decision:
    reading = context.policy.read(target.resolved, target.named)
    if verb == "edit" and reading.verdict == "deny":
        return reading
    return context.policy.write(target.resolved, target.named)


async def _land(context: ToolContext, path: str, before: bytes | None, after: bytes) -> None:
    def stage() -> str:
        replacement.stage(after)
        return hashlib.sha256(after).hexdigest()

    with disk.Replacement(path, before) as replacement:
        digest = await trio.to_thread.run_sync(stage)
        record = await context.prepare_record(FileChange(path, before, digest))
        await trio.lowlevel.checkpoint_if_cancelled()
        # No other task runs from here on, so no other session's write can come between the check and the move.
        replacement.check()
        record()
        replacement.land()
