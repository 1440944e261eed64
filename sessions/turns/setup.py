"""What the user's set-up does in a turn: instructions, skills, commands and hooks."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from protocol import events
from protocol.content import Block, TextBlock, text_of
from sessions.agent import commands
from sessions.agent.guidance import Guidance
from sessions.agent.instructions import subfolder_documents
from sessions.agent.loop import AgentFailed
from sessions.agent.preamble import preamble
from sessions.cache.environment import Environment
from sessions.hooks.scripts import guarded_files
from sessions.hooks.tool_use import Arguments, ToolUse
from sessions.policy.policy import Policy
from sessions.settings.loader import Resolved
from sessions.system.folders import is_within
from sessions.tools.cells import decode_arguments
from sessions.tools.function import Shown, ToolError
from sessions.turns.context import CallContext, TurnContext
from sessions.turns.hooks import Hooked, Result, TurnHooks

MOST_WORDS_TRIED = 50  # of a command, as paths
NOT_YET = "Nothing was done: this folder has instructions of its own, which follow. Read them, then call again."


class TurnSetup:
    def __init__(self, shared: TurnContext, environment: Environment, guidance: Guidance) -> None:
        self._shared = shared
        self._turn = shared.turn
        self._environment = environment
        self._guidance = guidance
        self._told: dict[str, int] = {}  # subfolders' instructions, and the step at which each was sent
        self.hooks = TurnHooks(shared, environment)
        shared.complete_policy = partial(self._complete_policy, environment.resolved)

    def _complete_policy(self, resolved: Resolved, policy: Policy) -> None:
        record, shared = self._turn.session.record, self._shared
        folders = (Hooked.of(record, resolved, shared.settings).cwd, record.workspace)
        search_path = [
            folder
            for folder in shared.environ.get("PATH", "").split(":")
            if not os.path.isabs(folder)
            or any(is_within(folder, each) for each in (record.workspace, *policy.writable))
        ]
        policy.readable = self._guidance.readable
        policy.guarded = guarded_files(resolved, folders, search_path, policy.paths.home)

    def system_prompt(self) -> str:
        for problem in self._guidance.problems:
            self._report(problem)
        start = preamble(self._turn.session.record.workspace, self._environment.toolbox.declarations())
        return "\n\n".join((start, *self._guidance.sections(self._is_denied)))

    async def take_prompt(self) -> None:
        """Put the turn's prompt through the hooks, and expand it if it is a command."""
        turn, history = self._turn, self._environment.history
        if turn.parent or turn.progress.steps or turn.progress.prompt_taken or turn.queued.prompt is None:
            return
        hooks, text = self._shared.settings.hooks, text_of(turn.queued.prompt)
        await self.hooks.prompt_submit(text)
        if hooks.SessionStart:
            await history.catch_up()
            if not history.last_answer and not history.compacted_call_ids:
                await self.hooks.session_start("startup")
        invoked = commands.INVOCATION.match(text)
        if invoked and (expanded := await self._expand(invoked[1], (invoked[2] or "").strip())):
            attached = [block for block in turn.queued.prompt if not isinstance(block, TextBlock)]
            turn.emit(events.PromptTaken([*expanded, *attached]))
        elif hooks.SessionStart or hooks.UserPromptSubmit:
            turn.emit(events.PromptTaken())

    async def _expand(self, name: str, arguments: str) -> list[Block] | None:
        """None leaves the prompt as it was typed."""
        guidance = await self._shared.services.guidance.current(self._turn.session.record.workspace, thorough=True)
        if prompt := commands.find(guidance.prompts, name):
            expanded = commands.expand(prompt, arguments, self._turn.session.id, self._guidance.root)
            if prompt is not commands.REVIEW:
                return [TextBlock(expanded)]
            await self._answer_by_task(expanded)
            return None
        context = CallContext(self._shared, "prompt", is_direct=False)
        try:
            return await self._environment.toolbox.servers.expand_prompt(context, name, arguments)
        except ToolError as error:
            raise AgentFailed("command", context.redact(str(error))) from None

    async def _answer_by_task(self, prompt: str) -> None:
        """The task agent starts with no history, so it does not share the author's assumptions."""
        try:
            report = await CallContext(self._shared, "review", is_direct=False).run_task(prompt, "plan")
        except ToolError as error:
            raise AgentFailed("task", str(error)) from None
        self._turn.emit(events.Text(report), events.ReplyEnded(self._shared.model or ""))

    async def call(self, context: CallContext, function: str, arguments: list[Any]) -> Any:
        """From a cell. Raises ToolError."""
        toolbox = self._environment.toolbox
        return await self._around(
            context, function, arguments, lambda context, final: toolbox.call(context, function, final)
        )

    async def call_direct(self, context: CallContext, function: str, written: str) -> Shown:
        toolbox = self._environment.toolbox
        try:
            arguments = decode_arguments(written)
        except ToolError:  # the toolbox tells the model what is wrong with it
            return await toolbox.call_direct(context, function, written)

        async def perform(context: CallContext, final: Arguments) -> Shown:
            return await toolbox.call_direct(context, function, written if final is arguments else json.dumps(final))

        try:
            return await self._around(context, function, arguments, perform)
        except ToolError as error:
            return Shown(context.redact(str(error)), failed=True)

    async def _around(
        self,
        context: CallContext,
        function: str,
        arguments: Arguments,
        perform: Callable[[CallContext, Any], Awaitable[Result]],
    ) -> Result:
        """Every call of a host function passes here. Raises ToolError."""
        if self._turn.talks_to_model and function in ("read", "edit", "write", "sh"):
            use = ToolUse(function, arguments, context.workspace, self._shared.services.paths.home)
            unread = [self._give_instructions(context, path) for path in _places(use, context.workspace)]
            if any(unread) and not context.replayed and _may_change(use, context.workspace):
                raise ToolError(NOT_YET)
        return await self.hooks.around(context, function, arguments, perform)

    def _give_instructions(self, context: CallContext, path: str) -> bool:
        """Returns whether the folders above `path` have any that the model has yet to read."""
        home, step, unread = self._shared.services.paths.home, self._turn.progress.steps, False
        for document in subfolder_documents(path, context.workspace, self._guidance.root, home):
            text = context.redact(document.text)
            if document.is_fault:
                self._report(f"{document.path} was not given to the model: {document.unused}.")
            if not text or text in self._environment.history.reminders or self._is_denied(document.path):
                continue
            if self._told.get(text) != step:
                self._told[text] = step
                context.remind(text)
            unread = True
        return unread

    def _is_denied(self, path: str) -> bool:
        return self._shared.policy().read(os.path.realpath(path), path).verdict == "deny"

    def _report(self, problem: str) -> None:
        if self._turn.parent is None and self._environment.is_news(problem):
            self._turn.notify(problem)


def _may_change(use: ToolUse, workspace: str) -> bool:
    if use.function != "sh":
        return use.function != "read"
    from sessions.policy.lines import Line  # tree-sitter takes 8 ms, and most turns run no command

    return not Line(str(use.input.get("command")), workspace).only_reads


def _places(use: ToolUse, workspace: str) -> Iterator[str]:
    if use.function != "sh":
        names = [use.input.get("file_path")]
    else:
        words = re.findall(r"[\w./-]+", str(use.input.get("command"))[:10_000])
        names = [use.input.get("cwd"), *list(dict.fromkeys(words))[:MOST_WORDS_TRIED]]
    for name in names:
        if isinstance(name, str) and name.isprintable():
            yield os.path.normpath(os.path.join(workspace, name))
