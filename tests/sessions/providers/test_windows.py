"""Local servers' real context windows, and prompts that they cut without a word."""

import pytest

from sessions.providers.router import Router
from sessions.settings.schema import ProviderSettings, Settings
from tests.support.provider import Js, Say

LONG = "word " * 58_000


@pytest.mark.parametrize(
    "pages",
    [
        {"/v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": "mock", "max_model_len": 4096}]}},
        {"/v1/models": {"data": [{"id": "model.gguf", "meta": {"n_ctx": 4096, "n_ctx_train": 9000}}]}},
        {"/props": {"default_generation_settings": {"n_ctx": 4096}}, "/v1/models": {"data": [7, {}]}},
        {"/api/ps": {"models": [{"name": "mock:latest", "context_length": 4096}]}},
        {"/api/v0/models": {"data": [{"id": "mock", "loaded_context_length": 4096}]}, "/api/ps": {"error": "no"}},
    ],
    ids=["vLLM", "llama.cpp", "older llama.cpp", "Ollama", "LM Studio"],
)
async def test_a_local_server_is_asked_for_its_window_and_sent_no_more(harness, provider, pages):
    provider.pages = pages
    harness.use(context_window=None)
    assert (await harness.ask()).context_window == 4096
    provider.visited.clear()
    error = await harness.failure(LONG)
    assert error.kind == "overflow" and "4,096" in str(error) and "OLLAMA_CONTEXT_LENGTH" in str(error)
    assert (len(provider.requests), provider.visited) == (1, [])


async def test_ollama_is_asked_whatever_is_configured_and_again_after_an_overflow(harness, provider):
    loaded = []
    provider.pages = {
        "/api/ps": {"models": loaded},
        "/api/generate": lambda: loaded.append({"name": "qwen:7b", "context_length": 4096}) or {},
    }
    ollama = ProviderSettings("openai-chat", provider.url, context_window=500_000)
    harness.router = Router(harness.transport, Settings(providers={"ollama": ollama}), {}, "/")
    assert (await harness.failure(LONG, model="ollama/qwen:7b")).kind == "overflow"
    loaded[0]["context_length"] = 131_072
    assert (await harness.ask(model="ollama/qwen:7b")).context_window == 131_072


@pytest.mark.parametrize("dense", ["3.14159 27182 " * 150, "公园散步" * 500], ids=["numbers", "Chinese"])
async def test_dense_text_that_would_push_the_task_out_of_the_window_is_not_sent(harness, provider, dense):
    provider.pages = {"/api/ps": {"models": [{"name": "mock", "context_length": 4096}]}}
    provider.respond = lambda request: Say("ok", input_tokens=2500)
    harness.use(context_window=None)
    await harness.ask("the task")
    await harness.ask("a sentence of plain words " * 80)
    assert (await harness.failure(dense)).kind == "overflow" and len(provider.requests) == 2


async def test_a_configured_or_listed_window_is_not_asked_for(harness, provider):
    await harness.ask()
    harness.use(context_window=None)
    await harness.ask(model="mock/gpt-4.1")
    assert provider.visited == []


@pytest.mark.parametrize(
    ("reply", "kind"), [(Js("1", input_tokens=4000), "overflow"), (Say("a", input_tokens=4000), "provider")]
)
async def test_a_reply_to_a_fraction_of_the_prompt_is_not_used_and_shows_the_window(harness, provider, reply, kind):
    provider.script(reply)
    error = await harness.failure(LONG)
    assert error.kind == kind and "only 4,000" in str(error) and harness.router.context_window("mock/mock") == 4096


@pytest.mark.parametrize(
    ("prompt", "reported"), [(LONG, 58_000), (" " * 400_000 + "x", 4000), ("=" * 100_000, 4000)], ids=range(3)
)
async def test_text_that_takes_few_tokens_is_not_taken_for_cut(harness, provider, prompt, reported):
    provider.script(Say("a", input_tokens=reported))
    assert (await harness.ask(prompt)).context_window == 128_000
