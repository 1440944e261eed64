"""Getting a reply from a session's model: credentials, retries and fallback models around the watchdog.

A request is sent again, or to another model, only while no text of its answer has been passed on.
"""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from protocol.events import Usage
from sessions.providers import anthropic, openai_chat, openai_responses, windows
from sessions.providers.backoff import FIRST_SECONDS, Backoff
from sessions.providers.billing import bill, check_cap
from sessions.providers.catalog import find_provider, find_target
from sessions.providers.credentials import resolve_key
from sessions.providers.endpoint import host_of, is_local, key_variable, own_headers
from sessions.providers.failures import AttemptFailed, excerpt
from sessions.providers.freeform import read_json_strings
from sessions.providers.history import HistoryEncoder
from sessions.providers.messages import Listener, Meter, ProviderError, Reply, Request
from sessions.providers.response import Post
from sessions.providers.retries import Retries, Unanswered
from sessions.providers.sizes import estimate_tokens, texts
from sessions.providers.transport import Transport
from sessions.providers.watchdog import watch
from sessions.providers.wire import DEFAULT_WINDOW, Target, bearer
from sessions.settings.schema import Settings

APIS = {"openai-chat": openai_chat.API, "openai-responses": openai_responses.API, "anthropic": anthropic.API}
QUICK_ATTEMPTS = 4  # on one model, before the next takes over
QUICK_SECONDS = 5  # a pause that is not worth the loss of this model's cache


class Router:
    """One session's snapshot of the provider settings and of its client's environment."""

    def __init__(self, transport: Transport, settings: Settings, environ: Mapping[str, str], workspace: str) -> None:
        self.settings = settings
        self.environ = environ
        self.kicked_off: set[str] = set()
        self._transport = transport
        self._workspace = workspace
        self._headers: dict[str, dict[str, str]] = {}  # by provider, its key among them
        self._targets: dict[str, Target] = {}
        self._real_windows: dict[str, int] = {}  # by model, where its server has told or shown it
        self._conversation: HistoryEncoder | None = None

    async def kickoff(self, provider_id: str) -> None:
        """Resolve the provider's credentials, unless that is done."""
        if provider_id in self._headers:
            return
        provider, secrets = find_provider(self.settings, provider_id), self._transport.secrets
        try:
            key = await resolve_key(provider_id, provider, self.environ, self._workspace)
        except ProviderError as error:
            raise ProviderError(self._presentable(error), "config") from None
        secrets.add(key)
        is_token = provider.auth_token_env and key_variable(provider, self.environ) == provider.auth_token_env
        api = APIS[provider.api]
        headers = api.headers(None) | bearer(key) if provider.auth or is_token else api.headers(key)
        self._headers[provider_id] = headers | own_headers(provider_id, provider, self.environ, secrets)
        self.kicked_off.add(provider_id)

    def target(self, model: str) -> Target:
        if model not in self._targets:
            self._targets[model] = find_target(self.settings, model, self.environ)
        return self._targets[model]

    def context_window(self, model: str) -> int:
        """As far as it is known: a local server is asked at the first request."""
        sizes = (self.target(model).facts.context_window, self._real_windows.get(model))
        return min(filter(None, sizes), default=DEFAULT_WINDOW)

    async def learn_window(self, model: str, load_seconds: float = 0) -> int | None:
        target = self.target(model)
        if not windows.is_worth_asking(target):
            return None
        if size := await self._transport.windows.ask(target, await self.post_for(target), load_seconds):
            self._real_windows[model] = size
        return size

    async def post_for(self, target: Target) -> Post:
        """A request to the model's server, all but its body."""
        await self.kickoff(target.provider_id)
        headers = self._headers[target.provider_id]
        return Post(target.base_url, APIS[target.provider.api].path, headers, b"", self.environ)

    async def complete(self, model: str, request: Request, listener: Listener, meter: Meter | None = None) -> Reply:
        """Stream one reply to `listener`, or raise ProviderError. Cancelling aborts the request at once."""
        if meter:
            check_cap(meter, self.target(model))  # without a price it is refused, where a fallback is passed over
        retries = Retries(listener, self.settings.provider_timeouts, self._transport.count)
        candidates = list(dict.fromkeys((model, *self.settings.fallback_models)))
        failures: dict[str, Unanswered] = {}
        while True:
            last: Unanswered | None = None
            for candidate in candidates:
                if last:
                    await retries.again(candidate, str(last))
                try:
                    return await self._ask(candidate, request, listener, meter, retries)
                except Unanswered as failure:
                    last = failures[candidate] = failure
                except ProviderError as error:
                    if error.kind != "config":
                        raise
                    last = failures[candidate] = Unanswered(candidate, str(error), "config")
            await retries.wait_for_any(list(failures.values()))
            candidates = [candidate for candidate in candidates if failures[candidate].backoff]

    async def _ask(
        self, model: str, request: Request, listener: Listener, meter: Meter | None, retries: Retries
    ) -> Reply:
        target = self.target(model)
        history = self._encoder(target, request)
        history.give_up()
        await history.prepare(request)
        second_chances: set[object] = set()
        while True:
            post = await self.post_for(target)
            backoff = self._transport.backoffs.of((post.url, target.name, *post.headers.values()))
            await self._take_turn(model, backoff, retries)
            if meter:
                check_cap(meter, target)
            known = backoff.failures
            try:
                with backoff.attempt() as begun:
                    return await self._attempt(history, post, request, listener, meter, begun)
            except AttemptFailed as failure:
                reason = self._reason(target, failure)
                if change := history.adapt(failure, persists=known >= QUICK_ATTEMPTS - 1):
                    self._targets[model] = history.target
                    await retries.again(model, f"{reason}; {change}")
                elif failure.kind == "overflow":
                    self._transport.windows.forget(target)  # the user may now start it with a larger one
                    raise ProviderError(reason, "overflow") from None
                elif self._earns_second_chance(target, failure, second_chances):
                    await retries.again(model, reason, FIRST_SECONDS if failure.kind == "timeout" else 0)
                elif _is_lasting(target, failure, known):
                    backoff.clear()
                    raise Unanswered(model, reason, failure.kind) from None
                else:
                    backoff.fail(known, failure.passing or "outage", reason, failure.retry_after)

    async def _take_turn(self, model: str, backoff: Backoff, retries: Retries) -> None:
        """Return when the model may be asked, if that is soon."""
        while backoff.failures:
            if delay := backoff.remaining(has_waited=retries.has_waited):
                is_soon = backoff.failures < QUICK_ATTEMPTS and backoff.remaining() <= QUICK_SECONDS
                if not (is_soon and retries.is_worth_waiting(backoff)):
                    raise Unanswered(model, backoff.reason, backoff=backoff)
                await retries.again(model, backoff.reason, delay, backoff.on)
            elif not await backoff.await_scout():
                return

    async def _attempt(
        self,
        history: HistoryEncoder,
        post: Post,
        request: Request,
        listener: Listener,
        meter: Meter | None,
        begun: Callable[[], None],
    ) -> Reply:
        """Raises AttemptFailed while another attempt is allowed, and ProviderError once text has been seen."""
        target, limits = history.target, self.settings.provider_timeouts
        model, draft, reply = target.model, APIS[target.provider.api].draft(), None
        await self.learn_window(model, limits.first_event_ms / 1000)
        window = self.context_window(model)
        body, estimate = history.body(request), partial(history.estimate, request)
        if model in self._real_windows and (size := estimate()) > self._real_windows[model] * windows.FULLEST:
            raise windows.too_long(size, self._real_windows[model])
        try:
            await watch(self._transport, replace(post, body=body), draft, listener, limits, begun)
            reported = draft.tokens.input if draft.tokens and not target.is_listed else 0
            if guess := windows.window_if_truncated(request, len(body), reported):
                self._real_windows[model] = guess
                raise windows.truncated(estimate_tokens(texts(request)), reported)
            reply = draft.reply(model, window, request)
        except AttemptFailed as failure:
            if failure.kind == "timeout":
                self._transport.count("provider_timeouts")
            if draft.was_seen and request.is_shown:  # never as an overflow, which is answered by asking again
                kind = failure.kind if failure.kind == "timeout" else "provider"
                raise ProviderError(self._reason(target, failure), kind) from None
            raise
        finally:
            tokens, cost = bill(target, draft, estimate)
            if meter and (draft.size or draft.stop):
                meter.charge(Usage(tokens, model, window, True, cost), replied=reply is not None)
        calls = [read_json_strings(call, request.tools) for call in reply.calls] if target.is_gemini else reply.calls
        native = history.accepted(reply.native, tokens.input)
        return replace(reply, calls=calls, native=native, tokens=tokens, cost=cost)

    def _encoder(self, target: Target, request: Request) -> HistoryEncoder:
        if not request.tools:  # a side request, such as a summary, must not displace the conversation
            return HistoryEncoder(APIS[target.provider.api], target)
        if self._conversation is None or self._conversation.target.model != target.model:
            self._conversation = HistoryEncoder(APIS[target.provider.api], target)
        return self._conversation

    def _earns_second_chance(self, target: Target, failure: AttemptFailed, taken: set[object]) -> bool:
        """A timeout gets no more, as each has taken minutes. A command's token may have expired."""
        is_expired = failure.status == 401 and target.provider.api_key_command
        if is_expired:
            self._headers.pop(target.provider_id, None)
        if not (is_expired or failure.kind == "timeout") or failure.kind in taken:
            return False
        taken.add(failure.kind)
        return True

    def _reason(self, target: Target, failure: AttemptFailed) -> str:
        remedy, provider, table = failure.remedy, target.provider, f"providers.{target.provider_id}"
        if failure.status == 401:
            source = f"{table}.api_key_command" if provider.api_key_command else key_variable(provider, self.environ)
            remedy = f"check {source or f'{table}.api_key_env'}"
        elif failure.status == 404 and provider.api == "openai-responses" and "model" not in str(failure).lower():
            remedy = f'if the server has only Chat Completions, set {table}.api = "openai-chat"'
        elif remedy and provider.base_url_env and target.base_url != provider.base_url.strip():
            remedy = remedy.replace("base_url", provider.base_url_env)
        return f"{target.model}: {self._presentable(failure)}" + (f" ({remedy})" if remedy else "")

    def _presentable(self, error: Exception) -> str:
        return excerpt(self._transport.secrets.redact(str(error)))


def _is_lasting(target: Target, failure: AttemptFailed, earlier_failures: int) -> bool:
    if not failure.passing or failure.kind == "timeout":
        return True
    # A local server answers 500 to what it cannot handle, such as a history that its chat template refuses.
    return failure.status == 500 and earlier_failures >= QUICK_ATTEMPTS - 1 and is_local(host_of(target.base_url))
