"""Every history is sent in a form that its API accepts, and starts with the bytes of the one before."""

import gc
import itertools
import json
import sys

import pytest
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.events import ToolCall
from sessions.providers import router
from sessions.providers.history import MESSAGES_AT_ONCE, HistoryEncoder
from sessions.providers.messages import AssistantMessage, Image, Request, ToolResult
from sessions.providers.wire import Target
from sessions.settings.schema import ProviderSettings
from tests.sessions.providers.harness import TOOLS, user
from tests.support.provider import APIS, Call, Fail, Js, Raw, Say, Seen, chunk, sse

PICTURE = Image("image/png", "iVBORw0KGgo=")
REASONING = {"openai-chat": b"reasoning_content", "anthropic": b'"signature"', "openai-responses": b'"rs_'}

texts = st.sampled_from(["", " \n", "a", 'é😀"]}'])
calls = st.tuples(
    st.sampled_from(["js", "", "functions.js"]), st.sampled_from(["", "{}", "[1]", "{", '{"a":"\\ud83d"}'])
)
steps = st.lists(st.lists(texts | st.just(PICTURE)) | st.tuples(texts, st.lists(calls, max_size=2)), max_size=8)


def encoder(api):
    return HistoryEncoder(router.APIS[api], Target("mock/mock", "mock", "mock", ProviderSettings(api, "")))


@pytest.mark.parametrize("api", APIS)
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(steps=steps, cuts=st.lists(st.integers(0, 30), max_size=3))
def test_any_history_is_accepted_and_the_kept_encoding_matches_a_fresh_one(api, steps, cuts):
    messages, kept, ids = [user("start")], encoder(api), (f"functions.js:{n}|{'x' * 60}" for n in itertools.count())
    for step in steps:
        if isinstance(step, list):
            messages.append(user(*step))
        else:
            made = tuple(ToolCall(next(ids), *call) for call in step[1])
            messages.append(AssistantMessage(step[0], "hm", made, "other/model", {"blocks": [{"type": "odd"}]}))
            messages += [ToolResult(call.id, step[0], failed=True) for call in made]
        for cut in [*cuts, None]:
            request = Request("", [*messages[:cut], user("go on")], TOOLS)
            assert (body := kept.body(request)) == encoder(api).body(request)
        assert Seen(api, "", {"anthropic-version": "1"}, body, 0).read() is None


async def test_each_request_starts_with_the_bytes_of_the_last_also_after_a_restart(harness, provider, api):
    provider.script(Js("1", "2", thought="hm", text="a"), Say("b", thought="so"), Js("3"), Say("c"))
    harness.use(api)
    for prompt in ("one", None, "two", None):
        await harness.ask(prompt)
    harness.use(api)
    await harness.ask("three")
    for earlier, later in itertools.pairwise(provider.requests):
        assert later.raw.startswith(earlier.raw.removesuffix(b"]}"))


@pytest.mark.parametrize("api", APIS)
async def test_a_long_history_is_encoded_in_slices_to_the_same_bytes(api):
    messages = [user("start")]
    for number in range(MESSAGES_AT_ONCE):
        calls = (ToolCall(f"a{number}", "js", "{}"), ToolCall(f"b{number}", "js", "{}"))
        messages += [AssistantMessage("so", "", calls), *(ToolResult(call.id, "42") for call in calls)]
    request, sliced = Request("Be brief.", messages, TOOLS), encoder(api)
    with trio.testing.assert_checkpoints():
        await sliced.prepare(request)
    assert sliced.body(request) == encoder(api).body(request)


async def test_encodings_are_kept_across_side_requests_and_dropped_with_their_messages(harness):
    reads = []

    class Watched(tuple):
        def __iter__(self):
            reads.append(self)
            return super().__iter__()

    old = type(user())(Watched(["old"]))
    unheld = sys.getrefcount(old)
    harness.messages.append(old)
    await harness.ask()
    await harness.ask()
    reads.clear()
    await harness.router.complete("mock/mock", Request("Summarise.", [user("text")]), harness.heard)
    await harness.ask()
    assert reads == []
    harness.messages = harness.messages[3:]
    await harness.ask()
    gc.collect()
    assert sys.getrefcount(old) == unheld


@pytest.mark.parametrize("reply", [Say(), Say(" \n"), Say(thought="hm"), Js("1", text="\n")])
async def test_no_blank_text_is_sent_back(harness, provider, api, reply):
    harness.use(api)
    provider.script(reply)
    await harness.ask()
    await harness.ask()
    assert harness.sent.assistant_texts == []


async def test_a_badly_written_call_reaches_the_agent_as_written_and_goes_back_acceptably(harness, provider, api):
    harness.use(api)
    provider.script(Call("my tool", "{code: 1"))
    (call,) = (await harness.ask()).calls
    assert (call.name, call.arguments) == ("my tool", "{code: 1")
    await harness.ask(None)
    assert b"{code: 1" in harness.sent.raw and harness.sent.tool_results == ["42"]


async def test_reasoning_goes_back_to_the_same_model_after_a_restart_and_to_no_other(harness, provider, api):
    harness.use(api)
    provider.script(Js("1", thought="let me think"))
    await harness.ask()
    harness.use(api)
    await harness.ask(None)
    assert REASONING[api] in harness.sent.raw and b"let me think" in harness.sent.raw
    await harness.ask(model="mock/other")
    assert REASONING[api] not in harness.sent.raw and b"let me think" not in harness.sent.raw
    assert provider.rejections == []


async def test_the_reasoning_of_a_cancelled_reply_is_not_sent(harness, api):
    harness.use(api)
    harness.messages += [user("hi"), AssistantMessage("so f", "unsigned")]
    await harness.ask()
    assert b"unsigned" not in harness.sent.raw and harness.sent.assistant_texts == ["so f"]


@pytest.mark.parametrize(("before", "after"), list(itertools.permutations(APIS, 2)))
async def test_a_history_survives_a_change_of_api(harness, provider, before, after):
    harness.use(before)
    provider.script(Js("1", "2", thought="hm"))
    await harness.ask()
    harness.use(after)
    await harness.ask(None)
    assert harness.sent.tool_results == ["42", "42"] and provider.rejections == []


async def test_thinking_blocks_go_back_in_their_places(harness, provider):
    blocks = [
        {"type": "text", "text": "one"},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "tool_use", "id": "toolu_1", "name": "js", "input": {"code": "1"}},
        {"type": "text", "text": "two"},
    ]
    events = [
        event
        for index, block in enumerate([*blocks, {"type": "thinking", "thinking": "never signed"}])
        for event in (
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_stop", "index": index},
        )
    ]
    harness.use("anthropic")
    provider.script(Raw(sse(*events, {"type": "message_stop"})))
    await harness.ask()
    await harness.ask(None)
    assert harness.sent.body["messages"][1]["content"] == blocks


async def test_a_messages_phase_goes_back(harness, provider):
    item = {"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"type": "output_text", "text": "a"}]}
    harness.use("openai-responses")
    provider.script(Raw(sse({"type": "response.output_item.done", "item": item}, {"type": "response.completed"})))
    await harness.ask()
    await harness.ask()
    assert (harness.sent.body["input"][1]["phase"], harness.sent.assistant_texts) == ("commentary", ["a"])


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
async def test_reasoning_that_is_no_longer_valid_is_left_out_from_then_on(harness, provider, api):
    harness.use(api)
    provider.script(Say("a", thought="stale"), Say("b", thought="fresh"))
    await harness.ask()
    next(iter(harness.messages[-1].native.values()))[0].update(signature="bad", encrypted_content="bad")
    await harness.ask()
    assert len(harness.heard.retries) == 1
    await harness.ask()
    assert len(provider.rejections) == 1 and b"fresh" in harness.sent.raw and b"stale" not in harness.sent.raw


async def test_a_model_that_demands_reasoning_gets_a_placeholder_for_another_models_calls(harness, provider):
    provider.script(Js("1"), Fail(400, "The `reasoning_content` in the thinking mode must be passed back to the API."))
    await harness.ask(model="mock/other")
    await harness.ask(None)
    assert harness.sent.body["messages"][2]["reasoning_content"] == " "


async def test_geminis_thought_signatures_go_back_and_foreign_calls_get_the_stand_in(harness, provider):
    extra = {"google": {"thought_signature": "c2ln"}}
    call = {"id": "", "function": {"name": "js", "arguments": "{}"}, "extra_content": extra}
    provider.script(Js("1"), Raw(sse(chunk("stop", tool_calls=[call]), "[DONE]")))
    await harness.ask()
    await harness.ask(None, model="mock/gemini-flash-latest")
    await harness.ask(None, model="mock/gemini-flash-latest")
    foreign, own = (m["tool_calls"][0]["extra_content"] for m in harness.sent.body["messages"] if "tool_calls" in m)
    assert (foreign["google"]["thought_signature"], own) == ("skip_thought_signature_validator", extra)


async def test_openrouters_reasoning_details_go_back_joined(harness, provider):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "opaque", "index": 0}
    pieces = [
        {**block, "text": "a", "signature": ""},
        {**block, "text": "b"},
        {**block, "signature": "s"},
        sealed,
        sealed,
    ]
    provider.script(Raw(sse(*(chunk(reasoning_details=[piece]) for piece in pieces), chunk("stop", content="x"))))
    await harness.ask()
    await harness.ask()
    details = harness.sent.body["messages"][2]["reasoning_details"]
    assert details == [{**block, "text": "ab", "signature": "s"}, sealed, sealed]


async def test_images_are_sent(harness, api):
    harness.use(api)
    harness.messages.append(user("What is this?", PICTURE))
    await harness.ask(None)
    assert (harness.sent.user_texts, harness.sent.images) == (["What is this?"], [PICTURE.data])


async def test_an_image_that_the_model_refuses_does_not_end_the_session(harness, provider):
    provider.respond = lambda request: Fail(500, "image input is not supported") if request.images else Say("ok")
    harness.messages.append(user(PICTURE))
    await harness.ask(None)
    assert "image input" in harness.heard.retries[0].reason and "could not read" in harness.sent.user_texts[0]
    await harness.ask()
    assert harness.heard.retries == []


async def test_the_output_limit_the_effort_and_caching_reach_each_api(harness, api):
    harness.use(api, max_output_tokens=777, reasoning_effort="high")
    await harness.ask()
    expected = {
        "openai-chat": {"max_tokens": 777, "reasoning_effort": "high"},
        "openai-responses": {"max_output_tokens": 777, "reasoning": {"effort": "high", "summary": "auto"}},
        "anthropic": {"max_tokens": 777, "output_config": {"effort": "high"}, "cache_control": {"type": "ephemeral"}},
    }[api]
    assert {key: json.loads(harness.sent.raw)[key] for key in expected} == expected
