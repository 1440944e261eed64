"""The real context window of a local server, which depends on how it was started.

Ollama and LM Studio drop the oldest messages of a longer prompt, and say nothing. So a server is asked for its
window, a longer prompt is not sent, and a reply that counts far fewer tokens than were sent is not believed.
"""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec
import trio
from msgspec.structs import replace

from sessions.providers.endpoint import OLLAMA_PORT, host_of, is_local
from sessions.providers.failures import AttemptFailed
from sessions.providers.messages import Request
from sessions.providers.response import Post
from sessions.providers.sizes import texts
from sessions.providers.wire import Target

FULLEST = 0.95  # of a window; the rest covers the error of an estimate
SMALLEST = 2_048
LEAST_REPORTED = 512  # a stub that reports a few tokens has dropped nothing: the instructions alone are more
ASK_SECONDS = 2
KEEP_SECONDS = 60
REMEDY = "start the server with a larger context: OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for llama.cpp"

Fetch = Callable[[Post, float], Awaitable[Any]]  # JSON, or None


class Windows:
    """What servers have said, for all sessions."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._known: dict[tuple[str, str], tuple[int | None, float]] = {}  # each with its expiry

    async def ask(self, target: Target, post: Post, load_seconds: float) -> int | None:
        """`post` has the headers to use. Ollama must load the model to know, which may take `load_seconds`."""
        key, now = (target.base_url, target.name), trio.current_time()
        if key not in self._known or self._known[key][1] < now:
            window = await _Inquiry(self._fetch, post, target.name).window(load_seconds)
            self._known = {other: entry for other, entry in self._known.items() if entry[1] >= now}
            self._known[key] = window, trio.current_time() + KEEP_SECONDS
        return self._known[key][0]

    def forget(self, target: Target) -> None:
        self._known.pop((target.base_url, target.name), None)


def is_worth_asking(target: Target) -> bool:
    if target.provider_id == "ollama" or f":{OLLAMA_PORT}/" in target.base_url:
        return True  # whatever is configured, as it would not complain
    return target.facts.context_window is None and is_local(host_of(target.base_url))


async def served_models(fetch: Fetch, post: Post) -> list[str]:
    listing = await fetch(replace(post, method="GET", path="/models", body=b""), ASK_SECONDS)
    return [model["id"] for model in _entries(listing, "data") if isinstance(model.get("id"), str)]


class _Inquiry:
    def __init__(self, fetch: Fetch, post: Post, name: str) -> None:
        self._fetch = fetch
        self._api = replace(post, method="GET", body=b"")
        url = urlsplit(post.url) if host_of(post.url) else urlsplit("")
        self._root = replace(self._api, url=url._replace(path=url.path.rstrip("/").removesuffix("/v1")).geturl())
        self._name = name

    async def window(self, load_seconds: float) -> int | None:
        listed = _entries(await self._get(self._api, "/models"), "data")
        match listed if len(listed) == 1 else self._own(listed):  # llama.cpp answers to any name
            case [{"max_model_len": int(size)}] | [{"meta": {"n_ctx": int(size)}}] if size > 0:  # vLLM; llama.cpp
                return size
        if isinstance(running := await self._get(self._root, "/api/ps"), dict) and "models" in running:
            return await self._of_ollama(running, load_seconds)
        match await self._get(self._root, "/props"):  # older llama.cpp
            case {"default_generation_settings": {"n_ctx": int(size)}} if size > 0:
                return size
        match self._own(_entries(await self._get(self._root, "/api/v0/models"), "data")):  # LM Studio
            case [{"loaded_context_length": int(size)}] if size > 0:
                return size
        return None

    async def _of_ollama(self, running: object, load_seconds: float) -> int | None:
        if not self._own(_entries(running, "models")) and load_seconds:
            body = msgspec.json.encode({"model": self._name, "stream": False})  # without a prompt, this only loads
            await self._fetch(replace(self._root, method="POST", path="/api/generate", body=body), load_seconds)
            running = await self._get(self._root, "/api/ps")
        match self._own(_entries(running, "models")):
            case [{"context_length": int(size)}] if size > 0:
                return size
        return None

    async def _get(self, base: Post, path: str) -> Any:
        return await self._fetch(replace(base, path=path), ASK_SECONDS)

    def _own(self, models: list[dict[str, Any]]) -> list[dict[str, Any]]:
        names = (self._name.lower(), f"{self._name}:latest".lower())
        return [model for model in models if str(model.get("id") or model.get("name")).lower() in names][:1]


def _entries(answer: object, field: str) -> list[dict[str, Any]]:
    entries = answer.get(field) if isinstance(answer, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def too_long(tokens: int, window: int) -> AttemptFailed:
    message = f"the prompt has about {tokens:,} tokens, and the server's context window is {window:,}"
    return AttemptFailed(message, "overflow", remedy=REMEDY)


def truncated(tokens: int, reported: int) -> AttemptFailed:
    message = f"the server read only {reported:,} of the prompt's {tokens:,} or so tokens, so its reply is not used"
    return AttemptFailed(message, "overflow", remedy=REMEDY)


def window_if_truncated(request: Request, body_size: int, reported: int) -> int | None:
    """A guess at the server's window, if it counted under half of the fewest tokens that the prompt can have."""
    if reported < LEAST_REPORTED or body_size < 6 * reported:
        return None
    fewest = sum(max(len(words := text.split()), sum(map(len, words)) // 16) for text in texts(request))
    return max(1 << (reported - 1).bit_length(), SMALLEST) if fewest > max(2 * reported, SMALLEST) else None
