"""Waiting is free: a turn that waits spends no tokens, holds no worker, and outlives the daemon."""

import json
import signal
import threading
import time

from tests.support.client import until
from tests.support.daemon import is_running
from tests.support.provider import Call, Calls, Fail, Js, Say

KEY = "sk-test-0123456789abcdef"
HOUR_MS = 3_600_000
BUILD = "echo began; until test -e go; do sleep 0.01; done; echo built; exit 3"


def job(command=BUILD):
    return Call("sh", {"command": command, "background": True})


def rate_limit(seconds):
    return Fail(429, "slow down", headers={"Retry-After": str(seconds)})


def by_prompt(provider, **scripts):
    """Each session gets the replies that its first prompt names, and then "ok"."""
    provider.respond = lambda request: (scripts[request.user_texts[0].split()[0]] or [Say("ok")]).pop(0)


def requests_of(provider, name):
    return [request for request in provider.requests if request.user_texts[0].split()[0] == name]


def test_a_wait_ends_with_its_job_or_its_time_and_is_never_taken_for_repetition(turnd, provider):
    looks = [Call("read", {"path": "go"}), Call("wait", {"ms": 1})] * 6
    mistakes = Calls(("wait", {}), ("wait", {"job": 9}))
    provider.script(job(), Call("wait", {"job": 1, "ms": 1}), Call("wait", {"job": 1}), *looks, mistakes)
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "build", mode="yolo")
    provider.wait_for_requests(3)
    until(lambda: client.environments()[session]["state"] == "sleeping")
    assert len(provider.requests) == 3
    (turnd.workspace / "go").touch()
    outcome = client.finish(turn)
    assert outcome.status == "completed"
    waits = [(wait["on"], "until" in wait) for wait in outcome.of("turn.waiting")]
    assert waits[:3] == [("job", True), ("job", False), ("time", True)]
    _, early, late, *_, bare, unknown = provider.requests[-1].tool_results
    assert "built" not in early and "built" in late and "3" in late and (early + late).count("began") == 1
    assert "`job`, `ms`" in bare and "no job 9" in unknown


def test_a_job_that_ends_while_the_model_works_is_reported_once_at_its_next_step(turnd, provider):
    thinking = threading.Event()
    provider.script(job(), Js("1", hold=thinking), Js("2"))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "build", mode="yolo")
    provider.wait_for_requests(2)
    (turnd.workspace / "go").touch()
    until(lambda: not client.environments()[session]["jobs"])
    thinking.set()
    client.finish(turn)
    assert [request.raw.count(b"ended with exit code 3") for request in provider.requests] == [0, 0, 1, 1]


def test_a_long_wait_holds_no_worker_and_ends_at_once_by_a_message_or_a_cancel(turnd, provider):
    turnd.configure("[cache]\nidle_ttl_ms = 1\nreap_interval_ms = 0")
    sleep = Call("wait", {"ms": HOUR_MS})
    by_prompt(
        provider,
        steered=[Js("var kept = 42"), sleep, Js("kept")],
        queued=[sleep],
        cancelled=[sleep],
        built=[job("echo the output"), sleep, Call("wait", {"job": 1})],
        limited=[rate_limit(3600)],
    )
    client, sessions, turns = turnd.connect(), {}, {}
    for name in ("steered", "queued", "cancelled", "built", "limited"):
        sessions[name] = client.session()
        turns[name] = client.submit(sessions[name], name, mode="yolo", model=f"mock/{name}")
        assert client.event("turn.waiting", turnId=turns[name])["until"] > time.time() + 3000
    until(lambda: client.metric("turnd_workers") == 0, "the worker to go")
    until(lambda: client.call("_turnd/reap") and [*client.environments()] == [sessions["built"]], "the eviction")
    [pending] = client.call("_turnd/attach", sessionId=sessions["limited"])["turns"]
    assert pending["waiting"]["on"] == "rate_limit" and "slow down" in pending["waiting"]["reason"]
    assert len(provider.requests) == 7

    for name in ("steered", "built"):
        assert client.submit(sessions[name], "wake up", delivery="steer") == turns[name]
    assert client.finish(turns["steered"]).output == "42" and b"wake up" in requests_of(provider, "steered")[2].raw
    assert "the output" in client.finish(turns["built"]).output
    assert client.ask(sessions["queued"], "next").status == client.finish(turns["queued"]).status == "completed"
    assert b"ended early" in requests_of(provider, "queued")[1].raw
    for name in ("cancelled", "limited"):
        assert client.cancel(sessions[name], turns[name]).status == "cancelled"
    assert client.ask(sessions["cancelled"], "again").status == "completed"


def test_timers_rate_limits_and_approvals_outlive_a_crash_with_their_clients_environment(turnd, provider):
    turnd.configure('api_key_env = "MOCK_KEY"')
    effect = ("sh", {"command": "echo $WHO >> effects"})
    by_prompt(
        provider,
        timer=[Call("wait", {"ms": 1500})],
        limited=[rate_limit(1.5)],
        allowed=[Calls(("write", {"path": "note", "text": "a"}), effect)],
        denied=[Calls(effect)],
        orphaned=[job("echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600"), Call("wait", {"job": 1})],
    )
    client, sessions, turns = turnd.connect(env=turnd.env | {"MOCK_KEY": KEY, "WHO": "client"}), {}, {}
    for name in ("orphaned", "allowed", "denied", "timer", "limited"):
        sessions[name] = client.session()
        mode = "yolo" if name == "orphaned" else "ask"
        turns[name] = client.submit(sessions[name], name, mode=mode, model=f"mock/{name}", allow=["write(**)"])
        client.event("turn.waiting", turnId=turns[name])
    until((turnd.workspace / "pid").exists)
    turnd.kill()
    until(lambda: not is_running(int((turnd.workspace / "pid").read_text())), "the job to end with the daemon")

    after = turnd.start().connect()
    for session in sessions.values():
        after.call("_turnd/attach", sessionId=session, after=0)
    for name, answer in (("allowed", "allow_once"), ("denied", "deny")):
        assert after.answer(client.event("request.opened", turnId=turns[name]), answer)
    outcomes = {name: after.finish(turn) for name, turn in turns.items()}
    assert {outcome.status for outcome in outcomes.values()} == {"completed"}
    assert (turnd.workspace / "effects").read_text() == "client\n"
    for name in ("allowed", "denied"):
        assert len(outcomes[name].of("request.opened")) == 1
        assert len(outcomes[name].of("action.started")) == len(outcomes[name].of("action.ended"))
    assert "denied" in requests_of(provider, "denied")[1].tool_results[0]
    assert "stopped or died" in requests_of(provider, "orphaned")[2].tool_results[1]
    assert [len(requests_of(provider, name)) for name in ("timer", "limited")] == [2, 2]
    assert {request.headers["Authorization"] for request in provider.requests} == {f"Bearer {KEY}"}
    assert KEY.encode() not in turnd.stored_bytes()
    until(lambda: not [each for each in turnd.descendants() if "turnd-handover" in each.cmdline()], "the holder to go")


def test_an_approval_is_asked_again_if_the_change_is_no_longer_the_one_that_was_shown(turnd, provider):
    notes = turnd.workspace / "notes"
    notes.write_text("one\ntwo\n")
    provider.script(Call("edit", {"path": "notes", "old": "two", "new": "2"}))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "go")
    first = client.event("request.opened")
    turnd.stop()
    notes.write_text("zero\ntwo\n")
    after = turnd.start().rejoin(session, after=first["seq"])
    after.answer(first, "allow_once")
    second = after.event("request.opened")
    assert "zero" in second["action"]["diff"]["oldText"] and notes.read_text() == "zero\ntwo\n"
    after.answer(second, "allow_once")
    assert after.finish(turn).status == "completed" and notes.read_text() == "zero\n2\n"
    assert "level=error" not in (turnd.home / "turnd.log").read_text()


def test_a_time_limit_holds_across_a_restart_and_spares_the_time_that_a_person_took(turnd, provider):
    hold = threading.Event()
    by_prompt(
        provider,
        asleep=[Call("wait", {"ms": HOUR_MS})],
        asking=[Call("write", {"path": "note", "text": "a"})],
        draining=[Say("keeps the drain open", hold=hold)],
    )
    client, sessions, turns = turnd.connect(), {}, {}
    for name, limit in (("asking", 600_000), ("asleep", 1500), ("draining", 600_000)):
        sessions[name] = client.session()
        turns[name] = client.submit(sessions[name], name, timeoutMs=limit)
        client.event("text" if name == "draining" else "turn.waiting", turnId=turns[name])
    turnd.process.send_signal(signal.SIGTERM)
    until(lambda: b"draining" in (turnd.home / "turnd.log").read_bytes())
    taken = time.time() - client.event("turn.waiting", turnId=turns["asking"])["since"]
    client.answer(client.event("request.opened"), "allow_once")
    hold.set()
    turnd.process.wait(30)

    turnd.start()
    first, second = turnd.rejoin(sessions["asking"]).finish(turns["asking"]).of("turn.started")
    assert second["deadline"] - first["deadline"] > taken - 0.001
    late = turnd.rejoin(sessions["asleep"]).finish(turns["asleep"])
    assert (late.status, late.error["kind"]) == ("failed", "limit") and "1.5 s" in json.dumps(late.error)
