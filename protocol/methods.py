"""The params and results of the `_turnd/` methods.

Wherever a method takes `sessionId`, it is a whole id in any letter case; `_turnd/open` turns names into ids.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta

from protocol import changes, costs, permissions, setup
from protocol.content import Block, Mode, Wire
from protocol.events import FileStat, TurnLimits, TurnWaiting

Label = Annotated[str, Meta(min_length=1, max_length=256)]
# `waiting` needs a person or a client; `sleeping` waits for a job, a time or a provider.
SessionState = Literal["idle", "running", "sleeping", "waiting", "done", "failed"]
Cursor = Annotated[int, Meta(ge=0, le=2**53)]


TurnNumber = Annotated[int, Meta(ge=1, le=2**31)]  # the first is 1


class Result(Wire, omit_defaults=False):
    """A result has all of its fields."""


class Empty(Wire):
    pass


class SessionRef(Wire):
    session_id: str


class SessionInfo(Result):
    session_id: str
    name: str | None
    title: str | None
    workspace: str
    channel: str  # what created it: acp, cli, task, or a client's own word
    external_id: str | None
    mode: Mode | None  # null: the config decides
    model: str | None
    created_at: float  # seconds since the epoch
    updated_at: float
    project: str | None  # the original checkout, if `workspace` is a worktree of the session's own
    state: SessionState
    cost: float | None  # in dollars; null if a price is unknown
    files: list[FileStat]  # that the session has changed
    folders: list[str]  # writable, beside the workspace


class Open(Wire):
    """Find a session of the workspace `cwd` by `session`, by `externalId` or as the `latest`; with none, make one.

    `session` is a name, else an id, else an id prefix of eight or more characters. With `create`, an unknown
    name or external id makes the session.
    """

    cwd: str
    session: Label | None = None
    external_id: Label | None = None
    latest: bool = False
    create: bool = False
    channel: Label = "socket"
    worktree: bool = False  # a new session gets a git worktree of its own; one that is found must have one


class Opened(Result):
    session: SessionInfo
    created: bool
    seq: int
    mode: Mode  # in effect, as is `model`
    model: str | None


class Submit(TurnLimits):
    """Admit a turn that has `prompt` or `code`; the answer comes once it is on disk.

    A repeated `key` returns the first turn. `steer` hands the prompt to the running turn and returns that turn's
    id; with none running it queues. `mode` covers this turn, and `model` stays with the session.
    """

    session_id: str
    prompt: list[Block] | None = None
    code: str | None = None
    key: Label | None = None
    delivery: Literal["queue", "steer"] = "queue"
    mode: Mode | None = None
    model: Label | None = None
    goal: str | None = None
    add_dirs: Annotated[list[str], Meta(max_length=100)] = []  # absolute; they stay writable for the session


class Submitted(Result):
    turn_id: str


class Attach(Wire):
    """Get `_turnd/event` for every event past `after`, then live ones, with no gap or repeat.

    Without `after`: the `request.opened` events that still wait for an answer, then live ones.
    The answer comes before the first event. With `carryOn`, turns that have waited since a restart for an
    environment like this client's carry on with it.
    """

    session_id: str
    after: Cursor | None = None
    carry_on: bool = True
    shows: bool = True  # false: no person sees these events, so they neither clear the inbox nor stop notifications


class PendingTurn(Result):
    turn_id: str
    state: Literal["queued", "running", "waiting_for_client"]
    seq: int  # of its `turn.queued`
    summary: str
    waiting: TurnWaiting | None = None


class Attached(Result):
    seq: int  # the latest
    turns: list[PendingTurn]  # that have not ended, oldest first
    requests: list[dict[str, Any]]  # the params of each `request.opened` event that waits for an answer


class Cancel(Wire):
    """Cancel one turn, queued or running; without `turnId`, the oldest that has not ended."""

    session_id: str
    turn_id: str | None = None


class Cancelled(Result):
    turn_id: str | None  # null if it had ended already


class Answer(Wire):
    """Answer a request with `allow_once`, `allow_always`, `allow_project`, `deny`, or a question's text.

    The first answer wins. `deny` with a `reason` also declines a question. The model is told the reason.
    """

    session_id: str
    request_id: str
    answer: str
    reason: str | None = None


class Answered(Result):
    accepted: bool  # false if the request was closed already


class ListSessions(Wire):
    """List sessions, most recently used first: those of the workspace `cwd`, or all."""

    cwd: str | None = None
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000
    empty: bool = True  # also those that have had no turn


class SessionPage(Result):
    sessions: list[SessionInfo]
    next_cursor: str | None


class Fork(Wire):
    """Copy a session's finished turns and its variables into a new session; with `at`, as before that turn."""

    session_id: str
    name: Label | None = None
    at: TurnNumber | None = None


class TurnInfo(Result):
    number: int
    turn_id: str
    seq: int  # of its `turn.queued`
    summary: str
    files: list[FileStat]


class Turns(Result):
    """The turns that `_turnd/rewind` can go back to, oldest first. Those that were rewound are left out."""

    turns: list[TurnInfo]


class Rewind(Wire):
    """Put files, conversation and variables back as they were before turn number `to`. The log stays whole."""

    session_id: str
    to: TurnNumber
    only: Literal["files", "chat"] | None = None
    force: bool = False  # as for `_turnd/undo`


class RewindDone(Result):
    files: list[str]  # that were restored
    prompt: str  # of that turn, to be edited and sent again
    notes: list[str]  # what could not be restored


class Configure(Wire):
    """Change a session's mode, model or title. The mode also holds for its running turn."""

    session_id: str
    mode: Mode | None = None
    model: Label | None = None
    title: Label | None = None


class InboxItem(Result):
    """A session that needs the user. It has a `question`, an `error` or neither, by its `state`."""

    session_id: str
    name: str | None
    title: str | None
    workspace: str
    state: SessionState
    question: str | None  # what is to be approved or answered, or that the turn needs its client
    request_id: str | None
    is_approval: bool
    needs_client: bool
    requests: list[dict[str, Any]]  # as in `_turnd/attach`
    error: str | None
    waiting: TurnWaiting | None
    files: list[FileStat]
    cost: float | None
    updated_at: float


class ListInbox(Wire):
    """What needs the user, in every folder: `waiting`, then the `failed` and `done` that no client has shown."""

    busy: bool = False  # also the sessions that are `running` or `sleeping`


class Inbox(Result):
    items: list[InboxItem]


class Prune(Wire):
    """Delete the idle sessions that were last used longer ago than this, and give their disk space back."""

    older_than_ms: Cursor
    force: bool = False  # also those whose worktree has unmerged work


class Pruned(Result):
    removed: int
    store_bytes: int
    kept: list[str]  # the unmerged work that kept sessions


class JobStatus(Result):
    id: int
    command: str


class EnvironmentStatus(Result):
    session_id: str
    name: str | None
    title: str | None
    workspace: str
    state: Literal["idle", "running", "sleeping", "waiting", "failed", "condemned"]  # `waiting` is on a person
    worker_pid: int | None
    worker_bytes: int
    queued: int
    idle_ms: int
    jobs: list[JobStatus]
    cost: float | None
    files: list[FileStat]


class PrivateHome(Result):
    """What a project's jailed commands see as the home folder."""

    project: str
    path: str
    bytes: int | None  # null until it has been measured


class Status(Result):
    pid: int
    version: str
    uptime_ms: int
    store: str
    store_bytes: int
    checkpoint_bytes: int
    homes: list[PrivateHome]
    memory_bytes: int  # PSS of the daemon, its workers, its jails and its MCP servers
    memory_budget_bytes: int  # 0: no budget
    confinement: dict[str, bool] | None  # by layer; null until a worker has run
    queued: int
    outstanding: int  # tasks of condemned environments that have not come back
    environments: list[EnvironmentStatus]


class Metrics(Result):
    text: str  # Prometheus exposition format


class Reaped(Result):
    evicted: int


class Reloaded(Result):
    warnings: list[str]


class SetProvider(Wire):
    """Write `[providers.ID]` to the user's config, replacing or appending, and move cached sessions to it."""

    id: Label
    provider: dict[str, Any]  # the table's keys, as the config file spells them
    model: Label | None = None  # also make this the default, as ID/MODEL


class Shutdown(Wire):
    """Drain and exit. Unless `restart` is set, reconnecting clients do not start the daemon again."""

    restart: bool = False


class ShuttingDown(Result):
    pid: int


class StoreFailed(Result):
    """The `_turnd/store_failed` notification: a turn is over, but its end cannot be stored yet.

    This is no event, since events are stored first. `turn.ended` follows when the store takes writes again.
    """

    session_id: str
    turn_id: str
    message: str


METHODS: dict[str, tuple[type[Wire], type[Wire]]] = {
    "_turnd/open": (Open, Opened),
    "_turnd/submit": (Submit, Submitted),
    "_turnd/attach": (Attach, Attached),
    "_turnd/detach": (SessionRef, Empty),
    "_turnd/cancel": (Cancel, Cancelled),
    "_turnd/answer": (Answer, Answered),
    "_turnd/sessions": (ListSessions, SessionPage),
    "_turnd/fork": (Fork, SessionInfo),
    "_turnd/configure": (Configure, SessionInfo),
    "_turnd/turns": (SessionRef, Turns),
    "_turnd/rewind": (Rewind, RewindDone),
    "_turnd/inbox": (ListInbox, Inbox),
    "_turnd/seen": (SessionRef, Empty),
    "_turnd/prune": (Prune, Pruned),
    **changes.METHODS,
    "_turnd/status": (Empty, Status),
    "_turnd/metrics": (Empty, Metrics),
    "_turnd/reap": (Empty, Reaped),
    "_turnd/reload": (Empty, Reloaded),
    "_turnd/set_provider": (SetProvider, Reloaded),
    **setup.METHODS,
    "_turnd/shutdown": (Shutdown, ShuttingDown),
    **permissions.METHODS,
    **costs.METHODS,
}
