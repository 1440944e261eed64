"""The events of a session's log. On the wire each also has `sessionId`, `seq` and `turnId`.

Stored events are read by every later release: a field may be added with a default, but never change its meaning.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta

from protocol.content import Block, ImageBlock, Mode, Wire

Status = Literal["completed", "cancelled", "failed", "interrupted"]
WaitsFor = Literal["person", "job", "time", "rate_limit", "outage"]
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
    """One thing that a call does outside the sandbox. For a command, `title` is the exact command."""

    id: str
    kind: Literal["read", "edit", "search", "execute", "fetch", "other"]
    title: str
    path: str | None = None
    diff: Diff | None = None
    call_id: str | None = None  # of the cell or the direct call that does it
    task: str | None = None  # a few words for the task agent that does it


class PlanEntry(Wire):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Tokens(Wire, omit_defaults=False):
    input: int = 0  # the cached ones included
    output: int = 0
    cached: int = 0


class Spent(Tokens, omit_defaults=False):
    cost: float | None = None  # in dollars; null if a price is unknown


class FileStat(Wire, omit_defaults=False):
    """A changed file, with its added and removed lines. `path` is relative to the workspace."""

    path: str
    added: int = 0
    removed: int = 0


class TurnLimits(Wire, kw_only=True):
    """What holds for one turn and its task agents. `timeoutMs` does not count the time that a person takes."""

    timeout_ms: Annotated[int, Meta(ge=1, le=1 << 40)] | None = None
    max_steps: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None  # in dollars
    allow: Annotated[list[str], Meta(max_length=1_000)] = []  # rules
    output_schema: dict[str, Any] | None = None  # a JSON Schema that the final answer must meet


class TurnQueued(TurnLimits, tag="turn.queued"):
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
    """The turn left the queue or, if `resumed`, carries on after `turn.waiting` or `turn.parked`."""

    mode: Mode
    resumed: bool = False
    deadline: float | None = None  # when its `timeoutMs` runs out, in seconds since the epoch
    situation: str | None = None  # the date and the repository's state, as the model is told them


class PromptTaken(Wire, tag="prompt.taken"):
    """The prompt has passed its hooks. If it was a command, or was blocked, the model reads `replacement`."""

    replacement: list[Block] | None = None


class HookDecided(Wire, tag="hook.decided"):
    """What the hooks said of a direct call that they let through. A call that was parked does not run them again."""

    call_id: str
    allows: bool = False
    asks: str | None = None
    input: dict[str, Any] | None = None


class TurnWaiting(Wire, tag="turn.waiting"):
    """The turn waits with nothing under way, so it needs no environment and outlives a restart or a crash."""

    on: WaitsFor
    since: float  # seconds since the epoch, as is `until`
    until: float | None = None
    job: int | None = None
    reason: str = ""


class ModeSwitched(Wire, tag="turn.mode"):
    """The user changed the mode while the turn ran."""

    mode: Mode


class TurnSteered(Wire, tag="turn.steered"):
    """A message for the running turn, which the model reads at its next step."""

    prompt: list[Block]
    key: str | None = None


class SteeringTaken(Wire, tag="steering.taken"):
    """The messages sent to the running turn so far join the conversation here."""


class TurnParked(Wire, tag="turn.parked"):
    """The daemon is stopping; the next one carries the turn on from this step."""


class TurnEnded(Wire, tag="turn.ended"):
    """The last event of a turn. Every turn has exactly one. `output` is the answer that met its `outputSchema`."""

    status: Status
    error: Failure | None = None
    stop_reason: StopReason | None = None
    usage: Spent | None = None
    files: list[FileStat] = []
    output: Any = None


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
    """A cell began to run `code`, or a direct call of `tool` began."""

    call_id: str
    code: str = ""
    tool: str | None = None
    args: Any = None


class CallEnded(Wire, tag="call.ended"):
    """A call ended. `output` is what the model reads: for a cell, what it logged, then its value.

    `reads` names a cell's first reads and searches, such as `grep TODO`, which are too many and quick to be actions.
    """

    call_id: str
    output: str
    error: Failure | None = None
    images: list[ImageBlock] = []
    reads: list[str] = []


class ActionStarted(Wire, tag="action.started"):
    """A call set out to write a file, run a command or reach a server. If it `asks`, an approval comes first."""

    action: Action
    asks: bool = False


class ActionOutput(Wire, tag="action.output"):
    """More of a running command's output. It is bounded, so a part may be left out."""

    action_id: str
    text: str


class ActionEnded(Wire, tag="action.ended"):
    action_id: str
    output: str = ""
    failed: bool = False
    exit_code: int | None = None


class TaskStarted(Wire, tag="task.started"):
    """A task agent began, in the session `taskId`."""

    task_id: str
    title: str


class TaskEnded(Wire, tag="task.ended"):
    """A turn that is cut short ends its task agents without this event."""

    task_id: str
    status: Status


class RequestOpened(Wire, tag="request.opened"):
    """The turn waits for a person: to approve `action`, or to answer `question`.

    `allow_always` adds exactly `rules` to the session, `allow_project` to its project; with none, they allow once.
    """

    request_id: str
    action: Action | None = None
    reason: str = ""
    rules: list[str] = []
    question: str | None = None
    choices: list[str] = []
    since: float | None = None  # when it was opened, if the turn has a `timeoutMs`


class RequestClosed(Wire, tag="request.closed"):
    """Someone answered, or, without `answer`, the request was withdrawn."""

    request_id: str
    answer: str | None = None
    reason: str | None = None  # for a refusal
    deadline: float | None = None  # of the turn's `timeoutMs`, moved on by the time that the person took


class ProviderRetry(Wire, tag="provider.retry"):
    """A request failed before any output, and goes to `model` again after `delayMs`."""

    attempt: int
    delay_ms: int
    reason: str
    model: str


class Usage(Wire, tag="usage", omit_defaults=False):
    """What one model request cost. A `side` request, such as a summary, says nothing of how full the context is."""

    tokens: Tokens
    model: str
    context_window: int
    side: bool = False
    cost: float | None = None  # in dollars; null if the model's price is unknown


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


class ResultsDropped(Wire, tag="results.dropped"):
    """From here on the model sees a short note in place of each long result that came before the event `before`."""

    before: int


class Rewound(Wire, tag="rewound"):
    """The model forgets turn number `turn`, whose `turn.queued` is the event `to`, and all that came after."""

    turn: int
    to: int


class GoalJudged(Wire, tag="goal"):
    verdict: Literal["met", "not_yet", "impossible"]
    reason: str


class SessionChanged(Wire, tag="session.changed"):
    """The session's mode, model or title was changed. This event belongs to no turn."""

    mode: Mode | None = None
    model: str | None = None
    title: str | None = None


Event = (
    TurnQueued
    | TurnStarted
    | PromptTaken
    | HookDecided
    | TurnWaiting
    | ModeSwitched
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
    | ActionOutput
    | ActionEnded
    | TaskStarted
    | TaskEnded
    | RequestOpened
    | RequestClosed
    | ProviderRetry
    | Usage
    | Notice
    | Reminder
    | PlanUpdated
    | Compacted
    | ResultsDropped
    | Rewound
    | GoalJudged
    | SessionChanged
)
