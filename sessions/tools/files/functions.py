"""The `read`, `write` and `edit` host functions.

A change is worked out first, so that the person who approves it sees it, and lands only if the file is still what it
was worked out from. A session's changes to one file take turns.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated
from weakref import WeakValueDictionary

import trio
from msgspec import Meta, Struct, structs

from protocol.events import Action
from sessions.policy.decision import Decision
from sessions.tools.files import disk, editing
from sessions.tools.files.disk import Target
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
_locks: trio.lowlevel.RunVar[WeakValueDictionary[tuple[str, str], trio.Lock]] = trio.lowlevel.RunVar("file locks")


class ReadOptions(Struct, rename="camel", forbid_unknown_fields=True):
    offset: LineCount = 1
    limit: LineCount | None = None
    raw: bool = False


class WriteOptions(Struct, rename="camel", forbid_unknown_fields=True):
    raw: bool = False


class EditOptions(Struct, rename="camel", forbid_unknown_fields=True):
    all: bool = False


async def read(context: ToolContext, path: str, options: ReadOptions | None = None) -> str:
    wanted = options or ReadOptions()
    target = locate(context, path)
    await _authorize_read(context, target)

    def text(limit: int) -> str:
        whole = editing.decode(disk.load(target.resolved, limit), wanted.raw)
        return editing.lines(whole, max(wanted.offset, 1), wanted.limit)

    await trio.lowlevel.checkpoint()
    with _failing_as("read", target):
        try:
            return text(SMALL_BYTES)
        except disk.TooLarge:
            return await trio.to_thread.run_sync(text, disk.MOST_BYTES, abandon_on_cancel=True)


async def write(context: ToolContext, path: str, text: str, options: WriteOptions | None = None) -> None:
    raw = bool(options and options.raw)
    await _change(context, "write", locate(context, path), lambda before: editing.encode(text, before, raw))


async def edit(context: ToolContext, path: str, old: str, new: str, options: EditOptions | None = None) -> None:
    def edited(before: bytes | None) -> bytes:
        if before is None:
            raise ToolError("no such file; use write to create it")
        return editing.replace(before, old, new, bool(options and options.all))

    await _change(context, "edit", locate(context, path), edited)


def locate(context: ToolContext, path: str) -> Target:
    return disk.locate(context.workspace, context.policy.paths.home, path)


async def _authorize_read(context: ToolContext, target: Target) -> None:
    decision = context.policy.read(target.resolved, target.named)
    if decision.verdict != "allow":
        await authorize(context, Action(new_action_id(), "read", f"read {target.shown}", target.resolved), decision)


async def _change(context: ToolContext, verb: str, target: Target, make: Callable[[bytes | None], bytes]) -> None:
    def work_out(decision: Decision) -> tuple[bytes | None, bytes, Action]:
        before = disk.load_if_present(target.resolved)
        after = make(before)
        if len(after) > disk.MOST_BYTES:
            raise disk.TooLarge(disk.MOST_BYTES)
        diff = editing.excerpt(before, after, APPROVAL_DIFF_BYTES if decision.verdict == "ask" else DIFF_BYTES)
        return before, after, structs.replace(action, diff=diff)

    action = Action(new_action_id(), "edit", f"{verb} {target.shown}", target.resolved)
    async with _lock_for(context, target):
        decision = _judge(context, verb, target)
        if decision.verdict != "deny":
            try:
                with _failing_as(verb, target):
                    before, after, action = await trio.to_thread.run_sync(work_out, decision, abandon_on_cancel=True)
            except ToolError:
                if decision.verdict == "ask":
                    await _authorize_read(context, target)  # "not found" would tell what the file holds
                raise
            if action.diff and action.diff.truncated:
                decision = structs.replace(decision, reason=f"{decision.reason}; the change is too long to show whole")
        async with performing(context, action, decision):
            with _failing_as(verb, target):
                await _land(context, target.resolved, before, after)


def _judge(context: ToolContext, verb: str, target: Target) -> Decision:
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


def _lock_for(context: ToolContext, target: Target) -> trio.Lock:
    """Each session has its own, so that one's open approval holds up no other."""
    locks = _locks.get(WeakValueDictionary())
    _locks.set(locks)
    return locks.setdefault((context.session_id, target.resolved), trio.Lock())


@contextmanager
def _failing_as(verb: str, target: Target) -> Iterator[None]:
    what = f"cannot {verb} {target.shown}"
    with disk.worded(what):
        try:
            yield
        except ToolError as error:
            raise ToolError(f"{what}: {error}") from None


FUNCTIONS = (
    HostFunction(
        "read",
        read,
        "Read a text file: all of it, or `limit` lines from line `offset` (the first is 1).\n\n"
        "Paths are relative to the workspace. A byte order mark is dropped and a CRLF file reads with LF, unless "
        "`raw` is set; write and edit put both back. Bytes that are not UTF-8 read as U+FFFD. Binary files, and files "
        f"over {disk.MOST_BYTES >> 20} MiB, are refused.",
    ),
    HostFunction(
        "write",
        write,
        "Create or replace a file, and any missing folders.\n\n"
        "The write is atomic. An existing file keeps its mode and, unless `raw` is set, its byte order mark and CRLF "
        "endings.",
    ),
    HostFunction(
        "edit",
        edit,
        "Replace `old` with `new` in a file. `old` must match exactly, and only once unless `all` is set.\n\n"
        "Write both with LF: they match any line endings, and every other byte of the file stays as it is. `new` is "
        "literal, so `$1` and `$&` mean nothing.",
    ),
)
