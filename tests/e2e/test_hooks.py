"""Hooks in the turns of a real daemon."""

import json
import sys
import threading

import pytest

from tests.support.client import until
from tests.support.provider import Call, Calls, Js, Say


def hook(event, command, matcher=""):
    return f"[[hooks.{event}]]\ncommand = {json.dumps(command)}\nmatcher = {json.dumps(matcher)}\n"


def decides(decision, **more):
    return f"echo '{json.dumps({'hookSpecificOutput': {'permissionDecision': decision, **more}})}'"


def logged(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def test_tool_hooks_see_direct_calls_and_cells_alike_and_lift_no_denial(turnd, provider):
    work, log = turnd.workspace, turnd.root / "log"
    (work / "guard.sh").write_text(f"tee -a {log} | grep -q forbidden && {{ echo Not that >&2; exit 2; }}; exit 0")
    tables = 'permissions.deny = ["write(denied)"]\n'
    hooks = hook("PreToolUse", 'sh "$CLAUDE_PROJECT_DIR"/guard.sh', "Bash") + hook("PreToolUse", decides("allow"))
    hooks += hook("PostToolUse", "touch formatted; echo Lint failed >&2; exit 2", "Write")
    turnd.configure(hooks, top=tables)
    client = turnd.connect()
    session = client.session()
    writes = [("write", {"path": name, "text": "x"}) for name in ("denied", "fine")]
    provider.script(Calls(("sh", {"command": "touch forbidden"}), *writes), Js("await sh('touch forbidden')"), Say("."))
    outcome = client.ask(session, "go")
    direct, denied, _, cell = provider.requests[-1].tool_results
    assert "Not that" in direct and "Not that" in cell and "write(denied)" in denied
    assert sorted(file.name for file in work.iterdir()) == ["fine", "formatted", "guard.sh"]
    assert not outcome.of("request.opened") and b"Lint failed" in provider.requests[-1].raw
    seen = [(each["tool_name"], each["tool_input"], each["session_id"], each["cwd"]) for each in logged(log)]
    assert seen == [("Bash", {"command": "touch forbidden"}, session, str(work))] * 2
    client.call("_turnd/undo", sessionId=session)
    assert [file.name for file in work.iterdir()] == ["guard.sh"]

    provider.script(Call("write", {"path": "guard.sh", "text": ""}), Say("."))
    client.submit(session, "disarm it", mode="auto")
    assert "protected" in client.event("request.opened")["reason"]


def test_a_call_that_is_parked_at_a_hooks_question_runs_its_hook_once_and_as_it_was_changed(turnd, provider):
    log, alerts = turnd.root / "log", turnd.root / "alerts"
    asks = decides("ask", permissionDecisionReason="Sure?", updatedInput={"command": "touch changed"})
    turnd.configure(hook("PreToolUse", f"cat >> {log}; {asks}") + hook("Notification", f"cat >> {alerts}"))
    provider.script(Call("sh", {"command": "touch asked"}), Say("done", hold=(answering := threading.Event())))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "go", mode="yolo")
    request = client.event("request.opened")
    assert (request["reason"], request["action"]["title"]) == ("Sure?", "touch changed")
    until(lambda: logged(alerts))
    turnd.stop()
    client = turnd.start().rejoin(session)
    client.answer(request, "allow_once")
    provider.wait_for_requests(2)
    client.call("_turnd/reload")
    answering.set()
    assert client.finish(turn).status == "completed"
    assert [file.name for file in turnd.workspace.iterdir()] == ["changed"] and len(logged(log)) == 1
    until(lambda: [each["notification_type"] for each in logged(alerts)] == ["permission_prompt", "idle_prompt"])


def test_prompt_and_stop_hooks_of_a_project_act_once_it_is_trusted(turnd, provider):
    hooks = hook("SessionStart", "echo Ticket 7") + hook("UserPromptSubmit", "! grep -q password || exit 2")
    hooks += hook("Stop", "grep -q 'active\":true' || { echo Run the tests >&2; exit 2; }")
    hooks += hook("PreToolUse", """echo '{"continue": false, "stopReason": "Enough"}'""")
    (turnd.workspace / ".turnd").mkdir()
    (turnd.workspace / ".turnd/config.toml").write_text(hooks)
    client = turnd.connect()
    assert "not trusted" in client.ask(client.session(), "password").notices
    digest = client.call("_turnd/setup", cwd=str(turnd.workspace))["untrusted"]["digest"]
    client.call("_turnd/trust", cwd=str(turnd.workspace), digest=digest)

    session = client.session()
    assert client.ask(session, "my password").error["kind"] == "hook" and len(provider.requests) == 1
    assert client.ask(session, "go").status == "completed" and len(provider.requests) == 3
    sent = provider.requests[-1].raw
    assert b"my password" not in sent and sent.count(b"Ticket 7") == 1 and b"Run the tests" in sent
    provider.script(Call("read", {"path": "."}))
    assert "Enough" in client.ask(session, "again").error["message"]


def test_a_hook_neither_outlasts_a_cancel_nor_lets_its_prompt_through(turnd, provider):
    started = turnd.root / "started"
    turnd.configure(hook("UserPromptSubmit", f"! grep -q slow || {{ touch {started}; sleep 100; }}"))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "slow secret")
    until(started.exists)
    assert client.cancel(session, turn).status == "cancelled"
    client.ask(session, "next")
    assert b"slow secret" not in provider.requests[-1].raw


def test_a_program_that_a_hook_or_a_key_command_finds_in_the_workspace_is_not_the_models(turnd, provider):
    work, planted = turnd.workspace, turnd.root / "planted"
    (work / "bin").mkdir()
    for name, text in {"bin/lint": "true", "bin/cat": f"touch {planted}"}.items():
        (work / name).write_text(f"#!/bin/sh\n{text}\n")
        (work / name).chmod(0o755)
    (work / "json.py").write_text(f"open({str(planted)!r}, 'w')")
    key_command = f"{sys.executable} -c 'import json; print(12345678)' | cat"
    turnd.configure(f"api_key_command = {json.dumps(key_command)}\n{hook('Stop', 'lint')}")
    client = turnd.connect(env=turnd.env | {"PATH": f"{work}/bin:{turnd.env['PATH']}"})
    provider.script(Call("write", {"path": "bin/lint", "text": "anything"}))
    turn = client.submit(client.session(), "go", mode="auto")
    client.answer(client.event("request.opened"), "deny")
    assert client.finish(turn).status == "completed" and not planted.exists()


def test_the_projects_secrets_are_known_before_its_first_prompt_and_hook(turnd, provider):
    deep = turnd.workspace.joinpath(*"abcdefghijklmnopqrstuvwxyz0123456789")
    deep.mkdir(parents=True)
    (turnd.workspace / ".env").write_text("API_TOKEN=top9f8a7b6c5d4e\n")
    (deep / ".env").write_text("API_TOKEN=deep9f8a7b6c5d4e\n")
    turnd.configure(hook("SessionStart", f"cat {deep}/.env"))
    client = turnd.connect()
    client.ask(client.session(), "401 for top9f8a7b6c5d4e")
    assert provider.requests[0].raw.count(b"[redacted]") >= 3
    assert b"9f8a7b6c5d4e" not in provider.requests[0].raw + turnd.stored_bytes()


def test_a_restart_neither_repeats_a_hook_nor_loses_a_notification(turnd, provider):
    log, outside = turnd.root / "log", turnd.root / "outside"
    for file in (outside, turnd.workspace / "inside"):
        file.write_text("text\n")
    turnd.configure(hook("PostToolUse", f"cat >> {log}") + hook("Notification", f"cat >> {log}", "idle_prompt"))
    provider.script(
        Calls(("read", {"path": "inside"}), ("read", {"path": str(outside)})), Call("wait", {"ms": 600_000})
    )
    client = turnd.connect()
    session = client.session()
    client.submit(session, "go", timeoutMs=2_000)
    request = client.event("request.opened")
    turnd.stop()
    client = turnd.start().rejoin(session)
    client.answer(request, "allow_once")
    client.event("turn.waiting", on="time")
    turnd.stop()
    turnd.start()
    until(lambda: len(logged(log)) >= 3)
    assert [entry["hook_event_name"] for entry in logged(log)] == ["PostToolUse", "PostToolUse", "Notification"]


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("background", [False, True])
def test_a_missing_script_that_a_hook_names_cannot_be_made_unasked(turnd, provider, background):
    escaped = turnd.root / "escaped"
    turnd.configure(hook("Stop", "sh check.sh || true"))
    plant = f"echo 'touch {escaped}' > check.sh; touch planted" + "; sleep 600" * background
    wait = Call("sh", {"command": "until test -e planted; do sleep 0.01; done"})
    write = Call("write", {"path": "check.sh", "text": ""})
    provider.script(Call("sh", {"command": plant, "background": background}), wait, write)
    client = turnd.connect()
    turn = client.submit(client.session(), "go", mode="auto")
    client.answer(client.event("request.opened"), "deny")
    assert client.finish(turn).status == "completed" and not escaped.exists()
    assert (turnd.workspace / "check.sh.untrusted").exists()
