"""OpenAI's Chat Completions API, as the many servers that copy it speak it."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from protocol.events import Tokens, ToolCall
from sessions.providers.draft import PART_CHARS, Draft, DraftCall
from sessions.providers.failures import stream_failure
from sessions.providers.freeform import with_json_strings
from sessions.providers.messages import AssistantMessage, Image, Request, ToolResult
from sessions.providers.think_tags import ThinkTags
from sessions.providers.wire import Api, Exchange, Json, Target, bearer, data_url, dollars

# Gemini refuses a call without a signature, and documents this one for calls that another model made.
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def envelope(target: Target, request: Request) -> Json:
    body: Json = {"model": target.name, "stream": True, "stream_options": {"include_usage": True}}
    # Without a cap, a gateway gives Claude a small one of its own, or holds back credit for the largest.
    if cap := target.required_output_cap if target.is_claude else target.output_cap:
        # OpenAI's reasoning models refuse the old name, and many other servers do not know the new one.
        is_new = target.vendor in ("openai", "azure") or "new_cap_name" in target.quirks
        body["max_completion_tokens" if is_new else "max_tokens"] = cap
    if target.effort:
        body["reasoning_effort"] = target.effort
    if request.tools:
        if target.is_claude and "no_moving_cache" not in target.quirks:
            body["cache_control"] = target.cache_control  # these models cache only when asked
        tools = map(with_json_strings, request.tools) if target.is_gemini else request.tools
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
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
        if exchange.results and "no_user_after_tool" in target.quirks:
            yield {"role": "assistant", "content": "(I have the results.)"}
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
    if "demands_reasoning" in target.quirks and not message.get("reasoning_content"):
        message["reasoning_content"] = " "
    if reply.calls:
        extras = reply.native.get("extra_content", {})
        if reply.calls[0].id not in extras and target.name.removeprefix("models/").startswith("gemini"):
            extras = extras | {reply.calls[0].id: UNSIGNED}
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
    content: str | list[Json] | None = None  # Mistral and Databricks send parts
    refusal: str | None = None
    reasoning_content: str | None = None  # DeepSeek, Kimi, llama.cpp
    reasoning: str | None = None  # Ollama, vLLM, OpenRouter
    reasoning_details: list[Json] | None = None  # OpenRouter
    tool_calls: list[CallDelta] | None = None


class Choice(Struct):
    delta: Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: Any = None  # OpenRouter
    error: Any = None


class PromptDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    cost: Any = None  # these three are OpenRouter's
    is_byok: Any = None
    cost_details: Any = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None


CHUNKS = msgspec.json.Decoder(Chunk)


class ChatDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._thought_field = ""
        self._tags = ThinkTags(self.say)
        self._refused = False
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
        if chunk.usage:
            self._count(chunk.usage)
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.delta:
                self._take(choice.delta)
            if choice.error or choice.finish_reason == "error":
                raise stream_failure(choice.error or "the provider ended the reply with an error")
            if choice.finish_reason:
                cause = str(choice.native_finish_reason)
                self._finish(cause if "MALFORMED" in cause else choice.finish_reason)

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

    def _finish(self, reason: str | None) -> None:
        self._tags.flush()
        self.calls = [call for call in self.calls if call.fragments or call not in self._maybe_echoes]
        self.finish("refusal" if self._refused else reason)

    def _count(self, usage: Usage) -> None:
        prompt, details = usage.prompt_tokens or 0, usage.prompt_tokens_details or PromptDetails()
        # Gemini and xAI count reasoning only in the total.
        output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt if prompt else 0)
        self.tokens = Tokens(prompt, output, details.cached_tokens or 0)
        self.cache_written, self.billed = details.cache_write_tokens or 0, dollars(usage.cost)
        if usage.is_byok and self.billed is not None and isinstance(usage.cost_details, dict):
            self.billed += dollars(usage.cost_details.get("upstream_inference_cost")) or 0

    def _take(self, delta: Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._thought_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self.say("thought", thought)
        if isinstance(delta.content, str):
            self._tags.feed(delta.content)
        elif delta.content:
            self._take_parts(delta.content, self._tags.feed)
        if delta.refusal:
            self._refused = True
            self.say("text", delta.refusal)
        for detail in delta.reasoning_details or ():
            self._take_detail(detail)
        for piece in delta.tool_calls or ():
            self._take_call(piece)

    def _take_parts(self, parts: object, say: Callable[[str], None]) -> None:
        match parts:
            case str(text) | {"text": str(text)} if text:
                say(text)
            case {"thinking": thoughts} | {"summary": thoughts}:
                self._take_parts(thoughts, partial(self.say, "thought"))
            case list():
                for part in parts:
                    self._take_parts(part, say)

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
