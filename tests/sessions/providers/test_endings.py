"""Replies that are not what they seem: odd finish reasons, refusals, lost calls and reasoning sent as content."""

import json
import random

import pytest

from sessions.providers.messages import Tool
from sessions.providers.miscalls import CUT_OFF, LOST, WRITTEN_OUT
from sessions.providers.think_tags import ThinkTags
from tests.support.provider import Call, Js, Raw, Say, chunk, sse

CALL = [{"index": 0, "id": "a", "function": {"name": "js", "arguments": "{}"}}]


def stopping(reason, **delta):
    return {"type": "message_delta", "delta": {"stop_reason": reason, **delta}}, {"type": "message_stop"}


@pytest.mark.parametrize(
    ("api", "events", "named"),
    [
        ("openai-chat", [chunk("function_call_filter: MALFORMED_FUNCTION_CALL"), "[DONE]"], "MALFORMED"),
        ("openai-chat", [{"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_X"}]}], "MALFORMED"),
        ("openai-chat", [chunk("abort", tool_calls=CALL), "[DONE]"], "abort"),
        ("anthropic", stopping("schema_enforcement_failed"), "schema_enforcement_failed"),
        ("openai-responses", [{"type": "response.incomplete", "response": {}}], "incomplete"),
    ],
)
async def test_an_unknown_finish_reason_is_a_failure(harness, provider, api, events, named):
    harness.use(api)
    provider.script(Raw(sse(*events)))
    assert named in str(await harness.failure())


async def test_no_call_of_a_refusal_is_given(harness, provider, api):
    harness.use(api)
    provider.script(Js("1", "2", thought="hm", stop="refusal"))
    reply = await harness.ask()
    assert (reply.stop, reply.calls, reply.fault) == ("refusal", [], None)
    await harness.ask()
    assert provider.rejections == []


async def test_a_refusal_is_explained(harness, provider):
    provider.script(Raw(sse(chunk(refusal="I can't."), chunk("tool_calls", tool_calls=CALL), "[DONE]")))
    reply = await harness.ask()
    assert (reply.stop, reply.calls, harness.text) == ("refusal", [], "I can't.")
    harness.use("anthropic")
    provider.script(Raw(sse(*stopping("refusal", stop_details={"type": "refusal", "explanation": "Not this."}))))
    assert (await harness.ask()).explanation == "Not this."
    harness.use("openai-responses")
    provider.script(Raw(sse({"type": "response.refusal.delta", "delta": "No."}, {"type": "response.completed"})))
    assert ((await harness.ask()).stop, harness.text) == ("refusal", "No.")


async def test_the_model_is_told_of_a_call_that_was_cut_off_and_of_no_other_cut(harness, provider, api):
    harness.use(api)
    provider.script(Call("js", '{"code": "writ', stop="max_tokens"), Say("long", stop="max_tokens"))
    assert [(await harness.ask()).fault for _ in range(2)] == [CUT_OFF, None]


async def test_the_model_is_told_of_a_call_that_never_came(harness, provider):
    provider.script(Raw(sse(chunk("tool_calls"), "[DONE]")))
    assert (await harness.ask()).fault == LOST


async def test_a_call_written_as_text_is_noticed_but_talk_of_one_is_not(harness, provider):
    written = [
        'Let me look.\n<tool_call>\n{"name": "js", "arguments": {}}\n</tool_call>',
        "<tool_call>js<arg_key>code</arg_key>",
        "<function=js>\n<parameter=code>1</parameter>",
        '[TOOL_CALLS][{"name": "js"}]',
        '```json\n{"name": "js", "arguments": {"code": "1"}}\n```',
    ]
    talk = [
        'Qwen writes `<tool_call>{"name": "js"}`.',
        'Like this:\n```\n<tool_call>\n{"name": "js"}\n```',
        "The parser looks for <tool_call> and its end tag.",
        '{"name": "other", "arguments": {}}',
    ]
    provider.script(*(Say(text[:5], text[5:]) for text in written + talk))
    assert [(await harness.ask()).fault for _ in written + talk] == [WRITTEN_OUT] * 5 + [None] * 4


@pytest.mark.parametrize(
    ("content", "thought", "answer"),
    [
        ("\n<think>a < b </thin> <</think>\n\nIt is <think>", "a < b </thin> <", "It is <think>"),
        ("<think>never closed </thi", "never closed </thi", ""),
        ("<thought></thought>x", "", "x"),
        ("Use <think>x</think>", "", "Use <think>x</think>"),
        (" <thing>", "", " <thing>"),
        ("<th", "", "<th"),
    ],
)
def test_an_opening_think_tag_is_a_thought_wherever_the_deltas_end(content, thought, answer):
    for seed in range(50):
        said = {"thought": "", "text": ""}
        tags = ThinkTags(lambda channel, text, said=said: said.update({channel: said[channel] + text}))
        cuts = sorted(random.Random(seed).choices(range(len(content)), k=seed))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            tags.feed(content[start:end])
        tags.flush()
        assert said == {"thought": thought, "text": answer}


async def test_reasoning_and_text_are_found_in_any_form_of_content(harness, provider):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "yes"}]
    provider.script(Say("<thi", "nk>hm</th", "ink>yes"), Raw(sse(chunk("stop", content=parts))))
    for _ in range(2):
        await harness.ask()
        assert (harness.thought, harness.text) == ("hm", "yes")


async def test_gemini_fills_an_object_without_properties_as_a_string(harness, provider):
    properties = {"code": {"type": "string"}, "args": {"type": "object"}}
    harness.tools = (Tool("js", "Run", {"type": "object", "properties": properties}),)
    provider.script(Js("{}", args='{"a": [1]}'), Js("1", args="{"))
    read, unread = [json.loads((await harness.ask(model="mock/gemini-x")).calls[0].arguments) for _ in range(2)]
    assert (read, unread["args"]) == ({"code": "{}", "args": {"a": [1]}}, "{")
    assert harness.sent.body["tools"][0]["function"]["parameters"]["properties"]["args"]["type"] == "string"
    await harness.ask()
    assert harness.sent.body["tools"][0]["function"]["parameters"]["properties"] == properties
