"""What comes of each stream that a server may send."""

import json

import pytest

from protocol.events import Tokens
from sessions.providers.messages import Request
from tests.sessions.providers.harness import TOOLS, user
from tests.support.provider import Call, Js, Raw, Say, chunk, sse

ERRORS = {
    "openai-chat": {"error": {"message": "the GPU melted"}},
    "anthropic": {"type": "error", "error": {"type": "odd", "message": "the GPU melted"}},
    "openai-responses": {"type": "response.failed", "response": {"error": {"message": "the GPU melted"}}},
}
TEXTS = {
    "openai-chat": chunk(content="so far"),
    "anthropic": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "so far"}},
    "openai-responses": {"type": "response.output_text.delta", "delta": "so far"},
}


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


async def test_a_reply_brings_text_reasoning_calls_and_usage(harness, provider, api):
    harness.use(api)
    provider.script(Js("1", "2", text="Let me see.", thought=["hm", "m"], input_tokens=7))
    reply = await harness.ask()
    assert (harness.text, harness.thought) == ("Let me see.", "hmm")
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == [
        ("js", {"code": "1"}),
        ("js", {"code": "2"}),
    ]
    assert (reply.model, reply.stop, reply.tokens) == ("mock/mock", "end_turn", Tokens(7, 1))
    assert (harness.sent.system, harness.sent.user_texts) == ("Be brief.", ["hi"])


async def test_deltas_that_arrive_together_are_heard_together(harness, provider, api):
    harness.use(api)
    provider.script(Say(*"abcdefghij"))
    await harness.ask()
    assert harness.heard.texts == ["abcdefghij"]


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"a"', "js", id="x"), piece(":1}"), piece('{"b"', "js", id="y"), piece(":2}")],
        [piece('{"a":1}', "js", id="x", index=0), piece("", "js", id="y", index=0), piece('{"b":2}', index=0)],
        [piece('{"a":1}', "js", index=0), piece("", "js", index=0), piece('{"b":2}', index=0)],
        [piece('{"a":1}', "js", id=""), piece('{"b":2}', "js", id="")],
        [piece('{"a":1}', "js", id="x", index=0), piece('{"b":2}', "js", id="x", index=0)],
        [piece('{"a"', "js", index=0), piece('{"b"', "js", index=1), piece(":1}", index=0), piece(":2}", index=1)],
        [piece('{"a"', "js", id="x"), piece('{"b"', "js", id="y"), piece(":1}", id="x"), piece(":2}", id="y")],
        [
            piece(text, "js", id=f"c{i}", index=i)
            for i, key in enumerate("ab")
            for text in (f'{{"{key}":', f"{i + 1}}}", "")
        ],
        [piece({"a": 1}, "js"), piece({"b": 2}, "js")],
    ],
    ids=["no index", "index 0", "no id", "empty id", "one id", "interleaved", "by id", "name repeated", "objects"],
)
async def test_two_calls_stay_intact_however_their_deltas_are_labelled(harness, provider, pieces):
    provider.script(Raw(sse(*pieces, chunk("tool_calls"), "[DONE]")))
    reply = await harness.ask()
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == [("js", {"a": 1}), ("js", {"b": 2})]
    await harness.ask(None)
    assert harness.sent.tool_results == ["42", "42"]


async def test_a_call_id_that_the_server_uses_again_is_replaced(harness, provider):
    provider.respond = lambda request: Raw(sse(piece("{}", "js", id="call_0"), "[DONE]"))
    ids = [(await harness.ask()).calls[0].id for _ in range(3)]
    after_compaction = Request("", [user("summary")], TOOLS, earlier_call_ids=set(ids))
    ids.append((await harness.router.complete("mock/mock", after_compaction, harness.heard)).calls[0].id)
    assert ids[0] == "call_0" and len(set(ids)) == 4


async def test_chunks_without_choices_are_normal_and_their_usage_is_recorded(harness, provider):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 5}}
    provider.script(Raw(sse({"choices": []}, chunk("stop", content="a"), {"usage": usage}, "[DONE]")))
    reply = await harness.ask()
    assert (harness.text, reply.tokens) == ("a", Tokens(9, 2, 5))


async def test_anthropics_input_count_includes_the_cached_tokens(harness, provider):
    harness.use("anthropic")
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300, "output_tokens": 1}
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 8}}
    provider.script(Raw(sse({"type": "message_start", "message": {"usage": usage}}, delta)))
    assert (await harness.ask()).tokens == Tokens(321, 8, 300)


async def test_an_error_inside_a_stream_shows_the_providers_message_and_keeps_the_text(harness, provider, api):
    harness.use(api)
    provider.script(Raw(sse(TEXTS[api], ERRORS[api])))
    assert "the GPU melted" in str(await harness.failure())
    assert (harness.text, len(provider.requests)) == ("so far", 1)


@pytest.mark.parametrize(
    "ending", [sse("[DONE]"), b"data: [DONE]", sse(chunk("stop")), sse(chunk("stop")) + b"data: {"]
)
@pytest.mark.parametrize("cut", [False, True])
async def test_either_done_or_a_finish_reason_completes_a_reply(harness, provider, ending, cut):
    provider.script(Raw(sse(chunk(content="a")), ending, cut=cut))
    assert ((await harness.ask()).stop, harness.text) == ("end_turn", "a")


@pytest.mark.parametrize("cut", [False, True])
async def test_a_stream_that_just_ends_has_failed_and_is_not_replayed(harness, provider, api, cut):
    harness.use(api)
    provider.script(Raw(sse(TEXTS[api]), cut=cut))
    assert (await harness.failure()).kind == "provider"
    assert (harness.text, len(provider.requests)) == ("so far", 1)


async def test_a_stream_cut_in_a_calls_arguments_gives_no_call(mock_clock, harness, provider):
    provider.script(Raw(sse(piece("{}", "js", id="a"), piece('{"code": "rm', "js", id="b")), cut=True))
    assert ((await harness.ask()).calls, harness.text, len(provider.requests)) == ([], "ok", 2)


async def test_odd_line_breaks_and_single_bytes_give_the_same_text(harness, provider):
    text = "a\u2028b\u2029c\x85é😀"
    stream = f"data:{json.dumps(chunk(content=text), ensure_ascii=False)}\r\n\r\ndata:[DONE]\r\n\r\n".encode()
    provider.script(Raw(*(bytes([byte]) for byte in stream), gap=0.001))
    await harness.ask()
    assert harness.text == text


@pytest.mark.parametrize("gap", [0, 0.01])
async def test_split_surrogates_are_joined_and_lone_ones_replaced(harness, provider, api, gap):
    harness.use(api)
    provider.script(Say("a\ud83d", "\ude00b", "\udc00", "c\ud83d", "d", gap=gap), Call("js", '{"code":"😀\ud83d"}'))
    await harness.ask()
    assert harness.text == "a😀b\ufffdc\ufffdd"
    assert (await harness.ask()).calls[0].arguments == '{"code":"😀\ufffd"}'


async def test_a_reply_cut_by_the_token_limit_says_so_and_loses_the_cut_call(harness, provider, api):
    harness.use(api)
    cut = Js("1", stop="max_tokens")
    cut.calls.append(("js", '{"code": "rm -r'))
    provider.script(cut)
    reply = await harness.ask()
    assert (reply.stop, [call.arguments for call in reply.calls]) == ("max_tokens", ['{"code": "1"}'])


async def test_a_refusal_is_reported(harness, provider, api):
    harness.use(api)
    provider.script(Say("I", stop="refusal"))
    assert (await harness.ask()).stop == "refusal"


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (Raw(b"<h1>Log in to the Wi-Fi</h1>", content_type="text/html"), "not an event stream: <h1>Log in"),
        (Raw(b"data: not json\n\n"), "unreadable event"),
        (Raw(sse({"choices": 3})), "unreadable event"),
        (Raw(b'data: {"error":' + b"[" * 100_000 + b"\n\n"), "nested too deeply"),
        (Raw(*[sse(chunk(content="x" * 2**20))] * 33), "larger than 32 MiB"),
        (Raw(sse(*[piece("{}", "js", index=index) for index in range(9000)])), "larger than 32 MiB"),
    ],
)
async def test_nonsense_from_a_server_fails_once_and_names_the_cause(harness, provider, reply, complaint):
    provider.script(reply)
    assert complaint in str(await harness.failure())
    assert len(provider.requests) == 1
