import json

from hypothesis import given, settings
from hypothesis import strategies as st

from daemon.cli.bridge.relay import Relay
from protocol.client import encode
from protocol.errors import CURSOR_AHEAD, LIMIT_EXCEEDED, NOT_FOUND
from protocol.framing import MAX_MESSAGE_BYTES

SERVERS = [{"name": "docs", "command": "docs-server", "args": [], "env": []}]


def line(**fields):
    return encode({"jsonrpc": "2.0", **fields})


def update(seq, text="x", session="s1"):
    params = {"sessionId": session, "update": {"text": text}}
    return line(method="session/update", params=params | ({"_meta": {"turnd": {"seq": seq}}} if seq else {}))


def take(buffer):
    messages = [json.loads(each) for each in bytes(buffer).splitlines()]
    buffer.clear()
    return messages


def exchange(relay, method, params, result):
    relay.from_editor(line(id=0, method=method, params=params))
    relay.from_daemon(line(id=0, result=result))
    take(relay.to_editor)
    return take(relay.to_daemon)[0]


def with_session():
    relay = Relay({"KEY": "secret"})
    relay.connected()
    exchange(relay, "initialize", {"protocolVersion": 1}, {})
    exchange(relay, "session/new", {"cwd": "/w", "mcpServers": SERVERS}, {"sessionId": "s1"})
    return relay


def refuse_resume(relay, code, message):
    relay.disconnected()
    relay.connected()
    greeting, resume = take(relay.to_daemon)
    relay.from_daemon(line(id=greeting["id"], result={}))
    relay.from_daemon(line(id=resume["id"], error={"code": code, "message": message}))


def reconnect(relay):
    """Answer the relay's own requests, and return them."""
    relay.disconnected()
    relay.connected()
    requests = take(relay.to_daemon)
    for request in requests:
        relay.from_daemon(line(id=request["id"], result={}))
    return requests


def prompt(request_id):
    return line(id=request_id, method="session/prompt", params={"sessionId": "s1", "prompt": []})


def meta(request):
    return request["params"]["_meta"]["turnd"]


def test_the_environment_joins_what_the_editor_put_in_meta():
    relay = Relay({"KEY": "secret"})
    relay.connected()
    sent = exchange(relay, "initialize", {"_meta": {"editor": 1}}, {})
    assert sent["params"] == {"_meta": {"editor": 1, "turnd": {"env": {"KEY": "secret"}}}}


def test_a_new_connection_is_restored_out_of_the_editors_sight_before_the_prompt_is_repeated():
    relay = with_session()
    relay.from_editor(prompt(1))
    [first] = take(relay.to_daemon)
    relay.from_daemon(update(7) + update(None))
    take(relay.to_editor)

    greeting, resume = reconnect(relay)
    assert meta(greeting) == {"env": {"KEY": "secret"}}
    assert resume["params"]["mcpServers"] == SERVERS
    assert meta(resume) == {"after": 7, "keys": [meta(first)["key"]]}
    first["params"]["_meta"]["turnd"]["resent"] = True
    assert take(relay.to_daemon) == [first]
    assert not relay.to_editor


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.data())
def test_wherever_the_stream_is_cut_the_cursor_is_the_last_whole_update(data):
    decoy = ',"_meta":{"turnd":{"seq":99}}}}'
    stream = b"".join(update(seq, decoy) + update(None, decoy) for seq in range(1, 5))
    cut = data.draw(st.integers(0, len(stream)))
    step = data.draw(st.integers(1, 200))
    relay = with_session()
    for start in range(0, cut, step):
        relay.from_daemon(stream[start : min(cut, start + step)])
    whole = stream[: stream.rfind(b"\n", 0, cut) + 1]
    resume = reconnect(relay)[1]
    assert relay.to_editor == whole
    assert meta(resume)["after"] == (whole.count(b"\n") + 1) // 2


def test_a_cancel_that_may_have_been_lost_follows_its_own_prompt_alone():
    relay = with_session()
    relay.from_editor(prompt(1) + line(method="session/cancel", params={"sessionId": "s1"}) + prompt(2))
    first, cancel, second = take(relay.to_daemon)
    reconnect(relay)
    cancel["params"]["_meta"] = {"turnd": {"keys": [first["params"]["_meta"]["turnd"]["key"]]}}
    for sent in (first, second):
        sent["params"]["_meta"]["turnd"]["resent"] = True
    assert take(relay.to_daemon) == [first, cancel, second]


def test_a_cancel_waits_for_the_restoration_and_comes_after_the_repeated_prompt():
    relay = with_session()
    relay.from_editor(prompt(1))
    relay.disconnected()
    relay.connected()
    restoring = take(relay.to_daemon)
    relay.from_editor(line(method="session/cancel", params={"sessionId": "s1"}))
    assert not relay.to_daemon
    relay.from_daemon(b"".join(line(id=request["id"], result={}) for request in restoring))
    assert [message["method"] for message in take(relay.to_daemon)] == ["session/prompt", "session/cancel"]


def test_requests_that_died_with_the_daemon_are_withdrawn_and_their_answers_dropped():
    relay = with_session()
    for request_id in ("answered", "withdrawn", "open"):
        relay.from_daemon(line(id=request_id, method="session/request_permission", params={}))
    relay.from_editor(line(id="answered", result={}))
    relay.from_daemon(line(method="$/cancel_request", params={"requestId": "withdrawn"}))
    take(relay.to_editor)
    reconnect(relay)
    assert [message["params"] for message in take(relay.to_editor)] == [{"requestId": "open"}]
    relay.from_editor(line(id="open", result={}))
    assert not relay.to_daemon


def test_a_cursor_ahead_of_the_log_resumes_from_its_end():
    relay = with_session()
    relay.from_daemon(update(50))
    refuse_resume(relay, CURSOR_AHEAD, "start over")
    [again] = take(relay.to_daemon)
    assert "after" not in meta(again)
    relay.from_daemon(line(id=again["id"], result={"_meta": {"turnd": {"seq": 40}}}))
    assert meta(reconnect(relay)[1])["after"] == 40


def test_an_interrupted_load_carries_on_where_it_was():
    relay = with_session()
    relay.from_daemon(update(9))
    relay.from_editor(line(id=1, method="session/load", params={"sessionId": "S1", "cwd": "/w", "mcpServers": []}))
    relay.from_daemon(update(3))
    assert [request["method"] for request in reconnect(relay)] == ["initialize"]
    [load] = take(relay.to_daemon)
    assert (load["id"], meta(load)["after"]) == (1, 3)


def test_a_closed_session_is_not_resumed():
    relay = with_session()
    exchange(relay, "session/close", {"sessionId": "s1"}, {})
    assert [request["method"] for request in reconnect(relay)] == ["initialize"]


def test_a_session_that_is_gone_does_not_hold_up_the_editor(capsys):
    relay = with_session()
    relay.from_editor(prompt(1))
    refuse_resume(relay, NOT_FOUND, "no such session")
    assert [message["id"] for message in take(relay.to_daemon)] == [1]
    assert "could not restore s1: no such session" in capsys.readouterr().err


def test_a_request_that_is_unsafe_to_repeat_fails_instead():
    relay = with_session()
    relay.from_editor(line(id=1, method="_turnd/undo", params={"sessionId": "s1"}))
    reconnect(relay)
    assert not relay.to_daemon
    assert [(message["id"], "error" in message) for message in take(relay.to_editor)] == [(1, True)]


def test_only_a_persons_request_may_start_a_stopped_daemon():
    relay = with_session()
    relay.disconnected()
    relay.from_editor(line(id=1, method="session/list", params={}))
    assert not relay.may_start_daemon
    relay.from_editor(prompt(2))
    assert relay.may_start_daemon


def test_an_overlong_line_gets_an_error_and_garbage_goes_to_the_daemon():
    relay = with_session()
    garbage = b"\xff{\n" + b"[" * 100_000 + b"\n" + b'{"id":[],"method":3}\n'
    relay.from_editor(b"x" * (MAX_MESSAGE_BYTES + 1) + b"\n" + garbage)
    assert [message["error"]["code"] for message in take(relay.to_editor)] == [LIMIT_EXCEEDED]
    assert relay.to_daemon == garbage
