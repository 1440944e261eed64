"""The events of a session's log. On the wire each also has `sessionId`, `seq` and `turnId`.

Stored events are read by every later release: a field may be added with a default, but never change its meaning.
"""

from typing import Any, Literal

from protocol.content import Block, Mode, Wire

Status = Literal["completed", "cancelled", "failed", "interrupted"]
StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal"]


class Failure(Wire):
    """`kind` is for programs (syntax, runtime, timeout, memory, stack, cancelled, crashed, provider, ...)."""

    kind: str
    message: str


class ToolCall(Wire):
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always JSON


class Diff(Wire):
    """The changed part of a file with a few lines around it. `oldText` is absent for a new file."""

    new_text: str
    old_text: str | None = None
    line: int = 1  # where the excerpt starts
    truncated: bool = False


class Action(Wire):
    """One thing that a cell does outside the sandbox. For a command, `title` is the exact command."""

    id: str
    kind: Literal["read", "edit", "search", "execute", "fetch", "other"]
    title: str
    path: str | None = None
    diff: Diff | None = None


class PlanEntry(Wire):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Tokens(Wire, omit_defaults=False):
    input: int = 0  # the cached ones included
    output: int = 0
    cached: int = 0


class TurnQueued(Wire, tag="turn.queued"):
    """A turn was admitted. It has a `prompt` or `code`."""

    prompt: list[Block] | None = None
    code: str | None = None
    key: str | None = None
    mode: Mode | None = None
    model: str | None = None
    goal: str | None = None
    command: Literal["reload", "compact"] | None = None  # the prompt is this slash command, not for the model
    needs_env: str | None = None  # a short digest by which the submitter's environment is known again


class TurnStarted(Wire, tag="turn.started"):
    """The turn left the queue, or carries on after a planned restart."""

    mode: Mode
    resumed: bool = False


class TurnSteered(Wire, tag="turn.steered"):
    """A message for the running turn, which the model reads at its next step."""

    prompt: list[Block]
    key: str | None = None


class SteeringTaken(Wire, tag="steering.taken"):
    """The messages sent to the running turn so far join the conversation here."""


class TurnParked(Wire, tag="turn.parked"):
    """The daemon is stopping; the next one carries the turn on from this step."""


class TurnEnded(Wire, tag="turn.ended"):
    """The last event of a turn. Every turn has exactly one."""

    status: Status
    error: Failure | None = None
    stop_reason: StopReason | None = None
    usage: Tokens | None = None


class Text(Wire, tag="text"):
    """The next piece of the model's answer."""

    text: str


class Thought(Wire, tag="thought"):
    """The next piece of the model's reasoning."""

    text: str


class ReplyEnded(Wire, tag="reply.ended"):
    """The model's reply arrived whole. `native` is what its provider needs back, such as signed thinking."""

    model: str
    calls: list[ToolCall] = []
    native: Any = None


class CallStarted(Wire, tag="call.started"):
    """A cell began to run."""

    call_id: str
    code: str


class CallEnded(Wire, tag="call.ended"):
    """A cell ended. `output` is what it logged, then its value."""

    call_id: str
    output: str
    error: Failure | None = None


class ActionStarted(Wire, tag="action.started"):
    """A cell set out to write a file, run a command or reach a server. An approval may come first."""

    action: Action


class ActionEnded(Wire, tag="action.ended"):
    action_id: str
    output: str = ""
    failed: bool = False


class RequestOpened(Wire, tag="request.opened"):
    """The turn waits for a person: to approve `action`, or to answer `question`.

    `allow_always` adds exactly `rules` to the session; with none, it means `allow_once`.
    """

    request_id: str
    action: Action | None = None
    reason: str = ""
    rules: list[str] = []
    question: str | None = None
    choices: list[str] = []


class RequestClosed(Wire, tag="request.closed"):
    """Someone answered, or, without `answer`, the request was withdrawn."""

    request_id: str
    answer: str | None = None


class ProviderRetry(Wire, tag="provider.retry"):
    """A request failed before any output, and goes to `model` again after `delayMs`."""

    attempt: int
    delay_ms: int
    reason: str
    model: str


class Usage(Wire, tag="usage"):
    """What one model request cost. A `side` request, such as a summary, says nothing of how full the context is."""

    tokens: Tokens
    model: str
    context_window: int
    side: bool = False


class Notice(Wire, tag="notice"):
    """Something that the user should know."""

    text: str


class Reminder(Wire, tag="reminder"):
    """Something that the model is told, such as which variables did not survive a restart."""

    text: str


class PlanUpdated(Wire, tag="plan"):
    entries: list[PlanEntry]


class Compacted(Wire, tag="compacted"):
    """From here on the model sees `summary` in place of the messages that were complete before the event `keptFrom`.

    An event without `keptFrom` keeps the last `kept` messages.
    """

    summary: str
    kept: int
    kept_from: int | None = None


class GoalJudged(Wire, tag="goal"):
    verdict: Literal["met", "not_yet", "impossible"]
    reason: str


class SessionChanged(Wire, tag="session.changed"):
    """The session's mode or model was switched. This event belongs to no turn."""

    mode: Mode | None = None
    model: str | None = None


Event = (
    TurnQueued
    | TurnStarted
    | TurnSteered
    | SteeringTaken
    | TurnParked
    | TurnEnded
    | Text
    | Thought
    | ReplyEnded
    | CallStarted
    | CallEnded
    | ActionStarted
    | ActionEnded
    | RequestOpened
    | RequestClosed
    | ProviderRetry
    | Usage
    | Notice
    | Reminder
    | PlanUpdated
    | Compacted
    | GoalJudged
    | SessionChanged
)
