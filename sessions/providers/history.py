"""Encoding a conversation as a request body that its model accepts.

The history is the body's last field, and an exchange's bytes depend only on the exchange. So each body starts
with the one before it, but for the closing brackets, and only the last exchange is ever encoded again.
"""

import base64
import bisect
import hashlib
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import trio

from protocol.events import ToolCall
from sessions.providers.draft import is_json_object
from sessions.providers.failures import AttemptFailed, excerpt
from sessions.providers.messages import AssistantMessage, Message, Request, Tool, ToolResult, UserMessage
from sessions.providers.pictures import LEFT_OUT, Pictures
from sessions.providers.quirks import accommodate
from sessions.providers.sizes import estimate_tokens, texts
from sessions.providers.wire import Api, Exchange, Target

MESSAGES_AT_ONCE = 500  # about 3 ms of encoding
STALE_REASONING = r"signature|thinking|encrypted.content|reasoning"  # as after a change of account
UNREADABLE_IMAGE = r"\bimage|multi-?modal|\bvision\b"
PLAIN_REFUSALS = (200, 400, 413, 415, 422)
REFUSALS = (*PLAIN_REFUSALS, 404, 500)  # OpenRouter refuses an image with 404, and llama.cpp with 500


class HistoryEncoder:
    """Encodes one conversation for one model. It holds no message that the latest request did not.

    Claude's thinking is signed together with all that came before it, and is refused once any of that has changed, as
    by compaction. So each reply is stored with a checksum of what it answered, and its thinking goes back only
    behind the same bytes.
    """

    def __init__(self, api: Api, target: Target) -> None:
        self._api = api
        self.target = target
        self._pictures = Pictures(target)
        self._binds_thinking = (target.is_claude or api.binds_thinking) and target.facts.thinking != "budget"
        self._preamble: tuple[str, tuple[Tool, ...]] | None = None
        self._messages: list[Message] = []
        self._starts: list[int] = []  # the index of each exchange's first message
        self._encoded: list[bytes] = []  # each exchange's items, after a comma
        self._checksums = [0]  # of all that comes before each exchange, and last of the whole
        self._stale = 0  # the reasoning of this many leading messages was refused
        self._counted = (0, 0)  # so many leading messages made a prompt of so many tokens

    async def prepare(self, request: Request) -> None:
        """Do what `body` could not without blocking."""
        shared = self._shared(messages := list(request.messages))
        if shared < len(self._messages):
            self._pictures.keep_only(messages)
        await self._pictures.scale(messages[shared:])
        self._take_preamble(request)
        for end in range(shared + MESSAGES_AT_ONCE, len(messages), MESSAGES_AT_ONCE):
            self._update(messages[:end])
            await trio.lowlevel.checkpoint()

    def body(self, request: Request) -> bytes:
        self._take_preamble(request)
        self._update(list(request.messages))
        opening = msgspec.json.encode(self._api.envelope(self.target, request)).removesuffix(b"]}")
        pieces = [opening, *self._encoded, b"]}"]
        if opening.endswith(b"[") and self._encoded:
            pieces[1] = pieces[1][1:]
        if self._api.mark_end and request.tools and self._encoded:
            pieces[-2] = self._api.mark_end(self.target, pieces[-2])
        return b"".join(pieces)

    def estimate(self, request: Request) -> int:
        """The tokens of the last body: what the server has counted of it, and an estimate for the rest."""
        messages, tokens = self._counted
        return tokens + estimate_tokens(texts(request, messages))

    def accepted(self, native: Any, tokens: int) -> Any:
        """The last body was answered, and had so many tokens. Returns `native` with what a later encoder must know."""
        self._counted = (len(self._messages), tokens)
        if native and self._binds_thinking:
            native = native | {"after": self._checksums[-1]}
        if left_out := self._pictures.end_trial(stands=True):
            native = (native or {}) | {"left_out": left_out}
        return native

    def give_up(self) -> None:
        """No body was answered, so no image was to blame."""
        if self._pictures.end_trial(stands=False):
            self._reset()

    def adapt(self, refusal: AttemptFailed, *, persists: bool) -> str | None:
        """Change the encoding so that the model does not refuse it for ever, and say how. None if nothing would help.

        A failure that looked like an outage but `persists` may be the server choking on an image.
        """
        if refusal.status not in REFUSALS or refusal.passing == "rate_limit":
            return None
        complaint = excerpt(str(refusal)).lower()
        is_plain = refusal.status in PLAIN_REFUSALS and not refusal.passing
        if refusal.kind == "overflow":
            return self._leave_out_images(only_new=False) if refusal.status == 413 else None
        if target := accommodate(self.target, complaint):
            self.target, change = target, "trying again in the form that it asks for"
        elif is_plain and re.search(STALE_REASONING, complaint) and any(map(_has_native, self._unrefused())):
            self._stale, change = len(self._messages), "trying without the earlier reasoning"
        elif is_plain or re.search(UNREADABLE_IMAGE, complaint):
            return self._leave_out_images(only_new=False)
        else:
            return self._leave_out_images(only_new=True) if persists and refusal.passing else None
        self._reset()
        return change

    def _take_preamble(self, request: Request) -> None:
        if self._preamble != (preamble := (request.system, request.tools)):
            self._preamble, self._counted = preamble, (0, 0)
            if self._binds_thinking:
                self._checksums = [zlib.crc32(msgspec.json.encode(preamble))]
                self._reset()

    def _unrefused(self) -> Sequence[Message]:
        return self._messages[self._stale :]

    def _leave_out_images(self, *, only_new: bool) -> str | None:
        count = self._pictures.try_without(self._messages, only_new=only_new)
        self._reset()
        return None if not count else f"trying without {'one image' if count == 1 else f'{count} images'}"

    def _reset(self) -> None:
        del self._starts[:], self._encoded[:], self._checksums[1:]

    def _shared(self, messages: list[Message]) -> int:
        shared = min(len(self._messages), len(messages))
        if messages[:shared] == self._messages[:shared]:
            return shared
        return next(index for index in range(shared) if messages[index] is not self._messages[index])

    def _update(self, messages: list[Message]) -> None:
        shared = self._shared(messages)
        if shared < len(self._messages):
            self._counted = (0, 0)
        if self._pictures.recall(messages[shared:]):
            self._reset()
        self._messages, self._stale = messages, min(self._stale, shared)
        kept = max(bisect.bisect_left(self._starts, shared) - 1, 0)  # the last shared exchange may have grown
        resume = self._starts[kept] if kept else 0
        del self._starts[kept:], self._encoded[kept:], self._checksums[kept + 1 :]
        for start, exchange in self._exchanges(resume):
            encoded = b"," + msgspec.json.encode(list(self._api.items(self.target, exchange)))[1:-1]
            self._encoded.append(encoded)
            self._starts.append(start)
            self._checksums.append(zlib.crc32(encoded, self._checksums[-1]) if self._binds_thinking else 0)

    def _exchanges(self, start: int) -> Iterator[tuple[int, Exchange]]:
        """Each is to be encoded before the next is taken, as that depends on the checksum."""
        exchange, renames = Exchange(), False
        for index, message in enumerate(self._messages[start:], start):
            if isinstance(message, UserMessage):
                exchange.prompts.append(self._readable(message))
            elif isinstance(message, ToolResult):
                exchange.results.append(self._answer(message, renames))
            elif message.calls or message.text.strip():
                if exchange.prompts or exchange.results:
                    yield start, exchange
                    start, exchange = index, Exchange()
                foreign = message.model != self.target.model
                renames = foreign or "plain_ids" in self.target.quirks
                calls = tuple(_acceptable(call, renames) for call in message.calls)
                native = message.native if message.native and not foreign and index >= self._stale else {}
                if "after" in native and (exchange.replies or native["after"] != self._checksums[-1]):
                    native = {}
                exchange.replies.append(AssistantMessage(message.text, message.thought, calls, native=native))
        if exchange.replies or exchange.prompts:
            yield start, exchange

    def _readable(self, message: UserMessage) -> UserMessage:
        parts = tuple(
            part if isinstance(part, str) else self._pictures.shown(part) or LEFT_OUT
            for part in message.parts
            if not isinstance(part, str) or part.strip()
        )
        return UserMessage(parts or ("(empty message)",))  # without it, the model would go on with its last reply

    def _answer(self, result: ToolResult, renames: bool) -> ToolResult:
        output = result.output if result.output.strip() else "(no output)"
        images = tuple(filter(None, map(self._pictures.shown, result.images)))
        output += f"\n{LEFT_OUT}" * (len(result.images) - len(images))
        return ToolResult(_portable_id(result.call_id) if renames else result.call_id, output, result.failed, images)


def _has_native(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.native)


def _acceptable(call: ToolCall, renames: bool) -> ToolCall:
    """Providers refuse a history with a call that their own model wrote badly."""
    arguments = call.arguments
    if not is_json_object(arguments):
        arguments = msgspec.json.encode({"invalid_arguments": arguments}).decode()
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"
    return ToolCall(_portable_id(call.id) if renames else call.id, name, arguments)


def _portable_id(call_id: str) -> str:
    """Nine letters and digits: Mistral accepts nothing else, and every other provider accepts that."""
    return base64.b32encode(hashlib.sha256(call_id.encode()).digest())[:9].decode()
