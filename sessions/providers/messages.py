"""What the agent and a provider say to each other, whatever the wire API.

Messages are immutable and compared by identity, so a provider may keep each one's encoding.
"""

from collections.abc import Container, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct, field

from protocol.events import ProviderRetry, Tokens, ToolCall, Usage

ErrorKind = Literal["provider", "timeout", "overflow", "config", "cost"]
Pause = Literal["rate_limit", "outage"]


class Image(Struct, frozen=True):
    mime_type: str
    data: str  # base64


class UserMessage(Struct, frozen=True, eq=False):
    parts: tuple[str | Image, ...]


class AssistantMessage(Struct, frozen=True, eq=False):
    """A reply. One that was cut short has its text alone: no `model`, `calls` or `native`."""

    text: str
    thought: str = ""
    calls: tuple[ToolCall, ...] = ()
    model: str | None = None  # provider/model
    native: Any = None


class ToolResult(Struct, frozen=True, eq=False):
    call_id: str
    output: str
    failed: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolResult


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class Request(Struct, frozen=True):
    """Every call in `messages` is followed by exactly one result. Two user messages may be adjacent."""

    system: str
    messages: Sequence[Message]
    tools: tuple[Tool, ...] = ()
    earlier_call_ids: Container[str] = ()  # of calls that are no longer in `messages`; no new call gets one
    is_shown: bool = True  # someone sees the reply's text as it comes, so it cannot be asked for again


class Reply(Struct, frozen=True):
    """How a stream ended; its text went to the listener. `calls` holds only those that may run."""

    model: str  # provider/model, which may be a fallback
    context_window: int
    stop: Literal["end_turn", "max_tokens", "refusal"]
    calls: list[ToolCall]
    native: Any = None  # JSON that this model needs back with the reply
    tokens: Tokens = field(default_factory=Tokens)
    cost: float | None = None  # in dollars, if the price is known
    fault: str | None = None  # what the model must be told of this reply, so that it tries again
    explanation: str | None = None  # of a refusal, for the user


class Listener(Protocol):
    """Hears a request's progress. An exception from it aborts the request and passes through unchanged."""

    @property
    def waited(self) -> float:
        """The seconds of all `wait`s for this request, also those before it was made afresh."""

    def text(self, text: str, /) -> None: ...
    def thought(self, text: str, /) -> None: ...
    def retry(self, event: ProviderRetry, /) -> None:
        """What was heard so far belongs to no reply."""

    async def wait(self, on: Pause, seconds: float, reason: str, /) -> None: ...


class Meter(Protocol):
    """Keeps the account of what requests cost."""

    def cap(self) -> str | None:
        """The name of a cap that is in force, if any. Raises ProviderError once one is reached."""

    def charge(self, usage: Usage, /, *, replied: bool) -> None:
        """Called for each request that the model began to answer, also if it failed or was cancelled."""


class ProviderError(Exception):
    """A request failed for good. The message is for the user."""

    def __init__(self, message: str, kind: ErrorKind = "provider") -> None:
        super().__init__(message)
        self.kind = kind
