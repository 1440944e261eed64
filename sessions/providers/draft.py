"""A reply as it streams in, whatever the wire API. Each API's subclass turns events into calls on it.

Whatever leaves a draft is valid Unicode, even if the server splits or orphans an escaped surrogate pair.
"""

import json
import os
from abc import ABC, abstractmethod
from typing import Any, Literal, TypeVar

import msgspec

from protocol.events import Tokens, ToolCall
from sessions.providers.failures import AttemptFailed
from sessions.providers.messages import Listener, Pause, Reply, Request, ToolResult
from sessions.providers.miscalls import CUT_OFF, LOST, WRITTEN_OUT, has_written_call

MAX_REPLY_CHARS = 32 * 1024 * 1024
PART_CHARS = 4096  # what a call or block counts for besides its text, which bounds their number

Stop = Literal["end_turn", "max_tokens", "refusal"]
Channel = Literal["text", "thought"]
T = TypeVar("T")

# The reasons of all three APIs, since gateways pass those of one on through another. Any other is a failure.
REASONS: dict[Stop, str] = {
    "end_turn": "stop end_turn stop_sequence eos eos_token complete completed tool_calls tool_use function_call",
    "max_tokens": "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    "refusal": "refusal content_filter safety recitation blocklist prohibited_content spii sensitive "
    "guardrail_intervened",
}
STOPS = {reason: stop for stop, reasons in REASONS.items() for reason in reasons.split()}
OUTAGES = ("insufficient_system_resource", "network_error")  # DeepSeek's and Z.ai's


class DraftCall:
    def __init__(self, call_id: str, name: str) -> None:
        self.id = call_id
        self.name = name
        self.fragments: list[str] = []

    def is_whole(self) -> bool:
        may_end_here = bool(self.fragments) and self.fragments[-1].rstrip()[-1:] in ("", "}")  # spares most parsing
        return may_end_here and is_json_object(well_formed("".join(self.fragments)))


class Draft(ABC):
    def __init__(self) -> None:
        self.size = 0  # grows with every real event and with nothing else: keepalives are not progress
        self.stop: Stop | None = None  # once set, the reply is whole, though its usage may still follow
        self.ended = False  # nothing more will follow
        self.tokens: Tokens | None = None
        self.cache_written = self.cache_written_1h = 0  # of the input tokens
        self.billed: float | None = None  # what the server says that it cost
        self.calls: list[DraftCall] = []
        self.lost_call = False  # the model began a call that is not in `calls`
        self.explanation: str | None = None
        self._text: list[str] = []  # as the listener heard it
        self._heard = 0  # characters, thoughts included
        self._failure: AttemptFailed | None = None
        self._unheard: list[tuple[Channel, list[str]]] = []
        self._half_pair: dict[Channel, str] = {}
        self._maybe_ill_formed = False

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take one event's data. Raises AttemptFailed."""

    @abstractmethod
    def native(self, calls: list[ToolCall]) -> Any:
        """What this model needs back with the reply, given the calls that are kept."""

    def decode(self, decoder: msgspec.json.Decoder[T], data: bytes) -> T:
        try:
            try:
                return decoder.decode(data)
            except (msgspec.DecodeError, UnicodeDecodeError):  # msgspec refuses half a surrogate pair
                self._maybe_ill_formed = True
                event: T = msgspec.convert(json.loads(data.decode(errors="replace")), decoder.type)
                return event
        except ValueError as error:
            raise AttemptFailed(f"unreadable event ({error}): {data.decode(errors='replace')}") from error

    def say(self, channel: Channel, text: str) -> None:
        self.size += len(text)
        if self._unheard and self._unheard[-1][0] == channel:
            self._unheard[-1][1].append(text)
        else:
            self._unheard.append((channel, [text]))

    @property
    def was_seen(self) -> bool:
        """Some of the answer has been passed on, so the request must not be made again."""
        return any(piece.strip() for piece in self._text)

    @property
    def length(self) -> int:
        """The characters that the model has written so far."""
        return self._heard + sum(len(fragment) for call in self.calls for fragment in call.fragments)

    def finish(self, reason: str | None) -> None:
        """The server has said why the reply ends. A failure waits for `reply`, since the usage may still follow."""
        known = (reason or "stop").lower().partition(":")[0]
        if known not in STOPS:
            passing: Pause | None = "outage" if known in OUTAGES else None
            self._failure = AttemptFailed(f"the reply ended abnormally: {reason}", passing=passing)
        if self.stop in (None, "end_turn"):
            self.stop = STOPS.get(known, "end_turn")
        self.lost_call |= known in ("tool_calls", "tool_use") and not self.calls
        if self.stop == "refusal" and not self.explanation and known not in ("stop", "refusal"):
            self.explanation = f"The provider stopped the reply: {known}."

    def open_call(self, call_id: str | None, name: str | None) -> DraftCall:
        self.size += PART_CHARS
        self.calls.append(DraftCall(call_id or "", name or ""))
        return self.calls[-1]

    def extend(self, fragments: list[str], fragment: str | None) -> None:
        if fragment:
            self.size += len(fragment)
            fragments.append(fragment)

    def deliver(self, listener: Listener) -> None:
        """Pass on what was said since the last time, each run of one channel as one piece."""
        if self.size > MAX_REPLY_CHARS:
            raise AttemptFailed(f"the reply is larger than {MAX_REPLY_CHARS >> 20} MiB")
        unheard, self._unheard = self._unheard, []
        for channel, pieces in unheard:
            text = "".join(pieces)
            if self._maybe_ill_formed:
                text = self._half_pair.pop(channel, "") + text
                if "\ud800" <= text[-1] <= "\udbff":
                    text, self._half_pair[channel] = text[:-1], text[-1]
                text = well_formed(text)
            self._heard += len(text)
            if text and channel == "text":
                self._text.append(text)
                listener.text(text)
            elif text:
                listener.thought(text)

    def reply(self, model: str, context_window: int, request: Request) -> Reply:
        """Raises AttemptFailed if the server ended it for a reason that is not known to be good."""
        assert self.stop
        if self._failure:
            raise self._failure
        if self.stop == "refusal":
            self.calls, self.lost_call = [], False
        elif self.stop == "max_tokens" and self.calls and not self.calls[-1].is_whole():
            self.calls.pop()
            self.lost_call = True
        calls = self._finished_calls(request) if self.calls else []
        native = self.native(calls)
        if self._maybe_ill_formed:
            native = json.loads(well_formed(json.dumps(native, ensure_ascii=False)))
        explanation = self.explanation and well_formed(self.explanation)
        fault = self._fault(request) if request.tools else None
        return Reply(model, context_window, self.stop, calls, native, fault=fault, explanation=explanation)

    def _fault(self, request: Request) -> str | None:
        if self.lost_call and self.stop == "max_tokens":
            return CUT_OFF
        if self.calls or self.stop != "end_turn":
            return None
        if self.lost_call:
            return LOST
        return WRITTEN_OUT if has_written_call("".join(self._text), request.tools) else None

    def _finished_calls(self, request: Request) -> list[ToolCall]:
        taken = {message.call_id for message in request.messages if type(message) is ToolResult}
        calls = []
        for call in self.calls:
            call_id = well_formed(call.id)
            if not call_id.strip() or call_id in taken or call_id in request.earlier_call_ids:
                call_id = f"call_{os.urandom(12).hex()}"
            taken.add(call_id)
            calls.append(ToolCall(call_id, well_formed(call.name), well_formed("".join(call.fragments)) or "{}"))
        return calls


def well_formed(text: str) -> str:
    """Join surrogate pairs, and replace each half that stands alone."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def is_json_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.DecodeError, RecursionError):
        return False
