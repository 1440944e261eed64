"""Where two things happen to a session at once, or one right after another."""

import signal
import threading
from contextlib import suppress

import pytest

from tests.support.client import Refused, blocks, until
from tests.support.daemon import is_running
from tests.support.provider import Js, Say

SLOW_EXTENSION = """
import pathlib, time
pathlib.Path({loading!r}).touch()
while pathlib.Path({loading!r}).exists():
    time.sleep(0.01)
"""


def test_a_session_takes_prompts_after_a_restart_cut_into_its_reload(turnd, provider):
    turnd.configure("[turns]\ndrain_ms = 50")
    client = turnd.connect()
    session = client.session()
    client.ask(session, "before")
    loading = turnd.root / "loading"
    turnd.extension("slow", SLOW_EXTENSION.format(loading=str(loading)))
    reload = client.submit(session, "/reload")
    until(loading.exists)
    turnd.process.send_signal(signal.SIGTERM)
    while client.events[-1]["turnId"] != reload or client.events[-1]["type"] not in ("turn.parked", "turn.ended"):
        client.read()
    turnd.extension("slow", "")
    loading.unlink()
    assert turnd.process.wait(30) == 0

    outcome = turnd.start().rejoin(session).ask(session, "after")
    assert (outcome.status, outcome.error) == ("completed", None)
    assert provider.requests[-1].user_texts == ["before", "after"]


def test_closing_a_session_during_a_snapshot_ends_its_worker_and_commands(turnd):
    client = turnd.connect()
    session = client.session()
    job = "await sh('echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600', {background: true})"
    client.eval(session, job, mode="yolo")
    until((turnd.workspace / "pid").exists)
    processes = [client.environments()[session]["workerPid"], int((turnd.workspace / "pid").read_text())]
    assert all(map(is_running, processes))

    client.eval(session, "var rows = Array.from({length: 20000}, (_, id) => ({id})); 0")  # slow to save
    fork = client.send("_turnd/fork", sessionId=session)  # which holds the lock until they are saved
    client.call("session/close", sessionId=session)
    assert session not in client.environments()
    until(lambda: not any(map(is_running, processes)), "the signals to take effect")
    for survivor in (session, client.result(fork)["sessionId"]):
        assert turnd.rejoin(survivor).eval(survivor, "rows.length").output == "20000"


def test_revoking_trust_takes_effect_while_the_users_config_is_broken(turnd):
    (turnd.workspace / ".turnd").mkdir()
    (turnd.workspace / ".turnd/config.toml").write_text('[permissions]\nallow = ["sh(*)"]\n')
    client = turnd.connect()
    client.call("_turnd/trust", cwd=str(turnd.workspace))
    session = client.session()
    assert client.eval(session, "(await sh('true')).code").output == "0"

    turnd.configure("[sandbox]\ncpu_ms = -5")
    with suppress(Refused):  # it may well complain of the config
        client.call("_turnd/trust", cwd=str(turnd.workspace), revoke=True)
    turn = client.submit(session, code="await sh('touch ran')")
    while client.events[-1]["turnId"] != turn or client.events[-1]["type"] not in ("request.opened", "turn.ended"):
        client.read()
    assert not (turnd.workspace / "ran").exists()
    assert client.events[-1]["type"] == "request.opened"


def test_a_queued_turns_model_does_not_reach_the_turns_ahead_of_it(turnd, provider):
    hold = threading.Event()
    provider.script(Say("one", hold=hold))
    client = turnd.connect()
    session = client.session()
    client.submit(session, "one")
    client.event("text")
    client.submit(session, "two")
    client.submit(session, "three", model="mock/other")
    last = client.submit(session, "four")
    hold.set()
    client.finish(last)
    assert [request.body["model"] for request in provider.requests] == ["mock", "mock", "other", "other"]


def test_an_editor_that_resumed_during_its_prompt_can_later_cancel_anothers_turn(turnd, provider):
    own, others = threading.Event(), threading.Event()
    provider.script(Say("own", hold=own), Say("other's", hold=others))
    editor = turnd.connect()
    session = editor.acp_session()
    prompt = editor.send("session/prompt", sessionId=session, prompt=blocks("go"))
    provider.wait_for_requests(1)
    editor.call("session/resume", sessionId=session, cwd=str(turnd.workspace))
    own.set()
    assert editor.result(prompt)["stopReason"] == "end_turn"

    other = turnd.rejoin(session)
    turn = other.submit(session, "go")
    other.event("text", turnId=turn)
    editor.write({"method": "session/cancel", "params": {"sessionId": session}})
    editor.call("_turnd/status")  # requests start in order, so the cancel has been taken
    others.set()
    assert other.finish(turn).status == "cancelled"


@pytest.mark.parametrize("command", ["/reload", "/compact"])
def test_undo_takes_back_the_edit_before_a_command(turnd, provider, command):
    notes = turnd.workspace / "notes.txt"
    notes.write_text("before")
    provider.script(Js("await edit('notes.txt', 'before', 'after')"))
    client = turnd.connect()
    session = client.session()
    client.ask(session, "edit it", mode="auto")
    assert client.ask(session, command).status == "completed" and notes.read_text() == "after"
    assert client.call("_turnd/undo", sessionId=session)["reverted"] == [str(notes)]
    assert notes.read_text() == "before"
