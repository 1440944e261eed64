"""Encoding a conversation as a request body that its model accepts.

The history is the body's last field, and an exchange's bytes depend only on the exchange. So each body starts
with the one before it, but for the closing brackets, and only the last exchange is ever encoded again.
"""

import base64
import bisect
import hashlib
import re
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from protocol.events import ToolCall
from sessions.providers.draft import is_json_object
from sessions.providers.failures import AttemptFailed, excerpt
from sessions.providers.messages import AssistantMessage, Image, Message, Request, ToolResult, UserMessage
from sessions.providers.wire import Api, Exchange, Target

# Signed reasoning is bound to an account and, at Anthropic, to all that came before it, which compaction changes.
STALE_REASONING = r"signature.*thinking|thinking.*(signature|cannot be modified)|encrypted.content|thought.signature"
MISSING_REASONING = r"reasoning.content.*(missing|passed back)|missing.*reasoning_content"
UNREADABLE_IMAGE = r"\bimage|multi-?modal|\bvision\b"
REFUSALS = (400, 404, 415, 422, 500)  # OpenRouter refuses an image with 404, and llama.cpp with 500
IMAGE_LEFT_OUT = "(an image that this model could not read)"


class HistoryEncoder:
    """Encodes one conversation for one model. It holds no message that the latest request did not."""

    def __init__(self, api: Api, target: Target) -> None:
        self._api = api
        self.target = target
        self._messages: list[Message] = []
        self._starts: list[int] = []  # the index of each exchange's first message
        self._encoded: list[bytes] = []  # each exchange's items
        self._stale = 0  # the reasoning of this many leading messages was refused
        self._unseen = 0  # and the images of this many

    def body(self, request: Request) -> bytes:
        self._update(list(request.messages))
        opening = msgspec.json.encode(self._api.envelope(self.target, request)).removesuffix(b"]}")
        separator = b"," if self._encoded and not opening.endswith(b"[") else b""
        return b"".join((opening, separator, b",".join(self._encoded), b"]}"))

    def adapt(self, refusal: AttemptFailed) -> bool:
        """Change the encoding so that the model does not refuse this history for ever. False if nothing would help."""
        if refusal.status not in REFUSALS:
            return False
        complaint = excerpt(str(refusal)).lower()
        if re.search(MISSING_REASONING, complaint) and not self.target.demands_reasoning:
            self.target = replace(self.target, demands_reasoning=True)
        elif re.search(STALE_REASONING, complaint) and any(map(_has_native, self._messages[self._stale :])):
            self._stale = len(self._messages)
        elif re.search(UNREADABLE_IMAGE, complaint) and any(map(_has_image, self._messages[self._unseen :])):
            self._unseen = len(self._messages)
        else:
            return False
        self._starts, self._encoded = [], []
        return True

    def _update(self, messages: list[Message]) -> None:
        shared = min(len(self._messages), len(messages))
        if messages[:shared] != self._messages[:shared]:
            shared = next(index for index in range(shared) if messages[index] is not self._messages[index])
        self._messages = messages
        self._stale, self._unseen = min(self._stale, shared), min(self._unseen, shared)
        kept = max(bisect.bisect_left(self._starts, shared) - 1, 0)  # the last shared exchange may have grown
        resume = self._starts[kept] if kept else 0
        del self._starts[kept:], self._encoded[kept:]
        for start, exchange in self._exchanges(resume):
            self._encoded.append(msgspec.json.encode(list(self._api.items(self.target, exchange)))[1:-1])
            self._starts.append(start)

    def _exchanges(self, start: int) -> Iterator[tuple[int, Exchange]]:
        exchange, foreign = Exchange(), False
        for index, message in enumerate(self._messages[start:], start):
            if isinstance(message, UserMessage):
                exchange.prompts.append(_readable(message, images=index >= self._unseen))
            elif isinstance(message, ToolResult):
                call_id = _portable_id(message.call_id) if foreign else message.call_id
                output = message.output if message.output.strip() else "(no output)"
                exchange.results.append(ToolResult(call_id, output, message.failed, message.images))
            elif message.calls or message.text.strip():
                if exchange.prompts or exchange.results:
                    yield start, exchange
                    start, exchange = index, Exchange()
                foreign = message.model != self.target.model
                calls = tuple(_acceptable(call, foreign) for call in message.calls)
                native = message.native if message.native and not foreign and index >= self._stale else {}
                exchange.replies.append(AssistantMessage(message.text, message.thought, calls, native=native))
        if exchange.replies or exchange.prompts:
            yield start, exchange


def _has_native(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.native)


def _has_image(message: Message) -> bool:
    return isinstance(message, UserMessage) and any(isinstance(part, Image) for part in message.parts)


def _readable(message: UserMessage, images: bool) -> UserMessage:
    parts = tuple(
        part if images or isinstance(part, str) else IMAGE_LEFT_OUT
        for part in message.parts
        if not isinstance(part, str) or part.strip()
    )
    return UserMessage(parts or ("(empty message)",))  # dropping it would ask the model to go on with its last reply


def _acceptable(call: ToolCall, foreign: bool) -> ToolCall:
    """Providers refuse a history with a call that their own model wrote badly."""
    arguments = call.arguments
    if not is_json_object(arguments):
        arguments = msgspec.json.encode({"invalid_arguments": arguments}).decode()
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"
    return ToolCall(_portable_id(call.id) if foreign else call.id, name, arguments)


def _portable_id(call_id: str) -> str:
    """Nine letters and digits: Mistral accepts nothing else, and every other provider accepts that."""
    return base64.b32encode(hashlib.sha256(call_id.encode()).digest())[:9].decode()
