"""Runs the calls of a reply: cells in the worker, and direct calls in the daemon."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any

import trio

from protocol import events
from protocol.events import CallEnded, CallStarted, Failure, ToolCall
from protocol.turnstile import Turnstile
from sandbox.budget import Budget
from sandbox.types import HostError
from sessions.cache.environment import Environment
from sessions.secrets import MASK
from sessions.tools.cells import code_and_args, decode_arguments
from sessions.tools.function import ToolError
from sessions.turns.context import CallContext, TurnContext
from sessions.turns.setup import TurnSetup

EFFECTS = ("edit", "write", "sh")
HOST_CALLS_PER_ROUND = 16
LARGE_CHARACTERS = 1 << 20
MOST_READS, READ_CHARACTERS = 50, 200  # that `call.ended` names
MASKED = "This call was not run, because a credential in it had not been stored while it waited. Make it again."


class Calls:
    def __init__(self, shared: TurnContext, environment: Environment, setup: TurnSetup) -> None:
        self._setup = setup
        self._shared = shared
        self._turn = shared.turn
        self._environment = environment
        self._toolbox = environment.toolbox

    async def run(self, calls: Sequence[ToolCall]) -> list[CallEnded]:
        """Neighbours that only read run together. The results are logged in the order of the calls."""
        results: list[CallEnded] = []
        for together, group in groupby(calls, lambda call: self._toolbox.runs_together(call.name)):
            # If one of a group is parked, all run again, and a hook must not.
            if together and not self._shared.settings.hooks.PostToolUse:
                results += await self._run_direct(list(group))
                continue
            for call in group:
                results += [await self._run_js(call)] if call.name == "js" else await self._run_direct([call])
        return results

    async def cell(self, call_id: str, code: str, args: object = None) -> CallEnded:
        variables, limits = self._environment.variables, self._environment.limits
        context = CallContext(self._shared, call_id, is_direct=False)
        host = _CellHost(self._shared, self._environment, self._setup, context)
        self._turn.emit(CallStarted(call_id, code))
        try:
            result = await variables.execute(
                self._turn.id, code, args, self._toolbox.names, host, limits, host.start, self.tell_both
            )
        except trio.Cancelled:
            self._toolbox.take_images()
            if context.budget and self._turn.is_active:
                self._turn.progress.calls[call_id] = self._shown(variables.partial_output)
            raise
        if host.was_called:
            await context.learn_secrets()
        error = Failure(result.error.kind, self._shown(result.error.message)) if result.error else None
        ended = CallEnded(call_id, self._shown(result.output), error, self._toolbox.take_images(), host.reads)
        await self._log_result(ended)
        return ended

    async def _log_result(self, ended: CallEnded) -> None:
        if len(ended.output) + sum(len(image.data) for image in ended.images) < LARGE_CHARACTERS:
            return self._turn.emit(ended)
        with trio.CancelScope(shield=True):  # the call has ended, and its result must not be lost to a cancel
            async with self._turn.session.log.staged(ended, self._shared.services.store.bulk):
                return self._turn.emit(ended)

    def tell_both(self, text: str) -> None:
        self._turn.emit(events.Notice(text), events.Reminder(text))

    def _shown(self, output: str) -> str:
        return self._toolbox.show(self._shared.services.secrets.redact(output)) if self._turn.talks_to_model else output

    async def _run_js(self, call: ToolCall) -> CallEnded:
        try:
            code, args = code_and_args(call.arguments)
        except ToolError as error:
            ended = CallEnded(call.id, "", Failure("arguments", str(error)))
            self._turn.emit(CallStarted(call.id, call.arguments), ended)
            return ended
        return await self.cell(call.id, code, args)

    async def _run_direct(self, calls: list[ToolCall]) -> list[CallEnded]:
        turn, ended = self._turn, {}
        contexts = [CallContext(self._shared, call.id, is_direct=True) for call in calls]

        async def run(call: ToolCall, context: CallContext) -> None:
            ended[call.id] = await self._outcome(call, context)

        if starting := [_started(call) for call in calls if call.id not in turn.progress.calls]:
            turn.emit(*starting)
        if len(calls) == 1:
            await run(calls[0], contexts[0])
        else:
            async with trio.open_nursery() as nursery:
                for call, context in zip(calls, contexts, strict=True):
                    nursery.start_soon(run, call, context)
        results = [ended[call.id] for call in calls]
        # A call that was parked at its approval, and then ended before it came to that action again, left it open.
        left_open = [action for action in turn.progress.actions.values() if action.call_id in ended]
        for action in left_open:
            turn.emit(events.ActionEnded(action.id, _words(ended[action.call_id or ""]), failed=True))
        for result in results:
            await self._log_result(result)
        return results

    async def _outcome(self, call: ToolCall, context: CallContext) -> CallEnded:
        if context.replayed:
            for action, closed in self._turn.progress.answered.values():
                if action.call_id == call.id and closed.reason is not None:  # even if a rule would allow it by now
                    return CallEnded(call.id, "", Failure("tool", f"denied: {closed.reason}"))
            if MASK in call.arguments:
                return CallEnded(call.id, "", Failure("interrupted", MASKED))
        with self._shared.expecting_effect() if call.name in EFFECTS else nullcontext():
            shown = await self._setup.call_direct(context, call.name, call.arguments)
        if shown.failed:
            return CallEnded(call.id, "", Failure("tool", self._shared.services.installation.advising(shown.text)))
        return CallEnded(call.id, shown.text, None, list(shown.images))


class _CellHost:
    """Carries one cell's calls to the toolbox."""

    def __init__(self, shared: TurnContext, environment: Environment, setup: TurnSetup, context: CallContext) -> None:
        self._setup = setup
        self._shared = shared
        self._environment = environment
        self._context = context
        self._turnstile = Turnstile(HOST_CALLS_PER_ROUND)
        self.was_called = False
        self.reads: list[str] = []

    def start(self) -> Budget:
        self._context.budget = Budget(self._environment.limits)
        return self._context.budget

    async def call(self, name: str, args: list[Any]) -> Any:
        await self._turnstile.wait()
        self._shared.turn.check_fence()
        try:
            with self._shared.expecting_effect() if name in EFFECTS else nullcontext():
                if not self.was_called:
                    await self._context.learn_secrets()
                    self.was_called = True
                result = await self._setup.call(self._context, name, args)
        except ToolError as error:
            raise HostError(self._shared.services.installation.advising(str(error))) from None
        if name in ("read", "grep", "glob") and args and len(self.reads) < MOST_READS:
            self.reads.append(self._context.redact(f"{name} {args[0]}")[:READ_CHARACTERS])
        return result

    def stuck(self) -> None:
        self._shared.supervisor.give_up_on(self._shared.turn)


def _started(call: ToolCall) -> CallStarted:
    try:
        return CallStarted(call.id, tool=call.name, args=decode_arguments(call.arguments))
    except ToolError:
        return CallStarted(call.id, tool=call.name, args={})


def _words(ended: CallEnded) -> str:
    return ended.error.message if ended.error else ended.output
