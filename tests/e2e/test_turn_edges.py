"""Messages and restarts that meet a turn at an awkward moment."""

import threading
import time

import pytest

from tests.support.client import until
from tests.support.provider import Call, Say

CONNECT = "curl -sS http://127.0.0.2:9/"


def test_a_message_that_comes_with_the_answers_end_is_answered(turnd, provider):
    client = turnd.connect()
    session = client.session()
    for number in range(5):  # the changed files are counted after the answer, which takes a while
        provider.script(Call("sh", {"command": f"seq 9{number} | split -l 1"}), Say(f"done {number}"))
        client.submit(session, "go", mode="yolo")
        client.event("text", text=f"done {number}")
        client.finish(client.submit(session, f"more {number}", delivery="steer"))
        assert provider.requests[-1].user_texts[-1].startswith(f"more {number}")


@pytest.mark.needs("bwrap", "curl")
@pytest.mark.parametrize("background", [False, True])
def test_the_time_of_an_approval_that_a_restart_withdraws_is_still_free(turnd, provider, background):
    provider.script(Call("sh", {"command": CONNECT, "background": background}), Call("wait", {"ms": 600_000}))
    client = turnd.connect()
    session = client.session()
    client.submit(session, "go", mode="auto", timeoutMs=900_000)
    client.event("request.opened")
    asked = time.time()
    if background:
        client.event("turn.waiting", on="time")
    until(lambda: time.time() > asked + 0.2)
    turnd.stop()
    client = turnd.start().rejoin(session)
    assert client.event("request.closed")["deadline"] >= client.event("turn.started")["deadline"] + 0.2


@pytest.mark.needs("bwrap", "curl")
def test_a_reply_is_drained_although_a_job_asks(turnd, provider):
    hold = threading.Event()
    provider.script(Call("sh", {"command": CONNECT, "background": True}), Say("begun", hold=hold))
    client = turnd.connect()
    turn = client.submit(client.session(), "go", mode="auto")
    client.event("request.opened")
    client.event("text")
    client.call("_turnd/shutdown")
    until(lambda: b"draining" in turnd.stored_bytes())
    hold.set()
    assert client.finish(turn).status == "completed"
