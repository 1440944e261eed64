"""Plain ACP on the socket. The test client holds every message to the official schema."""

import base64
import io
import re
import subprocess

import jsonschema
import pytest
from PIL import Image

from tests.support import acp
from tests.support.acp import choose, said, tool_calls
from tests.support.client import Refused, blocks, until
from tests.support.daemon import is_running
from tests.support.provider import Call, Calls, Fail, Js, Say

ASK = "session/request_permission"


@pytest.mark.needs("npm packages")
def test_the_schema_check_refuses_what_the_schema_does():
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text"}}
    with pytest.raises(jsonschema.ValidationError):
        acp.validate({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}})


def test_each_write_and_command_is_a_tool_call_of_its_own(turnd, provider):
    (turnd.workspace / "a.txt").write_text("old\n")
    code = "await plan(['change it']); await edit('a.txt', 'old', 'new'); await sh('tee b <a.txt')"
    provider.script(Js(code, thought="hm"), Say("done"))
    client = turnd.connect()
    session = client.acp_session()
    assert not client.updates("available_commands_update"), "nothing comes before the answer to session/new"
    prompt = client.send("session/prompt", sessionId=session, prompt=blocks("go"))
    choose(client, client.message(ASK), "allow_once")
    choose(client, client.message(ASK, skip=1), "allow_once")
    assert client.result(prompt)["stopReason"] == "end_turn"

    edit, command = client.updates("tool_call")
    path = str(turnd.workspace / "a.txt")
    assert edit["content"] == [{"type": "diff", "path": path, "oldText": "old\n", "newText": "new\n"}]
    assert edit["locations"][0]["path"] == path
    assert (command["kind"], command["title"]) == ("execute", "tee b <a.txt")
    ends = {update["toolCallId"]: update for update in client.updates("tool_call_update")}
    assert [end["status"] for end in ends.values()] == ["completed"] * 2
    assert "new" in ends[command["toolCallId"]]["content"][0]["content"]["text"]
    assert client.updates("plan")[0]["entries"][0]["content"] == "change it"
    assert (said(client), said(client, "agent_thought_chunk"), said(client, "user_message_chunk")) == ("done", "hm", "")
    assert not client.events


def test_load_replays_everything_before_it_answers_and_resume_nothing(turnd, provider):
    provider.script(Say("a", "b", gap=0.01))
    client = turnd.connect()
    session = client.acp_session()
    picture = io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(picture.getvalue()).decode()}
    client.call("session/prompt", sessionId=session, prompt=[*blocks("question"), image])
    turnd.stop()
    loader, resumer = turnd.start().connect(), turnd.connect()
    loader.call("session/load", sessionId=session, cwd=str(turnd.workspace), mcpServers=[])
    resumer.call("session/resume", sessionId=session, cwd=str(turnd.workspace))
    assert (said(loader, "user_message_chunk"), said(loader)) == ("question", "ab")
    resumer.call("session/prompt", sessionId=session, prompt=blocks("more"))
    assert said(resumer) == "ok"

    words, shown = loader.updates("user_message_chunk")
    assert (shown["content"], shown["messageId"]) == (image, words["messageId"])
    live, replayed, later = (
        {update["messageId"] for update in each.updates("agent_message_chunk")} for each in (client, loader, resumer)
    )
    assert len(live) == 1 and live == replayed != later
    assert [update["used"] for update in loader.updates("usage_update")] == [11]


def test_cancel_withdraws_the_permission_request_and_answers_cancelled(turnd, provider):
    provider.script(Js("await sh('touch ran')"))
    client = turnd.connect()
    session = client.acp_session()
    prompt = client.send("session/prompt", sessionId=session, prompt=blocks("go"))
    request = client.message(ASK)
    client.write({"method": "session/cancel", "params": {"sessionId": session}})
    assert client.result(prompt)["stopReason"] == "cancelled"
    assert client.message("$/cancel_request")["params"]["requestId"] == request["id"]
    choose(client, request, "allow_once")
    client.call("session/prompt", sessionId=session, prompt=blocks("next"))
    assert not (turnd.workspace / "ran").exists()


def test_an_editor_that_cannot_ask_denies_only_its_own_turn(turnd, provider):
    provider.script(Js("await sh('touch a')"))
    owner, watcher = turnd.connect(), turnd.connect()
    session = owner.acp_session()
    watcher.call("session/resume", sessionId=session, cwd=str(turnd.workspace))
    prompt = owner.send("session/prompt", sessionId=session, prompt=blocks("go"))
    failure = {"error": {"code": -32601, "message": "Method not found"}}
    watcher.write({"id": watcher.message(ASK)["id"], **failure})
    assert watcher.environments()[session]["state"] == "waiting"
    owner.write({"id": owner.message(ASK)["id"], **failure})
    assert owner.result(prompt)["stopReason"] == "end_turn"
    assert "denied" in provider.requests[1].tool_results[0]
    assert said(watcher, "user_message_chunk") == "go"


def test_a_question_is_a_form_or_else_a_choice(turnd, provider):
    provider.script(*[Js("await ask('Which?', {choices: ['red', 'blue']})"), Say("ok")] * 2)
    modern, plain = turnd.connect(capabilities={"elicitation": {"form": {}}}), turnd.connect()
    prompt = modern.send("session/prompt", sessionId=modern.acp_session(), prompt=blocks("go"))
    form = modern.message("elicitation/create")
    modern.write({"id": form["id"], "result": {"action": "accept", "content": {"answer": "red"}}})
    modern.result(prompt)
    prompt = plain.send("session/prompt", sessionId=plain.acp_session(), prompt=blocks("go"))
    request = plain.message(ASK)
    choose(plain, request, request["params"]["options"][1]["optionId"])
    plain.result(prompt)
    assert [provider.requests[index].tool_results for index in (1, 3)] == [["red"], ["blue"]]


def test_modes_and_the_model_picker(turnd, provider):
    turnd.configure('models = ["mock", "other"]')
    provider.script(Js("await write('a', '')"))
    client = turnd.connect()
    created = client.call("session/new", cwd=str(turnd.workspace), mcpServers=[])
    session = created["sessionId"]
    assert [mode["id"] for mode in created["modes"]["availableModes"]] == ["plan", "ask", "auto", "yolo"]
    assert {"mock/mock", "mock/other"} <= {option["value"] for option in created["configOptions"][1]["options"]}
    client.call("session/set_mode", sessionId=session, modeId="plan")
    picked = client.call("session/set_config_option", sessionId=session, configId="model", value="mock/other")
    assert [option["currentValue"] for option in picked["configOptions"]] == ["plan", "mock/other"]
    client.call("session/prompt", sessionId=session, prompt=blocks("go"))
    assert provider.requests[0].body["model"] == "other" and "denied" in provider.requests[1].tool_results[0]
    assert client.updates("current_mode_update")[0]["currentModeId"] == "plan"
    assert client.updates("config_option_update")[0]["configOptions"][0]["currentValue"] == "plan"


def test_a_failed_turn_is_an_error_with_the_providers_message(turnd, provider):
    provider.script(Fail(400, "no such model"))
    client = turnd.connect(capabilities={"session": {"notices": {}}})
    session = client.acp_session()
    with pytest.raises(Refused, match="no such model"):
        client.call("session/prompt", sessionId=session, prompt=blocks("go"))
    client.call("session/prompt", sessionId=session, prompt=blocks("/reload"))
    assert "Reloaded" in client.updates("notice")[0]["title"]


def test_list_close_and_delete(turnd, provider):
    provider.script(Js("var kept = 'a marker to look for'"), Say("still going", stall=True))
    client = turnd.connect()
    session, other = client.acp_session(), client.acp_session(turnd.root)
    prompt = client.send("session/prompt", sessionId=session, prompt=blocks("A title\nof two lines"))
    provider.wait_for_requests(2)
    worker = client.environments()[session]["workerPid"]
    client.call("session/close", sessionId=session)
    assert client.result(prompt)["stopReason"] == "cancelled" and client.environments() == {}
    until(lambda: not is_running(worker))
    [listed] = client.call("session/list", cwd=str(turnd.workspace))["sessions"]
    assert (listed["sessionId"], listed["title"]) == (session, "A title of two lines")

    client.call("session/delete", sessionId=session)
    assert [info["sessionId"] for info in client.call("_turnd/sessions")["sessions"]] == [other]
    assert client.call("session/list")["sessions"] == [], "one that has had no turn is left out"
    assert client.call("session/delete", sessionId=session) == {}
    assert b"a marker to look for" not in turnd.stored_bytes()
    for table in ("events", "open_turns", "turn_keys", "snapshot_versions", "changes"):
        assert turnd.query(f"SELECT * FROM {table}") == []
    with pytest.raises(Refused, match="no session"):
        client.call("session/prompt", sessionId=session, prompt=blocks("go"))


def run(client, session, text):
    """What a prompt adds to the agent's messages."""
    before = said(client)
    assert client.call("session/prompt", sessionId=session, prompt=blocks(text))["stopReason"] == "end_turn"
    return said(client).removeprefix(before)


def test_a_direct_call_is_one_tool_call_that_is_pending_while_it_asks_and_shows_output_live(turnd, provider):
    (turnd.workspace / "a.txt").write_text("old\n")
    command = "touch ran; echo early; until [ -e go ]; do sleep 0.02; done; echo late; exit 3"
    reading = ("read", {"path": "a.txt", "offset": 1}), ("edit", {"path": "a.txt", "old": "absent", "new": "x"})
    provider.script(Calls(*reading, ("write", {"path": "b.txt", "text": "new\n"}), ("sh", {"command": command})))
    provider.script(Js("await write('c.txt', ''); missing()"), Js("(await grep('old')).length"))
    client = turnd.connect()
    prompt = client.send("session/prompt", sessionId=client.acp_session(), prompt=blocks("go"))
    request = client.message(ASK)
    assert (tool_calls(client)[-1]["statuses"][0], request["params"]["toolCall"]["status"]) == ("pending", "pending")
    assert request["params"]["toolCall"]["toolCallId"] == tool_calls(client)[-1]["toolCallId"]
    assert {option["optionId"]: option["name"] for option in request["params"]["options"]} == {
        "allow_once": "Allow",
        "allow_always": "Allow write(**) in this session",
        "allow_project": "Allow write(**) in this project",
        "deny": "Deny",
    }
    choose(client, request, "allow_project")
    choose(client, client.message(ASK, skip=1), "allow_once")
    while tool_calls(client)[-1].get("content") != [{"type": "content", "content": blocks("```\nearly\n```")[0]}]:
        client.read()
    (turnd.workspace / "go").touch()
    client.result(prompt)

    calls = tool_calls(client)
    assert [(call["kind"], call["title"], call["status"]) for call in calls] == [
        ("read", "read a.txt", "completed"),
        ("edit", "edit a.txt", "failed"),
        ("edit", "write b.txt", "completed"),
        ("execute", command, "failed"),
        ("edit", "write c.txt", "completed"),
        ("other", "Script (await write('c.txt', ''); missing())", "failed"),
        ("search", "Script ((await grep('old')).length)", "completed"),
    ]
    assert calls[0]["locations"] == [{"path": str(turnd.workspace / "a.txt"), "line": 1}]
    assert [part["type"] for part in calls[2]["content"]] == ["diff"]
    assert "late" in calls[3]["content"][0]["content"]["text"] and calls[3]["rawOutput"] == {"exitCode": 3}
    assert calls[4]["statuses"] == ["in_progress", "completed"]
    rules = client.call("_turnd/permissions", cwd=str(turnd.workspace))["rules"]
    assert [(rule["rule"], rule["scope"]) for rule in rules] == [("write(**)", "project")]


def test_commands_costs_waits_and_titles(turnd, provider):
    turnd.configure('[models."mock/mock"]\ninput_price = 1.0\noutput_price = 0.0', top='mode = "yolo"')
    (turnd.workspace / ".claude/commands").mkdir(parents=True)
    (turnd.workspace / ".claude/commands/greet.md").write_text("Say hello to $ARGUMENTS")
    file, half = turnd.workspace / "a.txt", {"input_tokens": 5_000}
    provider.script(Call("write", {"path": "a.txt", "text": "one\n"}, **half), Call("wait", {"ms": 30}, **half))
    provider.script(Say("Done.", **half))
    client = turnd.connect()
    session = client.acp_session()
    prompt = [*blocks("Sharing `AGENTS.md`:\n\n---\nBe kind.\n---"), *blocks("/greet the world")]
    ended = client.call("session/prompt", sessionId=session, prompt=prompt)
    assert re.search("Say hello to the world", asked := provider.requests[0].user_texts[0]) and "Be kind" in asked
    assert ended["_meta"]["turnd"]["files"] == [{"path": "a.txt", "added": 1, "removed": 0}]
    assert re.search(r"\[turnd\] Waiting until [-\d :]+\.", said(client))
    assert [update["cost"]["amount"] for update in client.updates("usage_update")] == [0.005, 0.01, 0.015]
    offered = {command["name"] for command in client.updates("available_commands_update")[0]["availableCommands"]}
    assert {"greet", "undo", "compact"} <= offered and "merge" not in offered

    assert "+one" in run(client, session, "/diff 1") and "$0.0150" in run(client, session, "/cost")
    assert "a.txt" in run(client, session, "/undo") and not file.exists()
    assert tool_calls(client)[-1]["locations"] == [{"path": str(file)}]
    with pytest.raises(Refused, match="restarted under /redo"):
        client.call("session/prompt", sessionId=session, prompt=blocks("/redo"), _meta={"turnd": {"resent": True}})
    assert "a.txt" in run(client, session, " /redo\r\n") and file.exists()
    assert "1  /greet the world  (a.txt +1 -0)" in run(client, session, "/rewind")
    assert "Rewound to before turn 1" in run(client, session, "/rewind 1") and not file.exists()
    with pytest.raises(Refused, match="usage: /rewind"):
        run(client, session, "/rewind 0")
    assert len(provider.requests) == 3

    run(client, session, "/rename  Naïve\ntitle")
    assert client.call("session/set_title", sessionId=session, title=" Last ") == {"title": "Last"}
    with pytest.raises(Refused, match="empty"):
        client.call("session/set_title", sessionId=session, title=" ")
    titles = [update["title"] for update in client.updates("session_info_update")]
    assert titles == ["/greet the world", "Naïve title", "Last"]

    for git in ("init -q", "-c user.name=t -c user.email=t@example.com commit -q --allow-empty -m start"):
        subprocess.run(["git", *git.split()], cwd=turnd.workspace, env=turnd.env, check=True)
    apart = client.call("_turnd/open", cwd=str(turnd.workspace), worktree=True)["session"]["sessionId"]
    client.call("session/load", sessionId=apart, cwd=str(turnd.workspace), mcpServers=[])
    provider.script(Call("write", {"path": "a.txt", "text": "apart\n"}))
    run(client, apart, "go")
    assert not file.exists()
    assert "a.txt" in run(client, apart, "/merge") and file.read_text() == "apart\n"


def test_task_agents_and_compaction_with_and_without_their_capabilities(turnd, provider):
    turnd.configure(top='mode = "yolo"')
    provider.script(Js("await task('look around')"), Call("write", {"path": "a", "text": ""}), Say("Report."))
    provider.script(Say("Done."), Say("The summary."))
    able = {"subagents": {}, "session": {"compaction": {}}}
    plain, modern, later = turnd.connect(), turnd.connect(capabilities=able), turnd.connect(capabilities=able)
    session = plain.acp_session()
    modern.call("session/resume", sessionId=session, cwd=str(turnd.workspace))
    run(plain, session, "go")
    run(plain, session, "/compact")
    assert [(call["title"], call["status"]) for call in tool_calls(plain)] == [
        ("Task (look around)", "completed"),
        ("[look around] write a", "completed"),
        ("Compact the conversation", "completed"),
    ]
    assert "cost" not in plain.updates("usage_update")[-1], "the model has no price"

    modern.call("session/list")
    later.call("session/load", sessionId=session, cwd=str(turnd.workspace), mcpServers=[])
    for client in (modern, later):
        started, ended = client.updates("subagent_update")
        assert (started["title"], ended["state"]) == ("look around", {"state": "idle", "stopReason": "end_turn"})
        sent = [message["params"] for message in client.messages if message.get("method") == "session/update"]
        its_own = [each for each in sent if each["sessionId"] == started["sessionId"]]
        assert [each["update"]["title"] for each in its_own if "title" in each["update"]] == ["write a"]
        assert sent.index(its_own[0]) > [each["update"] for each in sent].index(started)
        assert [call["title"] for call in tool_calls(client)] == ["Task (look around)", "write a"]
        assert "The summary." in client.updates("compaction_update")[0]["summary"][0]["text"]


def test_sessions_follow_a_project_that_moves_and_take_the_editors_folders(turnd, provider):
    turnd.configure(top='mode = "auto"')
    old, new, newer, extra = turnd.workspace, *(turnd.root / name for name in ("new", "newer", "extra"))
    extra.mkdir()
    client = turnd.connect()
    session = client.call("session/new", cwd=str(old), mcpServers=[], additionalDirectories=[str(extra)])["sessionId"]
    provider.script(Js(f"var kept = 'one'; await write('{extra}/a', '')"))
    run(client, session, "go")
    assert (extra / "a").exists()

    old.rename(new)
    old.symlink_to(new)
    client.acp_session(new)  # as an editor does when it opens a chat
    assert client.call("_turnd/open", cwd=str(new), latest=True)["session"]["sessionId"] == session
    [listed] = client.call("session/list", cwd=str(old))["sessions"]
    assert (listed["sessionId"], listed["cwd"], listed["additionalDirectories"]) == (session, str(new), [str(extra)])

    new.rename(newer)
    with pytest.raises(Refused, match="must be absolute"):
        client.call("session/load", sessionId=session, cwd=str(newer), mcpServers=[], additionalDirectories=["extra"])
    client.call("session/load", sessionId=session, cwd=str(newer), mcpServers=[])
    provider.script(Js("await write('here', kept)"))
    run(client, session, "again")
    assert (newer / "here").read_text() == "one"
    assert client.call("session/list", cwd=str(newer))["sessions"][0]["additionalDirectories"] == []


def test_a_user_with_no_key_is_led_to_the_login(turnd):
    (turnd.home / "config.toml").write_text("")
    client = turnd.connect()
    [plain] = client.call("initialize", protocolVersion=1, clientCapabilities=[])["authMethods"]
    [terminal] = client.call("initialize", protocolVersion=1, clientCapabilities={"auth": {"terminal": True}})[
        "authMethods"
    ]
    assert "type" not in plain and terminal["type"] == "terminal"
    assert "login needs a terminal" in turnd.cli("acp", *terminal["args"]).stderr
    session = client.acp_session()
    for attempt in (lambda: client.call("authenticate", methodId=plain["id"]), lambda: run(client, session, "go")):
        with pytest.raises(Refused, match="turnd login") as refused:
            attempt()
        assert refused.value.code == -32000
    turnd.configure()
    client.call("_turnd/reload")
    assert client.call("authenticate", methodId=plain["id"]) == {} and run(client, session, "go") == "ok"
