"""Plain ACP on the socket. The test client holds every message to the official schema."""

import jsonschema
import pytest

from tests.support import acp
from tests.support.client import Refused, blocks, until
from tests.support.daemon import is_running
from tests.support.provider import Fail, Js, Say

ASK = "session/request_permission"


def choose(client, request, option):
    client.write({"id": request["id"], "result": {"outcome": {"outcome": "selected", "optionId": option}}})


def said(client, kind="agent_message_chunk"):
    return "".join(update["content"]["text"] for update in client.updates(kind))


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
    assert {command["name"] for command in client.updates("available_commands_update")[0]["availableCommands"]}
    assert not client.events


def test_load_replays_everything_before_it_answers_and_resume_nothing(turnd, provider):
    provider.script(Say("a", "b", gap=0.01))
    client = turnd.connect()
    session = client.acp_session()
    client.call("session/prompt", sessionId=session, prompt=blocks("question"))
    turnd.stop()
    loader, resumer = turnd.start().connect(), turnd.connect()
    loader.call("session/load", sessionId=session, cwd=str(turnd.workspace), mcpServers=[])
    resumer.call("session/resume", sessionId=session, cwd=str(turnd.workspace))
    assert (said(loader, "user_message_chunk"), said(loader)) == ("question", "ab")
    resumer.call("session/prompt", sessionId=session, prompt=blocks("more"))
    assert said(resumer) == "ok"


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
