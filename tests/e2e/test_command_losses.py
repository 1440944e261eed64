"""What a command has done outlives a crash of the daemon, and an editor that has not noticed it."""

import subprocess

import pytest

from tests.support.client import until
from tests.support.provider_replies import Call, Say

pytestmark = pytest.mark.needs("bwrap", "git")
GIT = "git -c user.name=t -c user.email=t@example.com"


def test_a_stash_outlives_a_crash_and_the_next_command_says_so(turnd):
    def run(line):
        return subprocess.run(line, shell=True, cwd=turnd.workspace, env=turnd.env, capture_output=True).stdout

    run(f"git init -q; echo one > file; git add .; {GIT} commit -qm one; echo unsaved > file")
    turnd.provider.script(Call("sh", {"command": f"{GIT} stash && touch started && sleep 60; git stash pop"}))
    client = turnd.connect()
    client.submit(session := client.session(), "go", mode="auto")
    until((turnd.workspace / "started").exists)
    turnd.kill()
    turnd.start()
    until(lambda: run("git stash list"))
    (client := turnd.connect()).call("_turnd/attach", sessionId=session)
    told = client.eval(session, "console.log((await sh('git stash pop -q')).stderr)", mode="auto").output
    assert ("the daemon died" in told, run("cat file")) == (True, b"unsaved\n")


def test_an_edit_never_takes_back_a_change_that_the_editor_has_not_loaded(turnd):
    buffers = {"behind": "old\nx\n", "typed-behind": "old\nx\ntyped\n", "typed-since": "new\nx\ntyped\n"}
    for name in buffers:
        (turnd.workspace / name).write_text("old\nx\n")
    edits = [Call("edit", {"path": name, "old": "x", "new": "y"}) for name in buffers]
    turnd.provider.script(Call("sh", {"command": "sed -i s/old/new/ *"}), *edits, Say("done"))
    editor = turnd.connect(capabilities={"fs": {"readTextFile": True, "writeTextFile": True}})
    session = editor.acp_session()
    editor.call("session/set_mode", sessionId=session, modeId="auto")
    prompt = editor.send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
    while "method" in (message := editor.read()) or message["id"] != prompt:
        if message.get("method", "").startswith("fs/"):
            name = message["params"]["path"].rpartition("/")[2]
            buffers[name] = message["params"].get("content", buffers[name])
            editor.write({"id": message["id"], "result": {"content": buffers[name]}})
    assert [(turnd.workspace / name).read_text() for name in buffers] == ["new\ny\n", "new\nx\n", "new\ny\ntyped\n"]
    assert buffers["typed-behind"] == "old\nx\ntyped\n"
