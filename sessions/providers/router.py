"""Getting a reply from a session's model: credentials, retries and fallback models around the watchdog.

A request is sent again, or to another model, only while nothing of its reply has arrived.
"""

import random
from collections.abc import Mapping

import trio

from protocol.events import ProviderRetry
from sessions.providers import anthropic, openai_chat, openai_responses
from sessions.providers.catalog import find_provider, find_target
from sessions.providers.credentials import resolve_key
from sessions.providers.failures import AttemptFailed, excerpt
from sessions.providers.history import HistoryEncoder
from sessions.providers.messages import Listener, ProviderError, Reply, Request
from sessions.providers.response import Post
from sessions.providers.transport import Transport
from sessions.providers.watchdog import watch
from sessions.providers.wire import Target
from sessions.settings.schema import Settings

APIS = {"openai-chat": openai_chat.API, "openai-responses": openai_responses.API, "anthropic": anthropic.API}
MAX_ATTEMPTS = 4  # for each model
MAX_ATTEMPTS_ON_TIMEOUT = 2  # each has already taken first_event_ms
FIRST_BACKOFF_SECONDS = 0.5
MAX_RETRY_AFTER_SECONDS = 30


class Unanswered(ProviderError):
    """A model failed before its first event, so another may take over."""


class Router:
    """One session's snapshot of the provider settings and of its client's environment."""

    def __init__(self, transport: Transport, settings: Settings, environ: Mapping[str, str], workspace: str) -> None:
        self.settings = settings
        self.environ = environ
        self.kicked_off: set[str] = set()
        self._transport = transport
        self._workspace = workspace
        self._keys: dict[str, str | None] = {}
        self._conversation: HistoryEncoder | None = None

    async def kickoff(self, provider_id: str) -> None:
        """Resolve the provider's credentials, unless that is done."""
        if provider_id in self._keys:
            return
        provider = find_provider(self.settings, provider_id)
        try:
            key = await resolve_key(provider_id, provider, self.environ, self._workspace)
        except ProviderError as error:
            raise ProviderError(self._presentable(error), "config") from None
        self._transport.secrets.add(key)
        self._keys[provider_id] = key
        self.kicked_off.add(provider_id)

    def context_window(self, model: str) -> int:
        return find_target(self.settings, model).provider.context_window or 128_000

    async def complete(self, model: str, request: Request, listener: Listener) -> Reply:
        """Stream one reply to `listener`, or raise ProviderError. Cancelling aborts the request at once."""
        failures: list[Unanswered] = []
        attempts = _Attempts(self._transport, listener)
        for candidate in dict.fromkeys((model, *self.settings.fallback_models)):
            if failures:
                await attempts.again(candidate, str(failures[-1]), 0)
            try:
                return await self._ask(candidate, request, listener, attempts)
            except Unanswered as failure:
                failures.append(failure)
        raise ProviderError("\n".join(map(str, failures)), failures[0].kind)

    async def _ask(self, model: str, request: Request, listener: Listener, attempts: "_Attempts") -> Reply:
        attempt = 0
        while True:
            attempt += 1
            target = await self._ready(model)
            provider, history = target.provider, self._encoder(target, request)
            api = APIS[provider.api]
            headers = api.headers(self._keys[target.provider_id])
            post = Post(provider.base_url.strip(), api.path, headers, history.body(request), self.environ)
            draft = api.draft()
            try:
                await watch(self._transport, post, draft, listener, self.settings.provider_timeouts)
                return draft.reply(model, self.context_window(model), request)
            except AttemptFailed as failure:
                if failure.kind == "timeout":
                    self._transport.count("provider_timeouts")
                reason = f"{model}: {self._presentable(failure)}"
                if draft.size:  # never as an overflow, which the caller would answer by asking again
                    raise ProviderError(reason, "timeout" if failure.kind == "timeout" else "provider") from None
                if failure.kind == "overflow":
                    raise ProviderError(reason, failure.kind) from None
                delay = self._delay_before_retry(failure, attempt, history)
                if delay is None:
                    raise Unanswered(reason + _key_hint(failure, target), failure.kind) from None
            await attempts.again(model, reason, delay)

    async def _ready(self, model: str) -> Target:
        try:
            target = find_target(self.settings, model)
            await self.kickoff(target.provider_id)
        except ProviderError as error:
            raise Unanswered(str(error), error.kind) from None
        return target

    def _encoder(self, target: Target, request: Request) -> HistoryEncoder:
        if not request.tools:  # a side request, such as a summary, must not displace the conversation
            return HistoryEncoder(APIS[target.provider.api], target)
        if self._conversation is None or self._conversation.target.model != target.model:
            self._conversation = HistoryEncoder(APIS[target.provider.api], target)
        return self._conversation

    def _delay_before_retry(self, failure: AttemptFailed, attempt: int, history: HistoryEncoder) -> float | None:
        """None if the model is not to be tried again."""
        if failure.status == 401 and history.target.provider.api_key_command:
            self._keys.pop(history.target.provider_id, None)  # the command's token may have expired
            return 0 if attempt == 1 else None
        if attempt >= (MAX_ATTEMPTS_ON_TIMEOUT if failure.kind == "timeout" else MAX_ATTEMPTS):
            return None
        if history.adapt(failure):
            return 0
        if not failure.transient:
            return None
        backoff = FIRST_BACKOFF_SECONDS * 2.0 ** (attempt - 1) * random.uniform(0.5, 1)
        return max(backoff, min(failure.retry_after, MAX_RETRY_AFTER_SECONDS))

    def _presentable(self, error: Exception) -> str:
        return excerpt(self._transport.secrets.redact(str(error)))


class _Attempts:
    """Numbers and announces the retries of one request, across its models."""

    def __init__(self, transport: Transport, listener: Listener) -> None:
        self._transport = transport
        self._listener = listener
        self._retries = 0

    async def again(self, model: str, reason: str, delay: float) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()  # a cancel is never announced as a retry
        self._retries += 1
        self._transport.count("provider_retries")
        self._listener.retry(ProviderRetry(self._retries, round(delay * 1000), reason, model))
        await trio.sleep(delay)


def _key_hint(failure: AttemptFailed, target: Target) -> str:
    if failure.status != 401:
        return ""
    if target.provider.api_key_command:
        return f" (check providers.{target.provider_id}.api_key_command)"
    return f" (check {target.provider.api_key_env or f'providers.{target.provider_id}.api_key_env'})"
