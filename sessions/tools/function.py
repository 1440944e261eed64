"""What a host function is, and the one object through which it reaches its turn."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Protocol

from msgspec import Struct

from protocol.content import Mode
from protocol.events import Action, ActionEnded, ActionStarted, Event
from sessions.policy.decision import Decision
from sessions.policy.policy import Policy
from sessions.settings.schema import Settings


class ToolError(Exception):
    """A host call failed in a way that the model should read. Its promise rejects with this message."""


class FileChange(Struct, frozen=True):
    """What it takes to undo one write."""

    path: str
    before: bytes | None  # None: the file did not exist
    after_digest: str  # SHA-256, hex


class ToolContext(Protocol):
    """Once the turn has ended, every method here raises, so a late tool changes nothing."""

    session_id: str
    workspace: str  # absolute, with no symlink in it
    environ: Mapping[str, str]  # the turn's, provider keys included
    settings: Settings
    policy: Policy

    def emit(self, event: Event) -> None: ...

    def redact(self, text: str) -> str:
        """Events are redacted anyway. This is for text about to be clipped: half a secret is not recognised."""

    async def approve(self, action: Action, decision: Decision) -> None:
        """Wait for a person, with the clock stopped. Raises ToolError if they refuse."""

    async def ask(self, question: str, choices: Sequence[str]) -> str: ...

    async def before_side_effect(self) -> None:
        """Make the turn's record durable, so that a crash cannot make the effect run twice."""

    async def prepare_record(self, change: FileChange) -> Callable[[], None]:
        """Returns what records the change for `undo`. Call that just before the write lands."""

    async def run_task(self, prompt: str, mode: Mode | None) -> str: ...


class HostFunction(Struct, frozen=True):
    """`run(context, *args)` is an annotated async function; the guest's arguments are checked against it."""

    name: str
    run: Callable[..., Awaitable[Any]]
    doc: str  # for the model: the first paragraph goes in the system prompt, all of it in `help`


class Report:
    """What the editor shows once an action is over."""

    output = ""
    failed = False


def new_action_id() -> str:
    return "act_" + os.urandom(8).hex()


async def authorize(context: ToolContext, action: Action, decision: Decision) -> None:
    if decision.verdict == "deny":
        raise ToolError(f"denied: {decision.reason}")
    if decision.verdict == "ask":
        await context.approve(action, decision)


@asynccontextmanager
async def performing(context: ToolContext, action: Action, decision: Decision) -> AsyncIterator[Report]:
    """Run the body as an action with side effects: shown to clients, authorized, and on disk before it starts."""
    report = Report()
    context.emit(ActionStarted(action))
    try:
        await authorize(context, action, decision)
        await context.before_side_effect()
        yield report
    except BaseException as error:
        report.failed = True
        report.output = report.output or (str(error) if isinstance(error, Exception) else "cancelled")
        raise
    finally:
        context.emit(ActionEnded(action.id, report.output, report.failed))
