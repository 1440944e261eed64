"""Ordinary turns over the socket: replies, calls, the queue and cancelling."""

import threading

import pytest

from protocol import errors
from tests.support.client import Refused, blocks, until
from tests.support.daemon import is_running
from tests.support.provider import Call, Fail, Js, Say


def test_a_model_reads_edits_and_runs_through_javascript(turnd, provider):
    (turnd.workspace / "greet.sh").write_text("echo helo\n")
    code = 'await edit("greet.sh", "helo", args.word); (await sh("sh greet.sh")).stdout'
    provider.script(Js(code, args={"word": "hello"}, text="Fixing."), Say("Done", ".", thought="It worked."))
    client = turnd.connect()
    turn = client.ask(client.session(), "fix the typo", mode="yolo")
    assert (turn.status, turn.text) == ("completed", "Fixing.Done.")
    assert turn.of("thought")[0]["text"] == "It worked."
    assert [event["action"]["kind"] for event in turn.of("action.started")] == ["edit", "execute"]
    assert provider.requests[1].tool_results == ["hello\n"]
    assert turn.ended["usage"] == {"input": 20, "output": 2, "cached": 0, "cost": None}
    assert [event["seq"] for event in client.events] == list(range(1, len(client.events) + 1))
    assert "function read(" in provider.requests[0].system


def test_two_js_calls_in_one_reply_run_in_order_and_both_get_results(turnd, provider):
    provider.script(Js("await new Promise(done => setTimeout(done, 20)); var x = 1; x", "x + 1"))
    client = turnd.connect()
    assert client.ask(client.session(), "go").status == "completed"
    assert provider.requests[1].tool_results == ["1", "2"]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [(Call("js", "{not json"), "JSON"), (Call("js", '{"cod": "1"}'), "{code,"), (Call("bash", "{}"), "no tool 'bash'")],
)
def test_a_malformed_call_gets_an_error_result_and_the_turn_goes_on(turnd, provider, call, complaint):
    provider.script(call)
    client = turnd.connect()
    assert client.ask(client.session(), "go").status == "completed"
    assert complaint in provider.requests[1].tool_results[0]


def test_long_output_reaches_the_model_as_head_and_tail_in_valid_unicode(turnd, provider):
    provider.script(Js('"start" + "😀".repeat(100000) + "😀".slice(0, 1) + "end"'))
    client = turnd.connect()
    assert client.ask(client.session(), "go").status == "completed"
    [result] = provider.requests[1].tool_results
    assert result.startswith("start") and result.endswith("end") and "output(" in result and len(result) < 31_000


def test_a_failing_eval_fails_its_turn_and_poisons_nothing(turnd):
    client = turnd.connect()
    session = client.session()
    failed = client.eval(session, "const kept = 1\nconst lost = await Promise.reject(new Error('no'))")
    assert (failed.status, failed.error["kind"]) == ("failed", "runtime")
    assert client.eval(session, "const lost = 2; kept + lost").output == "3"


def test_the_model_is_told_what_the_user_ran(turnd, provider):
    client = turnd.connect()
    session = client.session()
    client.eval(session, "const answer = 6 * 7; answer")
    client.ask(session, "go")
    assert "const answer" in str(provider.requests[0].user_texts) and "42" in str(provider.requests[0].user_texts)


def test_a_provider_failure_after_partial_output_keeps_the_text_and_repeats_nothing(turnd, provider):
    turnd.configure("[provider_timeouts]\nidle_ms = 1000")
    provider.script(Js("await write('ran', '')", text="half", stall=True))
    client = turnd.connect()
    session = client.session()
    turn = client.ask(session, "go", mode="yolo")
    assert (turn.status, turn.text, len(provider.requests)) == ("failed", "half", 1)
    assert "idle_ms" in turn.error["message"] and not (turnd.workspace / "ran").exists()
    assert client.ask(session, "again").status == "completed"
    assert b"half" in provider.requests[1].raw and b"ran" not in str(provider.requests[1].body["messages"][1:]).encode()
    assert client.metric("turnd_provider_timeouts_total") == 1


def test_a_retry_is_announced(turnd, provider):
    provider.script(Fail(503, "overloaded"))
    client = turnd.connect()
    turn = client.ask(client.session(), "go")
    assert turn.status == "completed" and "overloaded" in turn.of("provider.retry")[0]["reason"]


def test_a_turn_stops_at_max_steps_and_at_the_output_limit(turnd, provider):
    turnd.configure("[turns]\nmax_steps = 2")
    provider.script(Js("1"), Js("2"), Say("cut", stop="max_tokens"))
    client = turnd.connect()
    session = client.session()
    assert client.ask(session, "go").ended["stopReason"] == "max_turn_requests"
    assert client.ask(session, "go").ended["stopReason"] == "max_tokens"


def test_cancel_during_an_endless_shell_loop_ends_its_process_group(turnd, provider):
    provider.script(Js("await sh('(while :; do sleep 1; done) & echo $! > pid.tmp; mv pid.tmp pid; wait')"))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "go", mode="yolo")
    until((turnd.workspace / "pid").exists)
    assert client.cancel(session, turn).status == "cancelled"
    until(lambda: not is_running(int((turnd.workspace / "pid").read_text())))
    assert client.ask(session, "next").status == "completed"
    assert "Interrupted" in provider.requests[1].tool_results[0]


def test_cancel_then_a_new_prompt_at_once(turnd, provider):
    provider.script(Say("partial", stall=True), Say("second"))
    client = turnd.connect()
    session = client.session()
    first = client.submit(session, "one")
    client.event("text")
    client.send("_turnd/cancel", sessionId=session, turnId=first)
    assert client.ask(session, "two").text == "second"
    assert client.finish(first).status == "cancelled"
    assert provider.requests[0].closed.wait(30) and b"partial" in provider.requests[1].raw


def test_cancel_with_an_approval_open_never_runs_the_action(turnd):
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, code="await write('file', 'x')")
    request = client.event("request.opened")
    outcome = client.cancel(session, turn)
    assert outcome.status == "cancelled" and "answer" not in outcome.of("request.closed")[0]
    assert client.answer(request, "allow_once") is False
    assert client.eval(session, "1").status == "completed" and not (turnd.workspace / "file").exists()


def test_a_queued_turn_is_listed_and_cancelled_alone(turnd, provider):
    hold = threading.Event()
    provider.script(Say("first", hold=hold))
    client = turnd.connect()
    session = client.session()
    turns = [client.submit(session, prompt) for prompt in ("one", "two", "three")]
    listed = turnd.connect().call("_turnd/attach", sessionId=session)["turns"]
    assert [(turn["state"], turn["summary"]) for turn in listed] == [
        ("running", "one"),
        ("queued", "two"),
        ("queued", "three"),
    ]
    client.event("text")
    assert [event["type"] for event in client.cancel(session, turns[1]).events] == ["turn.queued", "turn.ended"]
    hold.set()
    assert [client.finish(turn).status for turn in turns] == ["completed", "cancelled", "completed"]
    assert provider.requests[1].user_texts == ["one", "three"]
    assert client.call("_turnd/cancel", sessionId=session, turnId=turns[1]) == {"turnId": None}


def test_fifty_turns_at_once_run_one_at_a_time_in_order_while_other_sessions_go_on(turnd):
    client = turnd.connect()
    session, other = client.session(), client.session()
    first = client.submit(session, code="var order = []; await ask('ready?')")
    sent = [client.send("_turnd/submit", sessionId=session, code=f"order.push({n}); order.join()") for n in range(50)]
    turns = [client.result(request)["turnId"] for request in sent]
    assert client.eval(other, "'free'").output == "free"
    assert client.metric("turnd_queue_depth") == 50
    client.answer(client.event("request.opened"), "yes")
    assert client.finish(turns[-1]).output == ",".join(map(str, range(50)))
    edges = [
        e["turnId"] for e in client.events if e["sessionId"] == session and e["type"] in ("turn.started", "turn.ended")
    ]
    assert edges == [turn for turn in [first, *turns] for _ in range(2)]


def test_a_repeated_key_runs_once_also_after_a_restart(turnd, provider):
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "go", key="k")
    assert client.submit(session, "go", key="k") == turn
    client.finish(turn)
    turnd.kill()
    assert turnd.start().connect().submit(session, "go", key="k") == turn
    assert len(provider.requests) == 1


def test_steering_reaches_the_running_turn_at_its_next_step(turnd, provider):
    holds = [threading.Event(), threading.Event()]
    provider.script(Js("1", text="a", hold=holds[0]), Say("b", hold=holds[1], stop="max_tokens"), Say("c"))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "start")
    for hold, text in zip(holds, "ab", strict=True):
        client.event("text", text=text)
        assert client.submit(session, f"after {text}", delivery="steer") == turn
        hold.set()
    assert client.finish(turn).text == "abc"
    assert [request.user_texts[-1] for request in provider.requests] == ["start", "after a", "after b"]
    assert client.ask(session, "nothing runs", delivery="steer").status == "completed"


def test_always_adds_the_displayed_rule_for_that_session_alone(turnd):
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, code="await sh('mkdir -pv one')")
    request = client.event("request.opened")
    assert request["action"]["title"] == "mkdir -pv one" and request["rules"] == ["sh(mkdir *)"]
    client.answer(request, "allow_always")
    client.finish(turn)
    turnd.stop()
    client = turnd.start().rejoin(session, after=None)
    assert client.eval(session, "(await sh('mkdir other')).code").output == "0"
    for asker, code in ((session, "await sh('touch two')"), (client.session(), "await sh('mkdir -pv one')")):
        turn = client.submit(asker, code=code)
        client.answer(client.event("request.opened", turnId=turn), "deny")
        assert "denied" in client.finish(turn).error["message"]


def test_waiting_for_a_person_counts_against_no_limit(turnd):
    turnd.configure("[sandbox]\ntimeout_ms = 1500")
    client = turnd.connect()
    patient, hurried = client.session(), client.session()
    turn = client.submit(patient, code="await ask('well?')")
    request = client.event("request.opened")
    assert client.eval(hurried, "await new Promise(done => setTimeout(done, 60000))").error["kind"] == "timeout"
    client.answer(request, "fine")
    assert client.finish(turn).output == "fine"


def test_a_deleted_workspace_fails_that_session_alone(turnd):
    doomed = turnd.root / "doomed"
    doomed.mkdir()
    client = turnd.connect()
    session = client.session(doomed)
    doomed.rmdir()
    assert str(doomed) in client.eval(session, "1").error["message"]
    assert client.eval(client.session(), "1").status == "completed"


def test_bad_requests_get_the_right_errors(turnd):
    client = turnd.connect()
    session = client.session()
    image = {"type": "image", "mimeType": "image/png", "data": "not base64!"}
    for method, params, code in [
        ("_turnd/submit", {"sessionId": "nobody", "code": "1"}, errors.NOT_FOUND),
        ("_turnd/submit", {"sessionId": 7, "code": "1"}, errors.INVALID_PARAMS),
        ("_turnd/submit", {"sessionId": session}, errors.INVALID_PARAMS),
        ("_turnd/submit", {"sessionId": session, "prompt": blocks(" \n")}, errors.INVALID_PARAMS),
        ("_turnd/submit", {"sessionId": session, "prompt": [image]}, errors.INVALID_PARAMS),
        ("_turnd/submit", {"sessionId": session, "prompt": blocks("/goal")}, errors.INVALID_PARAMS),
        ("_turnd/submit", {"sessionId": session, "code": "1", "mode": "wild"}, errors.INVALID_PARAMS),
        ("_turnd/submit", {"sessionId": session, "prompt": blocks("x"), "model": "no/such"}, errors.REFUSED),
        ("_turnd/attach", {"sessionId": session, "after": 99}, errors.CURSOR_AHEAD),
        ("_turnd/attach", {"sessionId": session, "after": -1}, errors.INVALID_PARAMS),
        ("_turnd/cancel", {"sessionId": session, "turnId": "nothing"}, errors.NOT_FOUND),
        ("_turnd/answer", {"sessionId": session, "requestId": "nothing", "answer": "deny"}, errors.NOT_FOUND),
        ("_turnd/sessions", {"cursor": "junk"}, errors.INVALID_PARAMS),
        ("session/new", {"cwd": "relative", "mcpServers": []}, errors.INVALID_PARAMS),
        ("session/new", {"cwd": str(turnd.root / "missing"), "mcpServers": []}, errors.INVALID_PARAMS),
        ("_turnd/nothing", {}, errors.METHOD_NOT_FOUND),
    ]:
        with pytest.raises(Refused) as refusal:
            client.call(method, **params)
        assert refusal.value.code == code, (method, params)
    assert client.eval(session.upper(), "1").status == "completed"
    assert len(client.environments()) == 1


def test_a_full_queue_refuses_more(turnd):
    client = turnd.connect()
    session = client.acp_session()
    sent = [client.send("_turnd/submit", sessionId=session, code="await ask('?')") for _ in range(1001)]
    with pytest.raises(Refused, match="queue is full"):
        client.result(sent[-1])
    assert client.result(sent[-2])["turnId"]
