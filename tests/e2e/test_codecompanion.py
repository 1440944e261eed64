"""The exchanges of CodeCompanion, scripted: it keeps buffers, and reaches the daemon through `turnd acp`."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.support.acp import choose, said
from tests.support.client import blocks
from tests.support.commands import Editor
from tests.support.provider import Call, Calls, Js, Say

ASK = "session/request_permission"
RULES = blocks("Sharing `AGENTS.md`:\n\n---\nBe kind.\n\n---")


class CodeCompanion(Editor):
    """With `shows_unsaved`, it is set up as docs/editors.md says."""

    def __init__(self, turnd, shows_unsaved=True):
        self.unsaved, self.shows_unsaved = {}, shows_unsaved
        super().__init__(turnd)
        fs = {"readTextFile": True, "writeTextFile": True}
        info = {"name": "CodeCompanion.nvim", "version": "1.0.0"}
        self.call("initialize", protocolVersion=1, clientCapabilities={"fs": fs}, clientInfo=info)

    def read(self):
        message = super().read()
        if message.get("method", "").startswith("fs/"):
            self.write({"id": message["id"], "result": self._serve(**message["params"])})
        return message

    def _serve(self, path, content=None, **_):
        if content is not None:
            self.unsaved.pop(path, None)
            Path(path).write_text(content)
            return None
        on_disk = Path(path).read_text() if Path(path).exists() else ""
        return {"content": self.unsaved.get(path, on_disk) if self.shows_unsaved else on_disk}


@pytest.fixture
def poem(turnd):
    (turnd.workspace / "poem.txt").write_text("first\n")
    return turnd.workspace / "poem.txt"


def edit(old, new):
    return Call("edit", {"path": "poem.txt", "old": old, "new": new})


def test_an_approved_edit_to_an_unsaved_buffer_outlives_a_restart_and_is_resumed_and_undone(turnd, provider, poem):
    provider.script(Calls(("read", {"path": "poem.txt"}), text="Looking."), edit("first", "opening"), Say("Done."))
    link = turnd.root / "link"  # by which the editor knows the folder
    link.symlink_to(turnd.workspace)
    with closing(CodeCompanion(turnd)) as editor:
        editor.unsaved[str(link / "poem.txt")] = "first\nunsaved\n"
        prompt = editor.send("session/prompt", sessionId=editor.acp_session(link), prompt=RULES + blocks("Improve it"))
        request = editor.message(ASK)
        assert "unsaved" in provider.requests[1].tool_results[0]
        assert request["params"]["toolCall"]["content"][0]["newText"] == "opening\nunsaved\n"
        assert [option["kind"] for option in request["params"]["options"]].count("allow_always") == 1
        assert "`Always accept` allows `write(**)` in this session" in said(editor)
        turnd.connect().call("_turnd/shutdown", restart=True)
        choose(editor, editor.message(ASK, skip=1), "allow_once")
        assert editor.result(prompt)["stopReason"] == "end_turn"
        assert (editor.unsaved, poem.read_text()) == ({}, "opening\nunsaved\n")
        assert [message.get("method") for message in editor.messages].count("fs/write_text_file") == 1

    with closing(CodeCompanion(turnd)) as editor:
        editor.acp_session()
        [listed] = editor.call("session/list", cwd=str(turnd.workspace))["sessions"]
        assert listed["title"] == "Improve it"
        editor.call("session/load", sessionId=listed["sessionId"], cwd=str(turnd.workspace), mcpServers=[])
        assert said(editor, "user_message_chunk").endswith("---\nImprove it") and said(editor) == "Looking.\n\nDone."
        editor.call("session/prompt", sessionId=listed["sessionId"], prompt=RULES + blocks("/undo"))
        assert poem.read_text() == "first\nunsaved\n"


def test_no_buffer_is_overwritten_unseen_and_an_editor_may_leave(turnd, provider, poem):
    turnd.configure(top='mode = "auto"')
    provider.script(edit("first", "second"), Js("await ask('Which?', {choices: ['red', 'blue']})"))
    with closing(CodeCompanion(turnd, shows_unsaved=False)) as editor:
        editor.unsaved[str(poem)] = "precious\n"
        session = editor.acp_session()
        prompt = editor.prompt(session)
        question = editor.message(ASK)
        assert [option["optionId"] for option in question["params"]["options"]] == ["in_chat"]
        choose(editor, question, "in_chat")
        editor.result(prompt)
        assert (editor.unsaved, poem.read_text()) == ({str(poem): "precious\n"}, "second\n")

    provider.script(edit("second", "second, third"), Say("Alone."))
    with closing(turnd.connect(capabilities={"fs": {"readTextFile": True, "writeTextFile": True}})) as leaving:
        leaving.send("session/prompt", sessionId=session, prompt=blocks("go"))
        leaving.message("fs/read_text_file")
    assert "Edited" in provider.wait_for_requests(5).tool_results[-1]
    assert poem.read_text() == "second, third\n"
