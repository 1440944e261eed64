import os

import pytest
import trio

from sessions.tools.files import disk
from sessions.tools.files.functions import Files
from sessions.tools.function import ToolError
from tests.support.tools import FakeContext, with_rules

BOM = b"\xef\xbb\xbf"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def auto(work):
    return FakeContext(work, "auto")


async def test_a_read_in_the_workspace_is_free_and_silent(work):
    (work / "a").write_text("café\n")
    context = FakeContext(work, "plan")
    assert await Files().read(context, "a") == "café\n"
    assert context.events == context.approvals == []


@pytest.mark.parametrize(
    ("offset", "limit", "text"),
    [(2, 1, "b\u2028\n"), (0, 1, "a\n"), (2, None, "b\u2028\nc"), (3, 9, "c"), (4, 1, ""), (1, 0, "")],
)
async def test_read_takes_a_range_of_lines(work, auto, offset, limit, text):
    (work / "a").write_text("a\nb\u2028\nc")
    assert await Files().read(auto, "a", offset=offset, limit=limit) == text


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (os.mkdir, "it is a folder"),
        (os.mkfifo, "not a regular file"),
        (lambda path: os.symlink(path, path), "not a regular file"),
        (lambda path: path.write_text("text", encoding="utf-16"), "UTF-16"),
        (lambda path: (path.touch(), os.truncate(path, disk.MOST_BYTES + 1)), "32 MiB"),
    ],
)
async def test_what_cannot_be_read_is_refused_with_the_cause(work, auto, make, cause):
    make(work / "a")
    with pytest.raises(ToolError, match=f"cannot read a: .*{cause}"):
        await Files().read(auto, "a")


async def test_a_device_is_neither_read_nor_replaced(work):
    os.mkfifo(work / "pipe")
    context = FakeContext(work, "yolo")
    with pytest.raises(ToolError, match="not a regular file"):
        await Files().read(context, "/dev/zero")
    with pytest.raises(ToolError, match="not a regular file"):
        await Files().write(context, "pipe", "x")


async def test_a_large_file_is_read_and_edited_with_a_small_diff(work, auto):
    half = "line\n" * 200_000
    (work / "a").write_text(half + "old\n" + half)
    await Files().edit(auto, "a", "old", "new")
    assert await Files().read(auto, "a") == half + "new\n" + half
    diff = auto.events[0].action.diff
    assert (diff.line, diff.new_text) == (199_998, "line\n" * 3 + "new\n" + "line\n" * 3)


async def test_write_makes_folders_and_shows_as_an_action(work, auto):
    await Files().write(auto, "d/e/a", "text")
    started, ended = auto.events
    assert (work / "d/e/a").read_text() == "text"
    assert os.listdir(work / "d/e") == ["a"]
    assert (started.action.kind, started.action.path) == ("edit", str(work / "d/e/a"))
    assert (started.action.diff.old_text, started.action.diff.new_text) == (None, "text")
    assert (ended.failed, auto.syncs) == (False, 1)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\nc\r\n", b"a\r\nx\r\nb\r\nc\r\n"),
        (BOM + b"a\r\nb\r\nc", BOM + b"a\r\nx\r\nb\r\nc"),
        (b"z\na\r\nb\nc\r\n", b"z\na\r\nx\nb\nc\r\n"),
        (b"z\r\na\nb\r\nc\n", b"z\r\na\nx\r\nb\r\nc\n"),
        (b"caf\xe9\na\nb\nc", b"caf\xe9\na\nx\nb\nc"),
    ],
    ids=["crlf", "bom", "mixed", "mixed the other way", "not utf-8"],
)
async def test_edit_with_lf_text_keeps_all_other_bytes_and_the_mode(work, auto, before, after):
    (work / "a").write_bytes(before)
    (work / "a").chmod(0o751)
    await Files().edit(auto, "a", "a\nb\nc", "a\nx\nb\nc")
    assert (work / "a").read_bytes() == after
    assert (work / "a").stat().st_mode & 0o777 == 0o751


async def test_a_windows_file_reads_as_a_clean_one_and_is_written_back_as_it_was(work, auto):
    (work / "a").write_bytes(BOM + b"a\r\nb\r\n")
    assert await Files().read(auto, "a") == "a\nb\n"
    assert await Files().read(auto, "a", raw=True) == "\ufeffa\r\nb\r\n"
    await Files().write(auto, "a", "a\nb\nc\n")
    assert (work / "a").read_bytes() == BOM + b"a\r\nb\r\nc\r\n"
    await Files().write(auto, "a", "a\n", raw=True)
    assert (work / "a").read_bytes() == b"a\n"


async def test_writing_back_a_lossy_read_is_refused(work, auto):
    (work / "a").write_bytes(b"caf\xe9")
    with pytest.raises(ToolError, match="not UTF-8"):
        await Files().write(auto, "a", await Files().read(auto, "a"))
    assert (work / "a").read_bytes() == b"caf\xe9"


@pytest.mark.parametrize(
    ("path", "old", "cause"),
    [
        ("a", "z", "not found"),
        ("a", "x", "occurs 2 times"),
        ("a", "", "empty"),
        ("b", "x", "no such"),
        ("\0", "x", "path"),
    ],
)
async def test_an_edit_that_cannot_apply_says_why_without_asking(work, path, old, cause):
    (work / "a").write_text("x x")
    context = FakeContext(work)
    with pytest.raises(ToolError, match=cause):
        await Files().edit(context, path, old, "y")
    assert context.approvals == []


async def test_an_approval_shows_the_whole_change(work):
    (work / "a").write_text("x\n" + "line\n" * 10_000 + "x\n")
    context = FakeContext(work, answers=["allow_once"])
    await Files().edit(context, "a", "x", "$&", all=True)
    [(action, decision)] = context.approvals
    assert action.diff.new_text == (work / "a").read_text() == "$&\n" + "line\n" * 10_000 + "$&\n"
    assert decision.rules == ("write(**)",)


@pytest.mark.parametrize("mode", ["plan", "ask"])
async def test_a_refused_write_leaves_no_trace(work, mode):
    context = FakeContext(work, mode)
    with pytest.raises(ToolError, match="denied"):
        await Files().write(context, "d/a", "x")
    assert os.listdir(work) == []
    assert context.events[-1].failed


async def test_a_file_saved_while_its_edit_waits_for_approval_is_not_overwritten(work):
    def save_and_approve():
        (work / "a").write_text("old, and mine")
        return "allow_once"

    (work / "a").write_text("old")
    context = FakeContext(work, answers=[save_and_approve])
    with pytest.raises(ToolError, match="changed meanwhile"):
        await Files().edit(context, "a", "old", "new")
    assert (work / "a").read_text() == "old, and mine"
    assert os.listdir(work) == ["a"]


async def test_a_folder_that_becomes_a_symlink_during_approval_is_not_followed(work, tmp_path):
    def link_and_approve():
        os.symlink(tmp_path, work / "d")
        return "allow_once"

    with pytest.raises(ToolError, match="cannot write d/a"):
        await Files().write(FakeContext(work, answers=[link_and_approve]), "d/a", "x")
    assert os.listdir(tmp_path) == ["work"]


@pytest.mark.parametrize("mode", ["ask", "auto"])
async def test_concurrent_edits_of_one_file_all_land(work, mode):
    (work / "a").write_text("".join(f"<{n}>" for n in range(20)))
    context = FakeContext(work, mode, answers=["allow_once"] * 20)
    files = Files()
    async with trio.open_nursery() as nursery:
        for n in range(20):
            nursery.start_soon(files.edit, context, "a", f"<{n}>", f"[{n}]")
    assert (work / "a").read_text() == "".join(f"[{n}]" for n in range(20))


async def test_an_open_approval_does_not_hold_up_another_session(work, auto):
    async def let_the_other_write():
        await Files().write(auto, "a", "theirs")
        return "allow_once"

    waiting = FakeContext(work, answers=[let_the_other_write])
    with pytest.raises(ToolError, match="changed meanwhile"):
        await Files().write(waiting, "a", "mine")
    assert (work / "a").read_text() == "theirs"


async def test_a_symlink_out_of_the_workspace_asks_naming_the_resolved_path(work, tmp_path):
    (tmp_path / "outside").write_text("old")
    os.symlink(tmp_path / "outside", work / "link")
    context = FakeContext(work, "auto", answers=["allow_once", "allow_once"])
    assert await Files().read(context, "link") == "old"
    await Files().write(context, "link", "new")
    assert [action.path for action, _ in context.approvals] == [str(tmp_path / "outside")] * 2
    assert all(str(tmp_path / "outside") in action.title for action, _ in context.approvals)
    assert (work / "link").is_symlink()
    assert (tmp_path / "outside").read_text() == "new"


async def test_edit_tells_nothing_about_a_file_that_may_not_be_read(work, tmp_path):
    for path in (work / ".env", tmp_path / "outside"):
        path.write_text("secret")
        with pytest.raises(ToolError, match="denied"):
            await Files().edit(FakeContext(work, "auto", with_rules(deny=["read(.env)"])), str(path), "guess", "x")
