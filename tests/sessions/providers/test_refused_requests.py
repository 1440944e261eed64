"""Requests that a vendor's own rules refuse, and the least change that gets them through."""

import base64
import io
import itertools
import random

import PIL.Image
import pytest

from sessions.images import MAX_BYTES
from sessions.providers.messages import Image, ToolResult
from sessions.providers.pictures import LEFT_OUT
from tests.sessions.providers.harness import user
from tests.support.provider import Fail, Js, Raw, Say, sse
from tests.support.provider_checks import BoundThinking, no_user_after_tool


def image(name):
    return Image("image/png", base64.b64encode(name.encode()).decode())


def shown(harness):
    return [base64.b64decode(data).decode() for data in harness.sent.images]


def refusing_bad_images(refusal):
    return lambda seen: refusal if any(base64.b64decode(data).startswith(b"bad") for data in seen.images) else Say("ok")


async def test_a_tools_images_reach_the_model_with_its_text(harness, provider, api):
    harness.use(api)
    provider.script(Js("1", "2"))
    first, _ = (await harness.ask()).calls
    harness.messages[-2] = ToolResult(first.id, "a.png", images=(image("a"), image("b")))
    await harness.ask(None)
    assert (shown(harness), harness.sent.tool_results, provider.rejections) == (["a", "b"], ["a.png", "42"], [])


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "Bad request"),
        Fail(413, "Too large"),
        Fail(500, "Internal error"),
        Raw(sse({"type": "error", "error": {"type": "invalid_request_error", "message": "no"}})),
        Raw(sse({"type": "error", "error": {"type": "api_error", "message": "Could not process image"}})),
    ],
)
async def test_only_the_image_that_is_refused_is_left_out_also_after_a_restart(mock_clock, harness, provider, refusal):
    provider.respond = refusing_bad_images(refusal)
    for names in (["old"], ["bad", "new", "bad too"]):
        harness.messages.append(user(*map(image, names)))
        await harness.ask()
    assert shown(harness) == ["old", "new"] and harness.sent.raw.count(LEFT_OUT.encode()) == 2
    harness.use()
    harness.messages.append(user(image("newer")))
    await harness.ask()
    assert (shown(harness), harness.heard.retries) == (["old", "new", "newer"], [])


async def test_an_image_is_not_blamed_for_a_refusal_that_stays_without_it(harness, provider):
    harness.messages.append(user(image("good")))
    provider.script(Fail(400, "no"), Fail(400, "no"))
    await harness.failure()
    await harness.ask()
    assert shown(harness) == ["good"]


async def test_when_there_are_too_many_images_the_old_ones_go(harness, provider):
    provider.respond = lambda seen: Fail(400, "Bad request") if len(seen.images) > 2 else Say("ok")
    for name in "abcd":
        harness.messages.append(user(image(name)))
        await harness.ask()
    assert shown(harness) == ["c", "d"]


async def test_a_prompts_heavy_image_is_scaled(harness):
    PIL.Image.frombytes("RGB", (700, 700), random.Random(1).randbytes(1_470_000)).save(file := io.BytesIO(), "PNG")
    harness.messages.append(user(Image("image/png", base64.b64encode(file.getvalue()).decode())))
    for _ in range(2):
        await harness.ask()
        assert len(base64.b64decode(harness.sent.images[0])) <= MAX_BYTES < file.tell()


async def test_a_prompt_after_a_result_works_where_a_user_may_not_follow_a_tool(harness, provider):
    provider.rules.append(no_user_after_tool)
    provider.script(Js("1"), Js("2"))
    for _ in range(3):
        await harness.ask()
    assert (harness.text, len(provider.rejections)) == ("ok", 1)


@pytest.mark.parametrize("restart", [False, True])
async def test_thinking_is_not_sent_behind_a_history_that_has_changed(harness, provider, restart):
    provider.rules.append(bound := BoundThinking(provider))
    provider.respond = lambda request: Js("1", thought=bound.thought())
    harness.use("anthropic")
    for _ in range(3):
        await harness.ask()
    assert harness.sent.raw.count(b'"signature"') == 2
    harness.messages[:3] = [user("the summary")]
    for thoughts in range(3):
        if restart:
            harness.use("anthropic")
        await harness.ask()
        assert harness.sent.raw.count(b'"signature"') == thoughts
    assert provider.rejections == []


@pytest.mark.parametrize(
    ("complaint", "then"),
    [
        ("Unsupported value: 'reasoning_effort' is not 'max'. Supported values are: 'low', 'medium', 'high'.", "high"),
        ('"mock" does not support thinking', None),
    ],
)
async def test_an_effort_that_an_unlisted_model_refuses_is_clamped_from_then_on(harness, provider, complaint, then):
    harness.use(reasoning_effort="max")
    provider.script(Fail(400, complaint))
    for _ in range(2):
        await harness.ask()
    assert [request.body.get("reasoning_effort") for request in provider.requests] == ["max", then, then]


async def test_a_server_that_complains_of_everything_is_not_asked_for_ever(harness, provider):
    levels = itertools.cycle(["low", "high"])
    complaint = "cache_control, reasoning summary, image, signature; effort: supported values are "
    provider.respond = lambda request: Fail(400, complaint + next(levels))
    harness.use(reasoning_effort="max")
    harness.messages.append(user(*(image(str(number)) for number in range(40))))
    await harness.failure()
    assert len(provider.requests) <= 20


async def test_a_gateway_that_cannot_place_a_cache_breakpoint_gets_one_on_the_last_block(harness, provider):
    harness.use("anthropic")
    refusal = Fail(400, "cache_control: Extra inputs are not permitted")
    provider.script(refusal, Js("1"), Say("a"), Say("b"), refusal)
    for prompt in ("one", None, "two"):
        await harness.ask(prompt)
        blocks = [block for message in harness.sent.body["messages"] for block in message["content"]]
        assert [block for block in blocks if "cache_control" in block] == blocks[-1:]
        assert "cache_control" not in harness.sent.body
    await harness.ask()
    assert b"cache_control" not in harness.sent.raw and provider.rejections == []


async def test_a_gateway_without_the_responses_api_is_told_apart(harness, provider):
    harness.use("openai-responses")
    provider.script(Fail(404, "Not Found"), Fail(404, "The model does not exist"))
    assert ['api = "openai-chat"' in str(await harness.failure()) for _ in range(2)] == [True, False]


async def test_an_account_that_may_not_have_summaries_goes_without(harness, provider):
    harness.use("openai-responses", reasoning_effort="low")
    provider.script(Fail(400, "Your organization must be verified to generate reasoning summaries."))
    await harness.ask()
    assert harness.sent.body["reasoning"] == {"effort": "low"}
