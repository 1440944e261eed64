"""OpenAI's Responses API, used without server-side state: reasoning travels with the history, encrypted."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from protocol.events import Tokens, ToolCall
from sessions.providers.draft import PART_CHARS, Draft
from sessions.providers.failures import stream_failure
from sessions.providers.messages import AssistantMessage, Image, Request
from sessions.providers.wire import Api, Exchange, Json, Target, bearer, data_url, dollars, in_order


def envelope(target: Target, request: Request) -> Json:
    body: Json = {"model": target.name, "stream": True, "store": False}
    if target.facts.efforts != ():  # a model that does not reason refuses this
        body["include"] = ["reasoning.encrypted_content"]
    if target.output_cap:
        body["max_output_tokens"] = target.output_cap
    if target.effort:
        body["reasoning"] = {"effort": target.effort}
    if (target.effort or target.facts.efforts) and "no_summaries" not in target.quirks:
        body.setdefault("reasoning", {})["summary"] = "auto"
    if request.system.strip():
        body["instructions"] = request.system
    if request.tools:
        # Strict is the default here, and would make every optional parameter a required one.
        body["tools"] = [
            {"type": "function", **msgspec.structs.asdict(tool), "strict": False} for tool in request.tools
        ]
    body["input"] = []
    return body


def items(target: Target, exchange: Exchange) -> Iterator[Json]:
    for reply in exchange.replies:
        yield from _output(reply)
    for result in exchange.results:
        output = [_part(result.output), *map(_part, result.images)] if result.images else result.output
        yield {"type": "function_call_output", "call_id": result.call_id, "output": output}
    if parts := exchange.parts():
        yield {"type": "message", "role": "user", "content": [_part(part) for part in parts]}


def _output(reply: AssistantMessage) -> Iterator[Json]:
    reasoning: list[Json] = []  # refused "without its required following item", so it waits for one
    for entry, part in in_order(reply, reply.native.get("output", ())):
        if part is None:
            reasoning.append(entry)
            continue
        yield from reasoning
        reasoning = []
        labels = {key: entry[key] for key in ("id", "phase") if entry.get(key)}
        if isinstance(part, str):
            content = [{"type": "output_text", "text": part, "annotations": []}]
            yield {"type": "message", "role": "assistant", "status": "completed", "content": content, **labels}
        else:
            yield {
                "type": "function_call",
                "call_id": part.id,
                "name": part.name,
                "arguments": part.arguments,
                **labels,
            }


def _part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


class Item(Struct):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[Json] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    summary: list[Json] | None = None
    encrypted_content: str | None = None


class InputDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: InputDetails | None = None
    cost: Any = None  # OpenRouter


class Outcome(Struct):
    usage: Usage | None = None
    incomplete_details: Json | None = None
    error: Any = None


class Event(Struct):
    type: str = ""
    delta: Any = None
    summary_index: int | None = None
    item: Item | None = None
    response: Outcome | None = None
    error: Any = None
    code: Any = None
    message: Any = None


EVENTS = msgspec.json.Decoder(Event)


class ResponsesDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._layout: list[Json] = []
        self._streamed = 0  # the length of the text of the message that is open
        self._calls_begun = 0
        self._refused = False

    def feed(self, data: bytes) -> None:
        event = self.decode(EVENTS, data)
        if event.delta and isinstance(event.delta, str):
            self._take_delta(event.type, event.delta)
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            self.say("thought", "\n\n")
        elif event.type == "response.output_item.added" and event.item and event.item.type == "function_call":
            self.size += PART_CHARS
            self._calls_begun += 1
        elif event.type == "response.output_item.done" and event.item:
            self._take_item(event.item, len(data))
        elif event.type in ("response.completed", "response.incomplete"):
            self._finish(event.response or Outcome(), event.type.removeprefix("response."))
        elif event.type == "response.failed":
            raise stream_failure((event.response and event.response.error) or "the response failed")
        elif event.type == "error" or event.error:
            raise stream_failure(event.error or {"code": event.code, "message": event.message})

    def native(self, calls: list[ToolCall]) -> Json | None:
        if any(entry["type"] == "reasoning" for entry in self._layout):
            return {"output": self._layout}
        if any(entry.get("phase") for entry in self._layout):
            # An item that has its id is refused without the reasoning that came before it.
            return {"output": [{**entry, "id": None} for entry in self._layout]}
        return None

    def _take_delta(self, kind: str, delta: str) -> None:
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._refused |= kind == "response.refusal.delta"
            self._streamed += len(delta)
            self.say("text", delta)
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.say("thought", delta)
        else:
            self.size += len(delta)  # a call's arguments come again, whole, with its item

    def _take_item(self, item: Item, size: int) -> None:
        self.size += PART_CHARS
        if item.type == "message":
            if not self._streamed:
                for part in item.content or ():
                    for field, kind in (("text", "output_text"), ("refusal", "refusal")):
                        if (text := part.get(field)) and isinstance(text, str):
                            self._take_delta(f"response.{kind}.delta", text)
            self._layout.append({"type": "text", "length": self._streamed, "id": item.id, "phase": item.phase})
            self._streamed = 0
        elif item.type == "function_call" and item.status == "incomplete":
            self.lost_call = True
        elif item.type == "function_call":
            self.extend(self.open_call(item.call_id, item.name).fragments, item.arguments)
            self._layout.append({"type": "call", "id": item.id})
        elif item.type == "reasoning" and item.encrypted_content:
            self.size += size
            encrypted, summary = item.encrypted_content, item.summary or []
            self._layout.append(
                {"type": "reasoning", "id": item.id, "summary": summary, "encrypted_content": encrypted}
            )

    def _finish(self, response: Outcome, status: str) -> None:
        if usage := response.usage:
            details = usage.input_tokens_details or InputDetails()
            self.tokens = Tokens(usage.input_tokens or 0, usage.output_tokens or 0, details.cached_tokens or 0)
            self.cache_written, self.billed = details.cache_write_tokens or 0, dollars(usage.cost)
        reason = (response.incomplete_details or {}).get("reason")
        self.lost_call |= self._calls_begun > len(self.calls)
        self.finish("refusal" if self._refused else str(reason or status))
        self.ended = True


API = Api("/responses", bearer, envelope, items, ResponsesDraft)
