"""What a host function is, and the one object through which it reaches its turn."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Protocol

from msgspec import Struct

from protocol.content import ImageBlock, Mode
from protocol.events import Action, ActionEnded, ActionStarted, Event, WaitsFor
from sessions.policy.decision import Decision
from sessions.policy.policy import Policy
from sessions.secrets import Secrets
from sessions.settings.schema import Settings


class ToolError(Exception):
    """A host call failed in a way that the model should read. Its promise rejects with this message."""


class Shown(Struct, frozen=True):
    """A result as the model reads it."""

    text: str
    images: list[ImageBlock] = []
    failed: bool = False


class Editor(Protocol):
    """The buffers of the editor that a turn came from. Paths are absolute. The caller sets the time limit."""

    async def read(self, path: str) -> str | None:
        """The text with its unsaved changes. None if the editor has left, cannot read, or answers with an error."""

    async def write(self, path: str, text: str) -> bool:
        """Replace the whole text. False if the editor has left, cannot write, or answers with an error."""


class SeenFiles(Protocol):
    """A fingerprint of each file as the session last read or wrote it. It lasts as long as the session."""

    def get(self, path: str) -> bytes | None: ...
    def put(self, path: str, fingerprint: bytes) -> None: ...


class ToolContext(Protocol):
    """Once the turn has ended, every method here raises, so a late tool changes nothing."""

    session_id: str
    turn_id: str
    workspace: str  # absolute, with no symlink in it
    project: str  # the original checkout if `workspace` is the session's own worktree, and otherwise `workspace`
    writable: Sequence[str]  # more folders that the session may write
    umask: int | None  # the client's
    editor: Editor | None
    seen: SeenFiles
    replayed: bool  # the call was parked, and is running again from the top
    environ: Mapping[str, str]  # the turn's, provider keys included
    settings: Settings
    secrets: Secrets

    @property
    def policy(self) -> Policy: ...

    @property
    def unkept_files(self) -> Sequence[str]:
        """Files that hold secrets, so that the latest checkpoint has no copy of them."""

    async def earlier_contents(self, path: str) -> Sequence[bytes]:
        """What the file held before the turns that have changed it since anyone else did, newest first."""

    def emit(self, event: Event) -> None: ...

    def action_id(self) -> str:
        """For the call's next action. A parked call gets the same ids when it runs again."""

    def remind(self, text: str) -> None:
        """Tell the model something beside the call's result."""

    def extend_clock(self, ms: int) -> None:
        """Let the running cell, if there is one, go on for at least this long."""

    async def wait(self, on: WaitsFor, until: float | None = None, job: int | None = None) -> None:
        """Wait for a time or a job. The turn may be parked meanwhile."""

    def redact(self, text: str) -> str:
        """Events are redacted anyway. This is for text about to be clipped: half a secret is not recognised."""

    async def learn_secrets(self, naming: str = "", cwd: str | None = None) -> Collection[str]:
        """Learn from dotenv and key files, and from those that a path or command names. Returns all that hold any."""

    async def approve(self, action: Action, decision: Decision) -> None:
        """Wait for a person, with the clock stopped. Raises ToolError if they refuse."""

    async def ask(self, question: str, choices: Sequence[str]) -> str: ...

    async def before_side_effect(self, action: Action | None = None, unsaved: bytes | None = None) -> None:
        """Take a checkpoint, and make the turn's record durable, so that a crash cannot make the effect run twice.

        `unsaved` is the text in an editor that a write starts from: it is what undo gives back.
        """

    async def after_side_effect(self, action: Action) -> None:
        """Record what the action has changed. It is not cancelled, and does not raise when the turn has ended."""

    async def merge_task(self, task: str) -> list[str]: ...

    async def run_task(
        self, prompt: str, mode: Mode | None, model: str | None = None, worktree: bool = False
    ) -> str: ...


class HostFunction(Struct, frozen=True):
    """`run(context, *args)` is an annotated async function; the guest's arguments are checked against it.

    One with `show` or `direct` is also a tool of its own, whose parameters are all named.
    """

    name: str
    run: Callable[..., Awaitable[Any]]
    doc: str  # for the model: the first paragraph goes in the system prompt, all of it in `help`
    show: Callable[[Any], Shown] | None = None  # writes the result of `run` for a reader
    direct: Callable[..., Awaitable[Shown]] | None = None  # in place of `run`, where a reader needs more than a result
    reads_only: bool = False  # so calls of it may run together


class DirectTool(Struct, frozen=True):
    """A tool's declaration for the model."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class Report:
    """What the editor shows once an action is over."""

    output = ""
    failed = False
    exit_code: int | None = None


def new_action_id() -> str:
    return "act_" + os.urandom(8).hex()


async def authorize(context: ToolContext, action: Action, decision: Decision) -> None:
    if decision.verdict == "deny":
        raise ToolError(f"denied: {decision.reason}")
    if decision.verdict == "ask":
        await context.approve(action, decision)


@asynccontextmanager
async def performing(
    context: ToolContext, action: Action, decision: Decision, unsaved: bytes | None = None
) -> AsyncIterator[Report]:
    """Run the body as an action with side effects: shown to clients, authorized, and on disk before it starts."""
    report = Report()
    context.emit(ActionStarted(action, asks=decision.verdict == "ask"))
    try:
        await authorize(context, action, decision)
        if decision.place != "readonly":  # where the kernel lets it change nothing
            await context.before_side_effect(action, unsaved)
        yield report
    except BaseException as error:
        report.failed = True
        report.output = report.output or (str(error) if isinstance(error, Exception) else "cancelled")
        raise
    finally:
        await context.after_side_effect(action)
        context.emit(ActionEnded(action.id, report.output, report.failed, report.exit_code))
