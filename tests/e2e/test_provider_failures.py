"""What a turn makes of a provider's outages and odd replies."""

from tests.support.provider import Call, Calls, Fail, Js, Raw, Say, chunk, sse
from tests.support.provider_checks import BoundThinking

OVERLOADED = {"error": {"type": "overloaded_error", "message": "Overloaded"}}
WRITTEN = '<tool_call>\n{"name": "sh", "arguments": {"command": "ls"}}\n</tool_call>'


def test_no_odd_reply_ends_as_a_silent_success(turnd, provider):
    turnd.configure(top='mode = "yolo"')
    client = turnd.connect()
    session = client.session()

    provider.script(Raw(sse(chunk("MALFORMED_FUNCTION_CALL"), "[DONE]")))
    assert "MALFORMED_FUNCTION_CALL" in client.ask(session, "go").error["message"]

    provider.script(Say(WRITTEN))
    assert client.ask(session, "go").status == "completed" and "written as text" in provider.requests[-1].user_texts[-1]
    provider.script(*[Say(WRITTEN)] * 3)
    assert "not set up to parse" in client.ask(session, "go").error["message"]

    provider.script(Calls(("write", {"path": "refused", "text": ""}), stop="refusal"))
    turn = client.ask(session, "go")
    assert turn.ended["stopReason"] == "refusal" and "content_filter" in turn.notices

    provider.script(Call("write", '{"path": "cut", "text": "lo', stop="max_tokens"))
    assert client.ask(session, "go").text == "ok" and "cut off" in provider.requests[-1].user_texts[-1]
    assert list(turnd.workspace.iterdir()) == []


def test_an_overload_is_retried_while_no_answer_was_shown_also_within_a_summary(turnd, provider):
    client = turnd.connect()
    session = client.session()
    provider.script(Raw(sse(chunk(reasoning_content="lost thought"), OVERLOADED)), Say("one", thought="kept"))
    assert client.ask(session, "first").text == "one"
    provider.script(Raw(sse(chunk(content="so far"), OVERLOADED)))
    turn = client.ask(session, "second")
    assert (turn.status, turn.text) == ("failed", "so far") and b"lost thought" not in provider.requests[-1].raw

    too_long = Fail(400, "Range of input length should be [1, 129024]")
    provider.script(too_long, Raw(sse(chunk(content="HALF"), OVERLOADED)), Say("THE SUMMARY"))
    assert client.ask(session, "third").text == "ok"
    assert b"THE SUMMARY" in provider.requests[-1].raw and b"HALF" not in provider.requests[-1].raw


def test_sessions_wait_out_one_rate_limit_together(turnd, provider):
    client = turnd.connect()
    sessions = [client.session() for _ in range(10)]
    provider.script(Fail(429, "Rate limit reached. Please try again in 3s."))
    turns = [client.submit(sessions[0], "go")]
    until = client.event("turn.waiting", on="rate_limit")["until"]
    turns += [client.submit(session, "go") for session in sessions[1:]]
    outcomes = [client.finish(turn) for turn in turns]
    assert [outcome.text for outcome in outcomes] == ["ok"] * 10 and len(provider.requests) == 11
    assert min(request.time for request in provider.requests[1:]) > until - 0.1


def test_signed_thinking_survives_compaction_and_a_restart(turnd, provider):
    turnd.configure(api="anthropic", context_window=8000)
    provider.rules.append(bound := BoundThinking(provider))

    def respond(request):
        is_prompt = "tools" in request.body and request.body["messages"][-1]["content"][-1]["type"] == "text"
        return Js("1", thought=bound.thought()) if is_prompt else Say("done", thought=bound.thought())

    provider.respond = respond
    client = turnd.connect()
    session = client.session()
    for prompt in ("one", "two", "three", "/compact", "four"):
        assert client.ask(session, prompt).status == "completed"
    turnd.stop()
    assert turnd.start().rejoin(session).ask(session, "five").status == "completed"
    assert provider.requests[-1].raw.count(b'"signature"') == 3


def test_the_vendors_variables_are_the_clients(turnd, provider):
    turnd.start()
    root = provider.url.removesuffix("/v1")
    for model, env, path in [
        ("anthropic/x", {"ANTHROPIC_BASE_URL": f"{root}/a", "ANTHROPIC_API_KEY": "gateway-key"}, "/a/v1/messages"),
        ("openai/x", {"OPENAI_BASE_URL": f"{root}/b", "OPENAI_API_KEY": "gateway-key"}, "/b/responses"),
        ("ollama/x", {"OLLAMA_HOST": f"{root}/c"}, "/c/v1/chat/completions"),
    ]:
        # Should the variable be missed, the request still goes no further than the scripted provider.
        client = turnd.connect(env=env | {"ALL_PROXY": root})
        assert client.ask(client.session(), "go", model=model).text == "ok" and provider.requests[-1].path == path


def test_a_prompt_past_ollamas_window_is_never_sent_and_the_session_goes_on(turnd, provider):
    provider.pages = {"/api/ps": {"models": [{"name": "small:latest", "context_length": 4096}]}}
    client = turnd.connect()
    session = client.session()
    turn = client.ask(session, "word " * 58_000, model="ollama/small")
    assert "OLLAMA_CONTEXT_LENGTH" in turn.error["message"] and provider.requests == []
    turn = client.ask(session, "never mind")
    assert (turn.text, len(turn.of("compacted"))) == ("ok", 1)
    assert max(len(request.raw) for request in provider.requests) < 4 * 4096
