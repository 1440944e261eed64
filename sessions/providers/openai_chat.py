"""OpenAI's Chat Completions API, as the many servers that copy it speak it."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from protocol.events import Tokens, ToolCall
from sessions.providers.draft import PART_CHARS, Draft, DraftCall, Stop
from sessions.providers.failures import stream_failure
from sessions.providers.messages import AssistantMessage, Image, Request, ToolResult
from sessions.providers.wire import Api, Exchange, Json, Target, bearer, data_url

STOPS: dict[str, Stop] = {"length": "max_tokens", "model_length": "max_tokens", "content_filter": "refusal"}
# Gemini refuses a call without a signature, and documents this one for calls that another model made.
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def envelope(target: Target, request: Request) -> Json:
    provider = target.provider
    body: Json = {"model": target.name, "stream": True, "stream_options": {"include_usage": True}}
    if provider.max_output_tokens:
        # OpenAI's reasoning models refuse the old name, and many other servers do not know the new one.
        is_openai = "openai.com" in provider.base_url or "azure.com" in provider.base_url
        body["max_completion_tokens" if is_openai else "max_tokens"] = provider.max_output_tokens
    if provider.reasoning_effort:
        body["reasoning_effort"] = provider.reasoning_effort
    if target.provider_id == "openrouter" and target.name.startswith("anthropic/"):
        body["cache_control"] = {"type": "ephemeral"}  # these models cache only when asked
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    body["messages"] = [{"role": "system", "content": request.system}] if request.system.strip() else []
    return body


def items(target: Target, exchange: Exchange) -> Iterator[Json]:
    # Many chat templates refuse two messages of one role in a row.
    if exchange.replies:
        text = "\n\n".join(reply.text for reply in exchange.replies if reply.text.strip())
        yield _assistant(target, text, exchange.replies[-1])
    for result in exchange.results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.output}
    if parts := [*_images_of(exchange.results), *exchange.parts()]:
        texts = [part for part in parts if isinstance(part, str)]
        plain = len(texts) == len(parts)  # servers for text-only models take nothing but a string
        yield {"role": "user", "content": "\n\n".join(texts) if plain else [_part(part) for part in parts]}


def _images_of(results: list[ToolResult]) -> Iterator[str | Image]:
    """A tool message holds only text, so its images follow as the user's."""
    for result in results:
        if result.images:
            yield f"(from the result of call {result.call_id})"
            yield from result.images


def _part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _assistant(target: Target, text: str, reply: AssistantMessage) -> Json:
    message: Json = {"role": "assistant", "content": text or None}
    if details := reply.native.get("reasoning_details"):
        message["reasoning_details"] = details
    elif field := reply.native.get("thought_field"):
        message[field] = reply.thought
    if target.demands_reasoning and not message.get("reasoning_content"):
        message["reasoning_content"] = " "
    if reply.calls:
        extras = reply.native.get("extra_content", {})
        if not extras and target.name.removeprefix("models/").startswith("gemini"):
            extras = {reply.calls[0].id: UNSIGNED}
        message["tool_calls"] = [_call(call, extras.get(call.id)) for call in reply.calls]
    return message


def _call(call: ToolCall, extra: Json | None) -> Json:
    encoded = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return {**encoded, "extra_content": extra} if extra else encoded


class CallPiece(Struct):
    name: str | None = None
    arguments: str | Json | None = None


class CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: CallPiece | None = None
    extra_content: Json | None = None  # Gemini's thought signature


class Delta(Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None  # DeepSeek, Kimi, llama.cpp
    reasoning: str | None = None  # Ollama, vLLM, OpenRouter
    reasoning_details: list[Json] | None = None  # OpenRouter
    tool_calls: list[CallDelta] | None = None


class Choice(Struct):
    delta: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class PromptDetails(Struct):
    cached_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None


CHUNKS = msgspec.json.Decoder(Chunk)


class ChatDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._thought_field = ""
        self._details: list[tuple[Json, list[str]]] = []  # each with the fragments of its text
        self._latest: dict[int | None, DraftCall] = {}  # by index
        self._by_id: dict[tuple[int | None, str], DraftCall] = {}
        self._extras: dict[DraftCall, Json] = {}
        self._maybe_echoes: set[DraftCall] = set()  # begun by a name alone, which may have been a repeat

    def feed(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self._finish(None)
            self.ended = True
            return
        chunk = self.decode(CHUNKS, data)
        if chunk.error:
            raise stream_failure(chunk.error)
        if usage := chunk.usage:
            cached = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0
            self.tokens = Tokens(usage.prompt_tokens or 0, usage.completion_tokens or 0, cached or 0)
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.delta:
                self._take(choice.delta)
            if choice.error or choice.finish_reason == "error":
                raise stream_failure(choice.error or "the provider ended the reply with an error")
            if choice.finish_reason:
                self._finish(STOPS.get(choice.finish_reason))

    def native(self, calls: list[ToolCall]) -> Json | None:
        native: Json = {}
        if self._details:
            native["reasoning_details"] = [
                {**detail, _text_field(detail): "".join(fragments)} if fragments else detail
                for detail, fragments in self._details
            ]
        elif self._thought_field == "reasoning_content" or (self._thought_field and calls):
            native["thought_field"] = self._thought_field
        if extras := {
            call.id: self._extras[raw] for call, raw in zip(calls, self.calls, strict=True) if raw in self._extras
        }:
            native["extra_content"] = extras
        return native or None

    def _finish(self, stop: Stop | None) -> None:
        self.stop = stop or self.stop or "end_turn"
        self.calls = [call for call in self.calls if call.fragments or call not in self._maybe_echoes]

    def _take(self, delta: Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._thought_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self.say("thought", thought)
        if text := delta.content or delta.refusal:
            self.say("text", text)
        for detail in delta.reasoning_details or ():
            self._take_detail(detail)
        for piece in delta.tool_calls or ():
            self._take_call(piece)

    def _take_detail(self, piece: Json) -> None:
        """A signature covers a block's whole text, so the pieces of one block must go back joined."""
        detail, fragments = self._details[-1] if self._details else ({}, [])
        same_block = all(piece.get(key) == detail.get(key) for key in ("type", "index"))
        if not (detail and same_block) or detail.get("signature") or "data" in piece:
            detail, fragments = dict(piece), []
            self._details.append((detail, fragments))
            self.size += PART_CHARS + len(str(piece))
        for key, value in piece.items():
            if key == _text_field(piece) and isinstance(value, str):
                self.extend(fragments, value)
            elif value and not detail.get(key):
                detail[key] = value
                self.size += len(key) + len(str(value))

    def _take_call(self, piece: CallDelta) -> None:
        """Servers leave out `index` or `id`, give every call the same one, or repeat the name in every piece."""
        function = piece.function or CallPiece()
        name, arguments = function.name, function.arguments or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        call = self._by_id.get((piece.index, piece.id)) if piece.id else None
        if call is None and not (piece.id and name):
            call = self._latest.get(piece.index)
        if call and name and call.name and arguments.lstrip()[:1] in ("", "{") and call.is_whole():
            call = self.open_call(piece.id, name)
            self._maybe_echoes.add(call)
        elif call is None:
            if not (piece.id or name or arguments):
                return
            call = self.open_call(piece.id, name)
        call.id, call.name = call.id or piece.id or "", call.name or name or ""
        self._latest[piece.index] = self._latest[None] = self._by_id[piece.index, call.id] = call
        self.extend(call.fragments, arguments)
        if piece.extra_content:
            self._extras[call] = piece.extra_content
            self.size += len(str(piece.extra_content))


def _text_field(detail: Json) -> str:
    return "summary" if detail.get("type") == "reasoning.summary" else "text"


API = Api("/chat/completions", bearer, envelope, items, ChatDraft)
