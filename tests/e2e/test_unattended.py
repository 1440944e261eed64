"""Turns that nobody watches: the inbox, desktop notifications, and the limits that the daemon holds them to."""

import json

import pytest

from tests.e2e.test_waiting import KEY, by_prompt, rate_limit, requests_of
from tests.support.client import Refused, until
from tests.support.provider import Call, Fail, Js, Say

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def detach(client, prompt, **params):
    """A session of its own, with a turn that no client is attached to."""
    session = client.call("_turnd/open", cwd=str(client._workspace))["session"]["sessionId"]
    client.submit(session, prompt, **params)
    return session


def inbox(client, **params):
    return {item["title"]: item for item in client.call("_turnd/inbox", **params)["items"]}


def test_the_inbox_has_what_needs_the_user_until_a_client_has_shown_it(turnd, provider):
    turnd.configure('[models."mock/mock"]\ninput_price = 1.0\noutput_price = 0.0')
    by_prompt(
        provider,
        done=[Call("write", {"path": "made", "text": "a\nb\n"}, input_tokens=20_000), Say("ok", input_tokens=30_000)],
        failed=[Fail(400, "no such model")],
        cut=[Js("1")],
        asking=[Call("sh", {"command": "touch x"})],
        sleeping=[rate_limit(3600)],
        watched=[],
    )
    client = turnd.connect()
    client.ask(client.session(), "watched")
    done, failed = detach(client, "done", allow=["write(made)"]), detach(client, "failed")
    detach(client, "cut", maxSteps=1)
    detach(client, "asking")
    detach(client, "sleeping", model="mock/other")
    states = {"asking": "waiting", "failed": "failed", "cut": "failed", "done": "done", "sleeping": "sleeping"}
    until(lambda: {title: item["state"] for title, item in inbox(client, busy=True).items()} == states)
    turnd.stop()

    client = turnd.start().connect()
    items = inbox(client)
    assert [item["state"] for item in items.values()] == ["waiting", "failed", "failed", "done"]
    assert items["asking"]["question"] == "touch x" and "no such model" in items["failed"]["error"]
    assert items["done"]["files"] == [{"path": "made", "added": 2, "removed": 0}]
    assert items["done"]["cost"] == pytest.approx(0.05)
    listed = {each["title"]: each["state"] for each in client.call("_turnd/sessions")["sessions"]}
    assert listed == states | {"watched": "done"}

    turnd.rejoin(done).event("turn.ended")
    script = turnd.connect()
    script.call("_turnd/attach", sessionId=failed, after=0, shows=False)
    script.event("turn.ended")
    assert inbox(client).keys() == {"asking", "failed", "cut"}


def test_the_desktop_hears_of_turns_that_no_client_watches_and_their_text_stays_text(turnd, provider):
    programs, heard = turnd.root / "bin", turnd.root / "heard"
    for folder, output in ((programs, heard), (turnd.workspace / "bin", turnd.root / "planted")):
        folder.mkdir()
        (folder / "notify-send").write_text(f"#!/bin/sh\nIFS='|'; printf '%s\\n' \"$*\" >> {output}\n")
        (folder / "notify-send").chmod(0o755)
    command = f"echo <b>&$(id)\x1b[2J\n\\074 {KEY}"
    by_prompt(provider, asking=[Call("sh", {"command": command})], failed=[Fail(400, "no")], done=[], watched=[])
    headless = turnd.env | {"PATH": f"{turnd.workspace}/bin:{programs}:/usr/bin:/bin", "SOME_API_KEY": KEY}
    client, remote = turnd.connect(env=headless | {"DISPLAY": ":77"}), turnd.connect(env=headless)
    client.ask(client.session(), "watched")
    detach(remote, "watched by nobody, with no desktop")
    until(lambda: inbox(remote))
    for prompt in ("asking", "failed", "done --icon=x"):
        detach(client, prompt)
    until(lambda: heard.exists() and heard.read_text().count("\n") >= 3)
    lines = sorted(line.split("|") for line in heard.read_text().splitlines())
    assert [line[:3] for line in lines] == [
        ["--app-name=turnd", "--", f"turnd {summary}"]
        for summary in ("failed: failed", "is done: done --icon=x", "needs you: asking")
    ]
    assert lines[2][3] == "echo &lt;b&gt;&amp;$(id)[2J \\\\074 [redacted]"
    assert not (turnd.root / "planted").exists()


def test_the_daemon_holds_a_detached_turn_to_its_limits_and_to_no_other_turn(turnd, provider):
    touch = "await sh('touch {}')".format
    by_prompt(
        provider,
        slow=[Call("sh", {"command": "sleep 600"})],
        stalled=[Say("thinking", stall=True)],
        limited=[rate_limit(3600)],
        long=[Js("1"), Js("2"), Js("3")],
        allowed=[Js(touch("first")), Say("ok"), Js(touch("second"))],
    )
    client = turnd.connect()
    for name in ("slow", "stalled", "limited"):
        session = detach(client, name, timeoutMs=400, mode="yolo", model=f"mock/{name}")
        client.call("_turnd/attach", sessionId=session, after=0)
    endings = until(lambda: client.read() and len(found := [e for e in client.events if "status" in e]) == 3 and found)
    assert {(ending["status"], ending["error"]["kind"]) for ending in endings} == {("failed", "limit")}
    assert client.ask(client.session(), "long", maxSteps=2).ended["stopReason"] == "max_turn_requests"
    assert len(requests_of(provider, "long")) == 2

    session = client.session()
    with pytest.raises(Refused, match="sh\\(touch"):
        client.submit(session, "allowed", allow=["sh(touch"])
    assert client.ask(session, "allowed", allow=["sh(touch *)"]).status == "completed"
    client.event("request.opened", turnId=client.submit(session, "again"))
    assert [path.name for path in turnd.workspace.iterdir()] == ["first"]


def test_an_answer_must_meet_the_output_schema_within_three_tries(turnd, provider):
    by_prompt(
        provider,
        mended=[Say("It is 3."), Say('{"count": "3"}'), Say('```json\n{"count": 3}\n```')],
        hopeless=[Say("{}")] * 9,
        remote=[Say("{}")] * 9,
    )
    client = turnd.connect()
    assert client.ask(client.session(), "mended", outputSchema=SCHEMA).ended["output"] == {"count": 3}
    first, _, last = requests_of(provider, "mended")
    assert json.dumps(SCHEMA, separators=(",", ":")) in "".join(first.user_texts)
    assert "$.count: '3' is not of type 'integer'" in last.user_texts[-1]
    failure = client.ask(client.session(), "hopeless", outputSchema=SCHEMA).error
    assert failure["kind"] == "schema" and "'count' is a required" in failure["message"]
    assert len(requests_of(provider, "hopeless")) == 3

    for schema, cause in (({"type": "thing"}, r"\$\.type"), ({"$ref": f"{provider.url}/schema"}, "not in it")):
        with pytest.raises(Refused, match=cause):
            client.submit(client.session(), "remote", outputSchema=schema)
    assert "/v1/schema" not in provider.visited and not requests_of(provider, "remote")
