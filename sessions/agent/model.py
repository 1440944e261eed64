"""A turn's line to its model: every request goes through here, and so through the router's watchdog."""

from collections.abc import Sequence
from typing import Literal, Protocol

from protocol import events
from protocol.events import Event
from sessions.providers.messages import AssistantMessage, Message, Meter, Reply, Request, ToolResult, UserMessage
from sessions.providers.router import Router
from sessions.secrets import Secrets, StreamRedactor


class Stage(Protocol):
    """The turn that a request is made for."""

    def emit(self, event: Event, /, *together: Event) -> None: ...
    async def wait_for_provider(self, on: Literal["rate_limit", "outage"], seconds: float, reason: str) -> None: ...
    def waited_for_provider(self) -> float: ...


class _Listener:
    def __init__(self, stage: Stage) -> None:
        self._emit = stage.emit
        self.wait, self._waited = stage.wait_for_provider, stage.waited_for_provider

    @property
    def waited(self) -> float:
        return self._waited()


class _Broadcast(_Listener):
    """Turns a reply's deltas into events."""

    def __init__(self, stage: Stage, secrets: Secrets) -> None:
        super().__init__(stage)
        self._text = StreamRedactor(secrets)
        self._thought = StreamRedactor(secrets)
        self.is_blank = True

    def text(self, text: str) -> None:
        self.is_blank = self.is_blank and not text.strip()
        if shown := self._text.feed(text):
            self._emit(events.Text(shown))

    def thought(self, text: str) -> None:
        if shown := self._thought.feed(text):
            self._emit(events.Thought(shown))

    def retry(self, event: events.ProviderRetry) -> None:
        self.flush()
        self._emit(event)

    def flush(self) -> None:
        if held := self._thought.flush():
            self._emit(events.Thought(held))
        if held := self._text.flush():
            self._emit(events.Text(held))


class _Collect(_Listener):
    """Keeps a reply that is not part of the conversation."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.pieces: list[str] = []
        self.text = self.pieces.append

    def thought(self, text: str) -> None:
        """Reasoning about a summary or a verdict is of no use afterwards."""

    def retry(self, event: events.ProviderRetry) -> None:
        self.pieces.clear()
        self._emit(event)


class Model:
    def __init__(self, router: Router, name: str, stage: Stage, secrets: Secrets, meter: Meter) -> None:
        self._router = router
        self._name = name
        self._stage, self._emit = stage, stage.emit
        self._secrets = secrets
        self._meter = meter

    @property
    def context_window(self) -> int:
        return self._router.context_window(self._name)

    async def reply(self, request: Request) -> Reply:
        """Stream the next reply of the conversation into the log."""
        broadcast = _Broadcast(self._stage, self._secrets)
        try:
            reply = await self._router.complete(self._name, request, broadcast, self._meter)
        finally:
            broadcast.flush()
        self._emit(events.ReplyEnded(reply.model, reply.calls, reply.native), _usage(reply, side=False))
        if broadcast.is_blank and not reply.calls and reply.stop == "end_turn" and not reply.fault:
            self._emit(events.Notice("The model's reply was empty."))
        if reply.explanation:
            self._emit(events.Notice(reply.explanation))
        return reply

    async def consult(self, system: str, question: str) -> tuple[str, Reply]:
        """Ask something outside the conversation, with no tools."""
        collect = _Collect(self._stage)
        request = Request(system, [UserMessage((question,))], is_shown=False)
        reply = await self._router.complete(self._name, request, collect, self._meter)
        self._emit(_usage(reply, side=True))
        return "".join(collect.pieces).strip(), reply


def _usage(reply: Reply, side: bool) -> events.Usage:
    return events.Usage(reply.tokens, reply.model, reply.context_window, side, reply.cost)


def transcript(messages: Sequence[Message]) -> str:
    """Messages as plain text, for a model that is to judge or summarise them rather than continue them."""
    lines = []
    for message in messages:
        match message:
            case UserMessage(parts):
                lines.append("[user]\n" + "\n".join(part if isinstance(part, str) else "(image)" for part in parts))
            case AssistantMessage():
                calls = (f"(calls {call.name} with {call.arguments})" for call in message.calls)
                lines.append("\n".join(filter(None, ("[agent]", message.text, *calls))))
            case ToolResult():
                lines.append(f"[result]\n{message.output}")
    return "\n\n".join(lines)
