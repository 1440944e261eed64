"""A router on a scripted provider, and a conversation that grows as the agent's does."""

import json
import time

import pytest
import trio

from sessions.providers.messages import AssistantMessage, ProviderError, Request, Tool, ToolResult, UserMessage
from sessions.providers.router import Router
from sessions.settings.schema import ProviderSettings, Settings

TOOLS = (Tool("js", "Run JavaScript", {"type": "object", "properties": {"code": {"type": "string"}}}),)


def user(*parts):
    return UserMessage(parts)


async def wait(blocking, *arguments):
    assert await trio.to_thread.run_sync(blocking, *arguments)


async def until(condition):
    """Wait on real time for what another thread or process does."""
    for _ in range(6000):
        if condition():
            return
        await trio.to_thread.run_sync(time.sleep, 0.005)
    raise AssertionError("the condition never held")


def jump_soon(seconds):
    """Move the mock clock on, once the running task has gone to sleep."""
    trio.lowlevel.current_trio_token().run_sync_soon(trio.lowlevel.current_clock().jump, seconds)


class Heard:
    """A listener. In a test that takes `mock_clock`, it skips the delay before a retry."""

    def __init__(self):
        self.texts, self.thoughts, self.retries, self.waits = [], [], [], []
        self.waited = 0

    def text(self, text):
        self.texts.append(text)

    def thought(self, text):
        self.thoughts.append(text)

    def retry(self, event):
        self.retries.append(event)
        if event.delay_ms:
            jump_soon((event.delay_ms + 1) / 1000)

    async def wait(self, on, seconds, reason):
        self.waits.append((on, seconds))
        self.waited += seconds
        await trio.sleep(seconds)


class Harness:
    def __init__(self, transport, counted, provider, workspace):
        self.transport = transport
        self.counted = counted
        self.provider = provider
        self.workspace = workspace
        self.messages = []
        self.heard = Heard()
        self.tools, self.meter = TOOLS, None
        self.use()

    def use(self, api="openai-chat", environ=None, fallback_models=(), settings=None, **options):
        """Build a new router, as a restart does."""
        options.setdefault("base_url", self.provider.url)
        options.setdefault("context_window", 128_000)
        spare = ProviderSettings(api, self.provider.url, context_window=128_000)
        providers = {"mock": ProviderSettings(api, **options), "spare": spare}
        settings = Settings(providers=providers, fallback_models=fallback_models, **settings or {})
        self.router = Router(self.transport, settings, environ or {}, str(self.workspace))

    async def ask(self, prompt="hi", model="mock/mock", listener=None):
        """One step: add `prompt` unless it is None, get a reply, and answer its calls."""
        if prompt is not None:
            self.messages.append(user(prompt))
        self.heard = listener or Heard()
        reply = await self.router.complete(
            model, Request("Be brief.", self.messages, self.tools), self.heard, self.meter
        )
        stored = json.loads(json.dumps(reply.native))
        self.messages.append(AssistantMessage(self.text, self.thought, tuple(reply.calls), reply.model, stored))
        self.messages += [ToolResult(call.id, "42") for call in reply.calls]
        return reply

    async def failure(self, *arguments, **options):
        with pytest.raises(ProviderError) as raised:
            await self.ask(*arguments, **options)
        return raised.value

    @property
    def text(self):
        return "".join(self.heard.texts)

    @property
    def thought(self):
        return "".join(self.heard.thoughts)

    @property
    def sent(self):
        return self.provider.requests[-1]
