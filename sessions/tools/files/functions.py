"""The `read`, `write` and `edit` host functions.

A change is worked out first, so that the person who approves it sees it, and lands only if the file is still what it
was worked out from. A session's changes to one file take turns.
"""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar
from weakref import WeakValueDictionary

import trio
from msgspec import Meta, Struct, structs

from protocol.content import ImageBlock
from protocol.events import Action
from sessions import images
from sessions.policy.decision import Decision
from sessions.system.contents import SMALL_BYTES
from sessions.tools.files import disk, editing, listing, mismatch, names, syntax
from sessions.tools.files.buffers import Buffers
from sessions.tools.files.disk import Location, locate, worded
from sessions.tools.files.staleness import CommandTimes, fingerprint
from sessions.tools.function import HostFunction, Shown, ToolContext, ToolError, authorize, performing

DIFF_BYTES = 8 << 10
APPROVAL_DIFF_BYTES = 256 << 10
IMAGE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a(?s:.{,2000}?)\0|RIFF(?s:....)WEBPVP8")

LineCount = Annotated[int, Meta(ge=0, le=1 << 53)]
Make = Callable[[bytes | None, bool], bytes]  # the new content, from the old and whether that is stale
T = TypeVar("T")

READ_DOC = f"""\
Read a file, or `limit` lines from line `offset` (the first is 1). The tool numbers the lines, and shows an image as \
an image; the function gives the plain text.

Paths are relative to the workspace. A byte order mark is dropped and a CRLF file reads with LF, unless `raw` is set; \
write and edit put both back. Bytes that are not UTF-8 read as U+FFFD. Binary files, and files over \
{disk.MOST_BYTES >> 20} MiB, are refused."""
WRITE_DOC = """\
Create or replace a file, and any missing folders. Refused if the file has changed since you last read it.

The write is atomic. An existing file keeps its mode and, unless `raw` is set, its byte order mark and CRLF endings."""
EDIT_DOC = """\
Replace `old` with `new` in a file. `old` must match exactly, and only once unless `all` is set.

Write both with LF: they match any line endings, and every other byte of the file stays as it is. `new` is literal, \
so `$1` and `$&` mean nothing."""


class Change(Struct):
    target: Location
    on_disk: bytes | None
    before: bytes | None  # with what an editor has not saved
    after: bytes
    action: Action
    breakage: str
    is_seen: bool  # whether the model knows all of `after`
    holds_secret: bool  # before the change


class Files:
    """One for each cached session, so that one's open approval holds up no other's change."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._buffers = Buffers()
        self.commands = CommandTimes()
        self.functions = (
            HostFunction("read", self.read, READ_DOC, direct=self.read_shown, reads_only=True),
            HostFunction("edit", self.edit, EDIT_DOC, direct=self.edit_shown),
            HostFunction("write", self.write, WRITE_DOC, direct=self.write_shown),
        )

    async def read(
        self,
        context: ToolContext,
        path: str,
        *,
        offset: LineCount = 1,
        limit: LineCount | None = None,
        raw: bool = False,
    ) -> str:
        def text(content: bytes) -> str:
            if IMAGE_START.match(content):
                raise ToolError("it is an image; `await image(path)` shows it")
            return editing.lines(editing.decode(content, raw), max(offset, 1), limit)

        return await self._reading(context, locate(context, path), text)

    async def read_shown(
        self, context: ToolContext, path: str, *, offset: LineCount = 1, limit: LineCount | None = None
    ) -> Shown:
        def shown(content: bytes) -> Shown | bytes:
            if IMAGE_START.match(content):
                return content
            page = listing.page(context.redact(editing.decode(content)), max(offset, 1), limit)
            is_lossy = "\ufffd" in page and not editing.is_utf8(content)
            return Shown(page + "\n[The file is not UTF-8: U+FFFD stands for its other bytes.]" * is_lossy)

        target = locate(context, path)
        result = await self._reading(context, target, shown)
        return result if isinstance(result, Shown) else Shown(f"[{target.shown}]", [await _fit(target, result)])

    async def image(self, context: ToolContext, path: str) -> ImageBlock:
        target = locate(context, path)
        return await _fit(target, await self._reading(context, target, bytes))

    async def write(self, context: ToolContext, path: str, text: str, *, raw: bool = False) -> None:
        _remind_of_breakage(context, await self._write(context, path, text, raw))

    async def write_shown(self, context: ToolContext, path: str, text: str) -> Shown:
        change = await self._write(context, path, text, raw=False)
        verb, size = "Created" if change.before is None else "Replaced", listing.counted(listing.length(text), "line")
        return Shown(f"{verb} {change.target.shown} ({size}). {change.breakage}".rstrip())

    async def edit(self, context: ToolContext, path: str, old: str, new: str, *, all: bool = False) -> None:
        _remind_of_breakage(context, await self._edit(context, path, old, new, all))

    async def edit_shown(self, context: ToolContext, path: str, old: str, new: str, *, all: bool = False) -> Shown:
        def shown() -> str:
            before, wanted, put = map(_with_lf, (editing.decode(change.before or b""), old, new))
            places = f" in {listing.counted(before.count(wanted), 'place')}" * all
            heading = f"Edited {change.target.shown}{places}. {change.breakage}".rstrip()
            if not may_see:
                return heading
            return f"{heading}\n{listing.changes(before, wanted, put, _readable(context, change.after))}".rstrip()

        change = await self._edit(context, path, old, new, all)
        may_see = context.policy.read(change.target.resolved, change.target.named).verdict == "allow"
        return Shown(await _work(shown, change.before, change.after))

    async def _reading(self, context: ToolContext, target: Location, use: Callable[[bytes], T]) -> T:
        await _authorize_read(context, target)
        await context.learn_secrets(target.resolved)
        with worded(f"cannot read {target.shown}"):
            content = await self._buffers.unsaved(context, target.resolved, on_disk := await _load(target))
            if content is None and (content := on_disk) is None:
                raise await _missing(context, target, "find it with `ls` or glob")
            result = await _work(partial(use, content), content)
        await _note_seen(context, target, content)
        return result

    async def _write(self, context: ToolContext, path: str, text: str, raw: bool) -> Change:
        def written(before: bytes | None, is_stale: bool) -> bytes:
            after = editing.encode(text, before, raw)
            if is_stale and after != before:
                raise ToolError("it has changed since you last read it, so nothing was written; read it again first")
            if before is None and (twin := _look_alike(context, target, names.look)):
                raise ToolError(f"that would make a second file whose name looks like that of {twin}")
            return after

        if path.endswith("/"):
            raise ToolError(f"cannot write {path[:200]}: that names a folder; write a file in it, or run mkdir")
        target = locate(context, path, creating=True)
        return await self._change(context, "write", target, written)

    async def _edit(self, context: ToolContext, path: str, old: str, new: str, everywhere: bool) -> Change:
        def edited(before: bytes | None, is_stale: bool) -> bytes:
            if before is None:
                raise _no_such_file(context, target, "use write to create it")
            return editing.replace(before, old, new, everywhere)

        target = locate(context, path)
        try:
            return await self._change(context, "edit", target, edited, not everywhere and len(new) <= SMALL_BYTES)
        except editing.Mismatch as error:
            content, explain = error.content, mismatch.several if error.ambiguous else mismatch.missing
            advice = await _in_thread(lambda: explain(_readable(context, content), _with_lf(old), _with_lf(new)))
            raise ToolError(f"cannot edit {target.shown}: {error}. {advice}") from None

    async def _change(
        self, context: ToolContext, verb: str, target: Location, make: Make, is_quick: bool = False
    ) -> Change:
        """`is_quick` says that `make` takes no time on a small file."""
        action = Action(context.action_id(), "edit", f"{verb} {target.shown}", target.resolved)
        async with self._locks.setdefault(target.resolved, trio.Lock()):
            decision = _judge(context, verb, target)
            unsaved = None
            if decision.verdict != "deny":
                try:
                    with worded(f"cannot {action.title}"):
                        change = await self._work_out(context, target, action, decision, make, is_quick)
                except (ToolError, editing.Mismatch):
                    if verb == "edit" or decision.verdict == "ask":
                        await _authorize_read(context, target)  # the error would tell what the file holds
                    raise
                if change.holds_secret:
                    decision = context.policy.write(target.resolved, target.named, holds_secret=True)
                action, unsaved = change.action, None if change.before == change.on_disk else change.before
                if verb == "write" and decision.verdict == "ask" and context.seen.get(target.resolved) is None:
                    await _note_seen(context, target, change.before or b"")  # the call may be parked, and run afresh
                if action.diff and action.diff.truncated:
                    reason = f"{decision.reason}; the change is too long to show whole"
                    decision = structs.replace(decision, reason=reason)
            async with performing(context, action, decision, unsaved):
                with worded(f"cannot {action.title}"):
                    await (self._land_through_editor if context.editor else _land)(context, change)
                if verb == "write" or change.is_seen:
                    await _note_seen(context, target, change.after)
        return change

    async def _work_out(
        self,
        context: ToolContext,
        target: Location,
        action: Action,
        decision: Decision,
        make: Make,
        is_quick: bool,
    ) -> Change:
        def work_out() -> Change:
            is_stale = before is not None and self.commands.is_stale(target.resolved, seen, before)
            after = make(before, is_stale)
            if len(after) > disk.MOST_BYTES:
                raise disk.TooLarge(disk.MOST_BYTES)
            editing.refuse_masking(before or b"", after, context.redact)
            limit = APPROVAL_DIFF_BYTES if decision.verdict == "ask" else DIFF_BYTES
            shown = structs.replace(action, diff=editing.excerpt(before, after, limit, context.redact))
            breakage = syntax.breakage(target.resolved, before, after)
            holds_secret = context.secrets.in_file(before or b"")
            return Change(target, on_disk, before, after, shown, breakage, not is_stale, holds_secret)

        await context.learn_secrets(target.resolved)
        on_disk, seen = await _load(target), context.seen.get(target.resolved)
        unsaved = await self._buffers.unsaved(context, target.resolved, on_disk, to_save=True)
        before = on_disk if unsaved is None else unsaved
        return await (_work(work_out, before) if is_quick and before else _in_thread(work_out))

    async def _land_through_editor(self, context: ToolContext, change: Change) -> None:
        path, on_disk = change.target.resolved, await _load(change.target)
        unsaved = await self._buffers.unsaved(context, path, on_disk)
        if on_disk not in (change.on_disk, change.before) or unsaved not in (None, change.before):
            raise disk.Changed
        if on_disk is None:  # its folder may be missing too
            await _land(context, structs.replace(change, on_disk=None))
            is_shown = await self._buffers.show(context, path, change.after)
        else:
            if not os.access(path, os.W_OK):
                raise PermissionError("it is read-only")
            is_shown = await self._buffers.show(context, path, change.after)
            saved = await _load(change.target)
            if saved == on_disk or (saved != change.after and editing.is_same_text(saved, change.after)):
                await _land(context, structs.replace(change, on_disk=saved))
            elif saved != change.after:
                if saved is None or not is_shown:
                    raise disk.Changed
                change.after = saved  # the editor formatted it
        self._buffers.note_saved(path, change.after, None if is_shown else change.before)


async def _in_thread(work: Callable[[], T]) -> T:
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True)


async def _work(work: Callable[[], T], *contents: bytes | None) -> T:
    """In a thread, unless the contents that it works on are small."""
    return work() if all(len(each or b"") <= SMALL_BYTES for each in contents) else await _in_thread(work)


async def _load(target: Location) -> bytes | None:
    await trio.lowlevel.checkpoint()
    try:
        return disk.load_if_present(target.resolved, SMALL_BYTES)
    except disk.TooLarge:
        return await _in_thread(partial(disk.load_if_present, target.resolved))


async def _note_seen(context: ToolContext, target: Location, content: bytes) -> None:
    context.seen.put(target.resolved, await _work(partial(fingerprint, content), content))


async def _fit(target: Location, content: bytes) -> ImageBlock:
    try:
        return await _in_thread(partial(images.fit, content))
    except ValueError as error:
        raise ToolError(f"cannot show {target.shown}: {error}") from None


async def _missing(context: ToolContext, target: Location, advice: str) -> ToolError:
    return await _in_thread(partial(_no_such_file, context, target, advice))


def _no_such_file(context: ToolContext, target: Location, advice: str) -> ToolError:
    twin = _look_alike(context, target, names.loose_look)
    return ToolError(f"no such file; {f'the name looks like that of {twin}' if twin else advice}")


def _look_alike(context: ToolContext, target: Location, key: Callable[[str], str]) -> str | None:
    path = names.look_alike(target.resolved, key)
    if path is None or context.policy.read(path).verdict == "deny":
        return None
    return names.spelled_out(disk.shown(context, path))


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _readable(context: ToolContext, content: bytes) -> str:
    return _with_lf(context.redact(editing.decode(content)))


def _remind_of_breakage(context: ToolContext, change: Change) -> None:
    if change.breakage:
        context.remind(f"You changed {change.target.shown}. {change.breakage}")


async def _authorize_read(context: ToolContext, target: Location) -> None:
    decision = context.policy.read(target.resolved, target.named)
    if decision.verdict != "allow":
        await authorize(context, Action(context.action_id(), "read", f"read {target.shown}", target.resolved), decision)


def _judge(context: ToolContext, verb: str, target: Location) -> Decision:
    reading = context.policy.read(target.resolved, target.named)
    if verb == "edit" and reading.verdict == "deny":
        return reading
    return context.policy.write(target.resolved, target.named)


async def _land(context: ToolContext, change: Change) -> None:
    path = change.target.resolved
    with disk.Replacement(path, change.on_disk, context.umask, context.policy.paths.state_dir) as replacement:
        await trio.to_thread.run_sync(replacement.stage, change.after)
        await trio.lowlevel.checkpoint_if_cancelled()
        # No other task runs from here on, so no other session's write can come between the check and the move.
        replacement.check()
        replacement.land()
