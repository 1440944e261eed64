"""An editor that is slow to answer for its buffers."""

import pytest
import trio

from daemon.acp.files import EditorFiles
from sessions.tools.files.functions import Files
from tests.support.tools import FakeContext


class SlowEditor:
    """The peer of an editor with one buffer. From its first request of `stalls_at` on, it only queues them."""

    def __init__(self, file, stalls_at):
        self.file, self.text, self.stalls_at, self.queue = file, file.read_text(), stalls_at, []

    def request(self, request_id, method, params, on_response):
        self.queue.append((params.get("content"), on_response))
        if method != self.stalls_at and len(self.queue) == 1:
            trio.lowlevel.current_trio_token().run_sync_soon(self.catch_up)

    def catch_up(self):
        while self.queue:
            written, on_response = self.queue.pop(0)
            if written is not None:
                self.file.write_text(written)
                self.text = written
            on_response({"result": {"content": self.text}})


@pytest.mark.parametrize("stalls_at", ["fs/read_text_file", "fs/write_text_file"])
async def test_it_is_waited_for_once_and_its_late_writes_end_at_the_newest_text(tmp_path, mock_clock, stalls_at):
    mock_clock.autojump_threshold = 0.1
    (file := tmp_path / "a").write_text("0\n")
    editor, files = SlowEditor(file, stalls_at), Files()
    abilities = {"readTextFile": True, "writeTextFile": True}
    buffers = EditorFiles(editor, "session", abilities, may_hide_unsaved=False)
    for number in range(3):
        context = FakeContext(tmp_path, "auto")
        context.editor = buffers
        await files.edit(context, "a", str(number), str(number + 1))
    assert (trio.current_time(), file.read_text()) == (5, "3\n")
    editor.stalls_at = None
    editor.catch_up()
    assert file.read_text() == "3\n"
    await files.edit(context, "a", "3", "4")
    assert (file.read_text(), editor.text) == ("4\n", "4\n")
