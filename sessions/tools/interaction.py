"""The host functions that speak to people and to other agents: `ask`, `plan` and `task`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from protocol.content import Mode
from protocol.events import PlanEntry, PlanUpdated
from sessions.tools.function import HostFunction, ToolContext

Question = Annotated[str, Meta(min_length=1, max_length=100_000)]
Line = Annotated[str, Meta(min_length=1, max_length=10_000)]
Choices = Annotated[tuple[Line, ...], Meta(max_length=100)]

ASK_DOC = """\
Ask the user, and wait for the answer.

The wait counts against no time limit. The answer may be text that is not among `choices`."""
PLAN_DOC = """\
Show the user your plan. Each call replaces the last, so send every step.

A string is a pending step."""
TASK_DOC = """\
Have another agent do a self-contained job, and get its report. It sees only `prompt`.

It works in this workspace with variables of its own, and `mode` can only narrow what it may do. `model` is \
"provider/model". Use Promise.all to run several at once. \
With `worktree` it works in a git worktree of its own, \
and nothing changes here until you `merge` it."""
MERGE_DOC = """\
Bring in the work of a task that had a worktree. `task` is its report, or the id in it.

Returns the changed files. On a conflict it changes nothing, and names the files."""


class Step(Struct, forbid_unknown_fields=True):
    content: Line
    status: Literal["pending", "in_progress", "completed"] = "pending"


async def ask(context: ToolContext, question: Question, *, choices: Choices = ()) -> str:
    return await context.ask(question, choices)


async def plan(context: ToolContext, steps: Annotated[list[Line | Step], Meta(max_length=200)]) -> None:
    full = [Step(step) if isinstance(step, str) else step for step in steps]
    context.emit(PlanUpdated([PlanEntry(step.content, step.status) for step in full]))


async def task(
    context: ToolContext,
    prompt: Annotated[str, Meta(min_length=1)],
    *,
    mode: Mode | None = None,
    model: str | None = None,
    worktree: bool = False,
) -> str:
    return await context.run_task(prompt, mode, model, worktree)


async def merge(context: ToolContext, task: str) -> list[str]:
    return await context.merge_task(task)


FUNCTIONS = (
    HostFunction("ask", ask, ASK_DOC),
    HostFunction("plan", plan, PLAN_DOC),
    HostFunction("task", task, TASK_DOC),
    HostFunction("merge", merge, MERGE_DOC),
)
