"""What is known of each model, and what follows from it: the request, the address and the cost."""

import msgspec
import pytest

from protocol.events import Tokens
from sessions.providers.catalog import choose_model, find_target
from sessions.providers.facts import TABLE, Facts, Prices, look_up
from sessions.providers.messages import Image, ProviderError
from sessions.providers.router import Router
from sessions.settings.builtin import BUILTIN_PROVIDERS
from sessions.settings.loader import over_builtins
from sessions.settings.schema import ModelSettings, Settings
from tests.sessions.providers.harness import user
from tests.support.provider import Fail, Raw, Say, chunk, sse

PRICED = {"models": {"mock/mock": ModelSettings(None, None, None, None, None, 10, 100, 1, 20)}}


def settings(**tables):
    return msgspec.convert(over_builtins(tables), Settings)


def target(model, environ=None, **tables):
    return find_target(settings(**tables), model, environ or {})


def test_every_line_of_the_table_is_sound_and_each_built_in_model_has_a_price():
    with open(TABLE) as file:
        rows = [line.split("\t") for line in file if not line.startswith("#")]
    for _, row in rows:
        facts = msgspec.json.decode(row, type=Facts)
        assert facts.context_window >= 1000 and (facts.cost(Tokens(10**6, 1)) or 0) >= 0
    assert len(rows) > 500
    for name, provider in BUILTIN_PROVIDERS.items():
        assert all(target(f"{name}/{model}").is_priced for model in provider.get("models", ()))


def test_facts_are_per_model_and_the_nearest_setting_wins():
    assert [target(f"anthropic/claude-{name}").facts.context_window for name in ("opus-5-6", "haiku-4-5")] == [
        1_000_000,
        200_000,
    ]
    tables = {"providers": {"anthropic": {"context_window": 5000, "max_output_tokens": 100_000}}}
    tables["models"] = {"anthropic/claude-opus-5-6": {"context_window": 7000, "input_price": 0.0}}
    opus, haiku = (target(f"anthropic/claude-{name}", **tables) for name in ("opus-5-6", "haiku-4-5"))
    assert (opus.facts.context_window, haiku.facts.context_window, haiku.output_cap) == (7000, 5000, 64_000)
    assert opus.facts.cost(Tokens(100, 0, 50)) == 0 < opus.facts.cost(Tokens(0, 1))
    assert not target("ollama/qwen3", models={"ollama/qwen3": {"input_price": 1.0}}).is_priced


def test_a_model_is_known_under_a_gateways_names():
    known = look_up("anthropic", "claude-sonnet-5-5")
    for name in ("anthropic/claude-sonnet-5.5:thinking", "eu.anthropic.claude-sonnet-5-5-v1:0"):
        assert look_up("gateway", name) == known is not None
    assert target("ollama/big", models={"ollama/big": {"like": "anthropic/claude-sonnet-5-5"}}).facts == known
    with pytest.raises(ProviderError, match="not in the built-in table"):
        target("ollama/big", models={"ollama/big": {"like": "anthropic/none"}})


@pytest.mark.parametrize(
    ("model", "effort", "fields"),
    [
        ("claude-opus-5-6", None, {"thinking": {"type": "adaptive", "display": "summarized"}, "max_tokens": 128_000}),
        ("claude-opus-5-6", "none", {"output_config": {"effort": "low"}}),
        ("claude-opus-4-6", None, {"thinking": None}),
        ("claude-opus-4-6", "xhigh", {"output_config": {"effort": "high"}}),
        ("claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 4000}, "output_config": None}),
        ("gpt-6.2-sol", None, {"reasoning": {"summary": "auto"}}),
        ("gpt-6.1-terra", "minimal", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("gpt-4.1", "high", {"reasoning": None, "include": None}),
    ],
)
async def test_an_effort_is_clamped_and_summaries_are_asked_for(harness, model, effort, fields):
    harness.use("anthropic" if "claude" in model else "openai-responses", reasoning_effort=effort, context_window=None)
    await harness.ask(model=f"mock/{model}")
    assert {name: harness.sent.body.get(name) for name in fields} == fields


@pytest.mark.parametrize("name", ["anthropic/claude-sonnet-5.5", "~anthropic/claude-opus-latest", "claude-next"])
async def test_claude_behind_a_chat_gateway_is_cached_and_capped(harness, provider, name):
    harness.use(cache_ttl="1h")
    await harness.ask(model=f"mock/{name}")
    assert harness.sent.body["cache_control"] == {"type": "ephemeral", "ttl": "1h"} and harness.sent.body["max_tokens"]
    provider.script(Fail(400, "cache_control: Extra inputs are not permitted"))
    await harness.ask(model=f"mock/{name}")
    assert "cache_control" not in harness.sent.body


async def test_a_model_without_sight_is_sent_no_image(harness):
    harness.use(settings={"models": {"mock/mock": ModelSettings(images=False)}})
    harness.messages.append(user(Image("image/png", "aGk=")))
    await harness.ask()
    assert harness.sent.images == []


def test_a_long_prompt_has_its_own_prices():
    facts = Facts(prices=(Prices(1, 2), Prices(10, 20, above=100)))
    assert [facts.cost(Tokens(size, 1)) * 1e6 for size in (0, 100, 101)] == pytest.approx([2, 102, 1030])


async def test_reads_and_writes_of_the_cache_are_priced_apart(harness, provider, api):
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    chat = {"prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 105, "prompt_tokens_details": details}
    messages = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
    responses = {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": details}
    events = {
        "openai-chat": [chunk("stop"), {"usage": chat}],
        "anthropic": [
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": messages | {"output_tokens": 5}}
        ],
        "openai-responses": [{"type": "response.completed", "response": {"usage": responses}}],
    }
    provider.respond = lambda request: Raw(sse(*events[api]))
    harness.use(api, settings=PRICED)
    assert (await harness.ask()).cost == pytest.approx((10 * 10 + 60 * 1 + 30 * 20 + 5 * 100) / 1e6)
    harness.use(api)
    assert (await harness.ask()).cost is None


async def test_an_hour_in_the_cache_is_asked_for_and_costs_more(harness, provider):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 3, "cache_creation": {"ephemeral_1h_input_tokens": 2}}
    provider.script(Raw(sse({"type": "message_start", "message": {"usage": usage}}, {"type": "message_stop"})))
    harness.use("anthropic", cache_ttl="1h")
    assert (await harness.ask(model="mock/claude-haiku-4-5")).cost == pytest.approx((1.25 + 2 * 2) / 1e6)
    assert harness.sent.raw.count(b'"cache_control":{"type":"ephemeral","ttl":"1h"}') == 2


async def test_openrouter_says_what_a_reply_cost(harness, provider):
    usage = {"prompt_tokens": 1, "cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}
    provider.script(Raw(sse(chunk("stop"), {"usage": usage})))
    config = settings(providers={"openrouter": {"base_url": provider.url, "context_window": 9000}})
    harness.router = Router(harness.transport, config, {"OPENROUTER_API_KEY": "k"}, "/")
    assert (await harness.ask(model="openrouter/openrouter/auto")).cost == 1.25


async def test_a_reply_without_usage_or_an_end_is_charged_by_estimate(harness, provider):
    charges = []

    class Meter:
        def cap(self):
            return None

        def charge(self, usage, replied):
            charges.append((usage.tokens.output, usage.cost > 0.01, replied))

    harness.use(settings=PRICED)
    harness.meter = Meter()
    provider.script(Raw(sse(chunk("stop", content="x" * 350))), Raw(sse(chunk(content="x" * 700)), cut=True), Fail(400))
    await harness.ask()
    await harness.failure()
    await harness.failure()
    assert charges == [(100, True, True), (200, True, False)]


@pytest.mark.parametrize(
    ("provider_id", "value", "url"),
    [
        ("anthropic", "https://gateway.test/claude/", "https://gateway.test/claude/v1"),
        ("anthropic", " https://gateway.test/v1\r", "https://gateway.test/v1"),
        ("anthropic", "gateway.test", "gateway.test/v1"),
        ("anthropic", "", "https://api.anthropic.com/v1"),
        ("openai", "https://gateway.test/openai?x=1", "https://gateway.test/openai?x=1"),
        ("gemini", "https://gateway.test", "https://gateway.test/v1beta/openai"),
        ("ollama", "0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("ollama", ":8000", "http://127.0.0.1:8000/v1"),
        ("ollama", "::1", "http://[::1]:11434/v1"),
        ("ollama", "box.test/path", "http://box.test:11434/path/v1"),
        ("ollama", "https://box.test", "https://box.test/v1"),
    ],
)
def test_a_vendors_base_url_variable_is_used_unless_the_config_has_an_address(provider_id, value, url):
    model, environ = f"{provider_id}/x", {BUILTIN_PROVIDERS[provider_id]["base_url_env"]: value}
    assert target(model, environ).base_url == url
    assert (
        target(model, environ, providers={provider_id: {"base_url": "http://own.test"}}).base_url == "http://own.test"
    )


def test_openais_older_variable_also_keeps_a_gateways_key_from_the_public_api():
    assert target("openai/x", {"OPENAI_API_BASE": "https://gateway.test/v1"}).base_url == "https://gateway.test/v1"


async def test_a_gateways_token_goes_to_the_gateway_as_a_bearer(harness, provider):
    environ = {"ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1"), "ANTHROPIC_AUTH_TOKEN": "gateway-token"}
    harness.router = Router(harness.transport, settings(), environ, "/")
    await harness.ask(model=choose_model(settings(), environ))
    assert (harness.sent.headers["authorization"], harness.sent.headers["x-api-key"]) == ("Bearer gateway-token", None)


async def test_headers_are_sent_with_their_variables_which_stay_secret(harness, provider, api):
    headers = {"Api-Key": "${GATE}", "User-Agent": "mine", "X-Token": "literal-token"}
    harness.use(api, {"KEY": "the-key", "GATE": " gate-secret\n"}, api_key_env="KEY", auth="bearer", headers=headers)
    provider.script(Fail(403, "gate-secret and literal-token are wrong"), Say("ok"))
    assert "[redacted] and [redacted]" in str(await harness.failure())
    sent = [harness.sent.headers.get_all(name) for name in ("authorization", "api-key", "user-agent")]
    assert sent == [["Bearer the-key"], ["gate-secret"], ["mine"]]
    for environ, cause in [({}, "is not set"), ({"GATE": "a\r\nX: b"}, "one line")]:
        harness.use(api, environ, headers=headers)
        assert cause in str(await harness.failure())
