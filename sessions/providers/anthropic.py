"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from protocol.events import Tokens, ToolCall
from sessions.providers.draft import PART_CHARS, Draft
from sessions.providers.failures import stream_failure
from sessions.providers.messages import Image, Request, ToolResult
from sessions.providers.wire import Api, Exchange, Json, Target, in_order

MIN_BUDGET = 1_024
BUDGETS = {"minimal": MIN_BUDGET, "low": 4_000, "medium": 10_000}  # higher levels get the most
MAX_BUDGET = 32_000


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def envelope(target: Target, request: Request) -> Json:
    body: Json = {"model": target.name, "stream": True, "max_tokens": target.required_output_cap, **_thinking(target)}
    if request.system.strip():
        cached = {} if "no_cache_control" in target.quirks else {"cache_control": target.cache_control}
        body["system"] = [{"type": "text", "text": request.system, **cached}]
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        # At the top level the server moves this breakpoint to the last block, so no message's bytes ever change.
        # A request without tools is made once, and writing it to the cache would only cost more.
        if "no_moving_cache" not in target.quirks:
            body["cache_control"] = target.cache_control
    body["messages"] = []
    return body


def mark_end(target: Target, exchange: bytes) -> bytes:
    """A breakpoint on the last block, for a server that cannot place one itself."""
    if "no_moving_cache" not in target.quirks or "no_cache_control" in target.quirks:
        return exchange
    return b'%b,"cache_control":%b}]}' % (exchange.removesuffix(b"}]}"), msgspec.json.encode(target.cache_control))


def _thinking(target: Target) -> Json:
    effort, style = target.effort, target.facts.thinking
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if effort and style == "budget":  # these models refuse adaptive thinking
        budget = min(BUDGETS.get(effort, MAX_BUDGET), target.required_output_cap // 2)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= MIN_BUDGET else {}
    thinking: Json = {"type": "adaptive"}
    if "no_summaries" not in target.quirks:
        thinking["display"] = "summarized"  # newer models otherwise think in silence
    if effort:
        return {"thinking": thinking, "output_config": {"effort": "low" if effort == "minimal" else effort}}
    return {"thinking": thinking} if style == "unasked" and "display" in thinking else {}


def items(target: Target, exchange: Exchange) -> Iterator[Json]:
    if blocks := [
        entry if part is None else _block(part)
        for reply in exchange.replies
        for entry, part in in_order(reply, reply.native.get("blocks", ()))
    ]:
        yield {"role": "assistant", "content": blocks}
    if blocks := [*map(_result, exchange.results), *map(_block, exchange.parts())]:
        yield {"role": "user", "content": blocks}


def _result(result: ToolResult) -> Json:
    content = [_block(result.output), *map(_block, result.images)] if result.images else result.output
    return {"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": result.failed}


def _block(part: str | Image | ToolCall) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Image):
        return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": msgspec.Raw(part.arguments)}


class StopDetails(Struct):
    explanation: str | None = None


class Piece(Struct):
    """The start of a content block, a delta to one, or a delta to the message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: StopDetails | None = None


class CacheCreation(Struct):
    ephemeral_1h_input_tokens: int | None = None


class Usage(Struct):
    input_tokens: int | None = None  # without the cached ones
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation: CacheCreation | None = None


class Opening(Struct):
    usage: Usage | None = None


class Event(Struct):
    type: str = ""
    index: int = 0
    message: Opening | None = None
    content_block: Piece | None = None
    delta: Piece | None = None
    usage: Usage | None = None
    error: Any = None


class Block(Struct):
    start: Piece
    fragments: list[str] = []  # of thinking, or of a call's input
    signature: list[str] = []
    length: int = 0  # of text


EVENTS = msgspec.json.Decoder(Event)


class MessagesDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Block] = {}
        self._usage: dict[str, int] = {}

    def feed(self, data: bytes) -> None:
        event = self.decode(EVENTS, data)
        if event.type == "content_block_delta" and event.delta:
            self._take(self._blocks.get(event.index) or self._open(event.index, Piece("text")), event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._take(self._open(event.index, event.content_block), event.content_block)
        elif event.type == "content_block_stop":
            block = self._blocks.get(event.index)
            if block and block.start.input and not block.fragments:  # some gateways send a call in one piece
                self.extend(block.fragments, json.dumps(block.start.input, ensure_ascii=False))
        elif event.type == "message_start" and event.message:
            self._count(event.message.usage)
        elif event.type == "message_delta":
            self._count(event.usage)
            if event.delta and event.delta.stop_reason:
                self.explanation = event.delta.stop_details.explanation if event.delta.stop_details else None
                self.finish(event.delta.stop_reason)
        elif event.type == "message_stop":
            self.stop, self.ended = self.stop or "end_turn", True
        elif event.error:
            raise stream_failure(event.error)

    def native(self, calls: list[ToolCall]) -> Json | None:
        layout: list[Json] = []
        for block in self._blocks.values():
            if block.start.type == "text":
                layout.append({"type": "text", "length": block.length})
            elif block.start.type == "tool_use":
                layout.append({"type": "call"})
            elif block.start.type == "redacted_thinking":
                layout.append({"type": "redacted_thinking", "data": block.start.data})
            elif block.signature:  # thinking without one is refused
                thinking, signature = "".join(block.fragments), "".join(block.signature)
                layout.append({"type": "thinking", "thinking": thinking, "signature": signature})
        return {"blocks": layout} if any(entry["type"].endswith("thinking") for entry in layout) else None

    def _open(self, index: int, start: Piece) -> Block:
        if self._blocks or start.data:  # an empty first block says no more than the headers did
            self.size += PART_CHARS + len(start.data or "")
        block = self._blocks[index] = Block(start)
        if start.type == "tool_use":
            block.fragments = self.open_call(start.id, start.name).fragments
        return block

    def _take(self, block: Block, piece: Piece) -> None:
        if piece.text:
            block.length += len(piece.text)
            self.say("text", piece.text)
            return
        if piece.thinking:
            self.say("thought", piece.thinking)
        self.extend(block.fragments, piece.thinking or piece.partial_json)
        self.extend(block.signature, piece.signature)

    def _count(self, usage: Usage | None) -> None:
        if usage is None:
            return
        counts = msgspec.structs.asdict(usage)
        if written := counts.pop("cache_creation"):
            self.cache_written_1h = written.ephemeral_1h_input_tokens or 0
        self._usage |= {name: count for name, count in counts.items() if count}
        self.cache_written = self._usage.get("cache_creation_input_tokens", 0)
        output = self._usage.get("output_tokens", 0)
        self.tokens = Tokens(sum(self._usage.values()) - output, output, self._usage.get("cache_read_input_tokens", 0))


API = Api("/messages", headers, envelope, items, MessagesDraft, binds_thinking=True, mark_end=mark_end)
