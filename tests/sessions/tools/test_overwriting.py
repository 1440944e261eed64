"""What a write or an edit must not destroy, on disk or in an editor."""

import errno
import os
import signal
import sys
import unicodedata

import pytest
import trio
from trio.testing import MockClock

from sessions.tools.files.functions import Files
from sessions.tools.function import ToolError
from tests.support.tools import FakeContext


@pytest.fixture
def file(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/a").write_text("one\n")
    return tmp_path / "work/a"


@pytest.fixture
def auto(file):
    return FakeContext(file.parent, "auto")


async def test_a_write_over_what_the_session_has_not_seen_is_refused_until_it_reads_again(file, auto):
    await Files().read(auto, "a")
    file.write_text("one\nmine\n")
    with pytest.raises(ToolError, match=r"changed since you last read it.*read it again"):
        await Files().write(auto, "a", "two\n")
    await Files().edit(auto, "a", "one", "two")  # it keeps the user's line, but does not show all of the file
    with pytest.raises(ToolError, match="changed since"):
        await Files().write(auto, "a", "three\n")
    assert await Files().read(auto, "a") == "two\nmine\n"
    await Files().edit(auto, "a", "two", "three")
    await Files().write(auto, "a", "four\n")
    await Files().write(auto, "a", "five\n")
    file.unlink()
    await Files().write(auto, "a", "six\n")


@pytest.mark.parametrize(
    ("command", "by_the_user", "is_refused"),
    [
        ("echo 'f( 1 );' > a", None, False),
        ("echo 'f(2)' > a", None, True),
        ("true", "f( 1 );", True),
        ("touch a", None, False),
    ],
)
async def test_only_the_sessions_own_formatter_needs_no_second_read(workshop, command, by_the_user, is_refused):
    context, file = workshop.context(), workshop.workspace / "a"
    await workshop.call("write", "a", "f(1)", context=context)
    await workshop.call("sh", command, context=context)
    if by_the_user:
        file.write_text(by_the_user)
        os.utime(file, (0, file.stat().st_mtime + 1))
    shown = await workshop.toolbox.call_direct(context, "write", '{"path": "a", "text": "new"}')
    assert (shown.failed, file.read_text() != "new") == (is_refused, is_refused)


async def test_an_edit_reaches_every_name_of_a_file(file, auto):
    os.link(file, file.with_name("b"))
    await Files().edit(auto, "a", "one", "1")
    assert (file.with_name("b").read_text(), sorted(os.listdir(file.parent))) == ("1\n", ["a", "b"])


@pytest.mark.parametrize(("old", "new", "cause"), [("x", "語", "two encodings"), ("\\", "/", "within a character")])
async def test_a_file_in_another_encoding_is_never_garbled(file, auto, old, new, cause):
    file.write_bytes("表 = x\n".encode("shift_jis"))
    with pytest.raises(ToolError, match=cause):
        await Files().edit(auto, "a", old, new)
    await Files().edit(auto, "a", "x", "y")
    assert file.read_text("shift_jis") == "表 = y\n"


@pytest.mark.parametrize(
    ("real", "typed"),
    [("9.41\u202fAM.txt", "9.41 AM.txt"), (unicodedata.normalize("NFD", "café/a"), "café/a")],
)
async def test_a_name_that_only_looks_right_is_answered_with_the_real_one(file, auto, real, typed):
    (file.parent / real).parent.mkdir(exist_ok=True)
    (file.parent / real).write_text("x")
    files = Files()
    for call in (files.read(auto, typed), files.edit(auto, typed, "x", "y"), files.write(auto, typed, "y")):
        with pytest.raises(ToolError, match=real) as raised:
            await call
        assert ascii(real)[1:-1] in str(raised.value)
    assert not (file.parent / typed).exists()


KILLED_WRITER = """
import os, sys
from sessions.tools.files.disk import Replacement
setattr(os, sys.argv[3], lambda *_, **__: os.kill(os.getpid(), 9))
with Replacement(sys.argv[1], b"one\\n", spare=sys.argv[2]) as replacement:
    replacement.stage(b"two")
    replacement.land()
"""


@pytest.mark.parametrize("step", ["fsync", "replace"])
async def test_a_kill_during_a_write_leaves_the_old_file_and_nothing_beside_it(file, tmp_path, step):
    process = await trio.run_process([sys.executable, "-c", KILLED_WRITER, file, tmp_path, step], check=False)
    assert (process.returncode, os.listdir(file.parent), file.read_text()) == (-signal.SIGKILL, ["a"], "one\n")


async def test_a_file_system_without_unnamed_files_is_written_too(file, auto, monkeypatch):
    def open_named_only(path, flags, *rest, real=os.open, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "not supported")
        return real(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", open_named_only)
    await Files().write(auto, "a", "two")
    assert (os.listdir(file.parent), file.read_text()) == (["a"], "two")


@pytest.mark.parametrize("umask", [0o077, 0o002])
async def test_new_files_and_folders_follow_the_clients_umask(file, auto, umask):
    auto.umask = umask
    await Files().write(auto, "d/b", "")
    assert [(file.parent / name).stat().st_mode & 0o777 for name in ("d", "d/b")] == [0o777 & ~umask, 0o666 & ~umask]


class Editor:
    """Has one buffer. `on_write` is what it does beside changing that."""

    def __init__(self, file, text, on_write=None):
        self.file, self.text, self.on_write = file, text, on_write

    async def read(self, path):
        return self.text if path == str(self.file) else None

    async def write(self, path, text):
        if self.on_write == "hangs":
            await trio.sleep_forever()
        if self.on_write == "leaves":
            self.text = None
            return False
        self.text = text
        if self.on_write == "saves":
            self.file.write_text(text)
        return True


@pytest.mark.parametrize("on_write", [None, "saves", "leaves", "hangs"])
def test_edits_keep_unsaved_text_and_reach_the_disk_once_whatever_the_editor_does(file, auto, on_write):
    async def edit_twice():
        files = Files()
        assert await files.read(auto, "a") == "one\nunsaved\n"
        await files.edit(auto, "a", "one", "one more")
        later = FakeContext(file.parent, "auto")
        later.editor = auto.editor
        await files.edit(later, "a", "more", "more still")

    file.write_bytes(b"one\r\n")
    auto.editor = Editor(file, "one\nunsaved\n", on_write)
    trio.run(edit_twice, clock=MockClock(autojump_threshold=0.05))
    assert file.read_bytes() == b"one more still\r\nunsaved\r\n"
    assert on_write in ("leaves", "hangs") or auto.editor.text == "one more still\nunsaved\n"


async def test_text_typed_since_a_read_or_during_an_approval_is_not_overwritten(file):
    def type_and_approve():
        context.editor.text += "more\n"
        return "allow_once"

    files, context = Files(), FakeContext(file.parent, answers=[type_and_approve])
    context.editor = Editor(file, "one\n")
    await files.read(context, "a")
    with pytest.raises(ToolError, match="changed meanwhile"):
        await files.edit(context, "a", "one", "two")
    with pytest.raises(ToolError, match="changed since"):
        await files.write(context, "a", "two\n")
    assert (context.editor.text, file.read_text()) == ("one\nmore\n", "one\n")


async def test_a_buffer_that_is_behind_the_disk_does_not_undo_a_commands_change(file, auto):
    files, auto.editor = Files(), Editor(file, "one\n")
    await files.read(auto, "a")
    file.write_text("one\ngenerated\n")
    await files.edit(auto, "a", "one", "two")
    assert file.read_text() == auto.editor.text == "two\ngenerated\n"
