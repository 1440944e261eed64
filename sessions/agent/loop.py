"""The step loop: ask the model, run its calls, and go round until it has answered and any goal is settled.

It keeps no state that matters between steps. All of that is in the log, so a turn can stop at a step boundary in
one daemon and carry on in the next.
"""

from typing import Any, Protocol

import msgspec

from protocol import events
from protocol.events import CallEnded, Event, Failure, StopReason, ToolCall
from sessions.agent import compaction, goals
from sessions.agent.history import History
from sessions.agent.instructions import JS_TOOL
from sessions.agent.model import Model
from sessions.agent.repetition import RepetitionGuard
from sessions.providers.messages import ProviderError, Reply, Request

OVERFLOW_COMPACTIONS = 2


class Progress(Protocol):
    """How far the turn has come, as its events tell."""

    steps: int
    goal_rounds: int
    steered: bool


class Stage(Protocol):
    """The turn that the agent acts in."""

    def emit(self, event: Event, /) -> None: ...
    async def run_cell(self, call_id: str, code: str, args: object = None) -> CallEnded: ...
    async def variables(self) -> list[str]: ...
    async def step_boundary(self) -> None:
        """Does not return if the daemon is stopping."""


class AgentFailed(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class JsArguments(msgspec.Struct):
    code: str
    args: Any = None


class Agent:
    def __init__(self, stage: Stage, progress: Progress, history: History, model: Model, system: str) -> None:
        self._stage = stage
        self._progress = progress
        self._history = history
        self._model = model
        self._system = system
        self._guard = RepetitionGuard()
        self._compacts_early = True

    async def run(self, goal: str | None, max_steps: int) -> StopReason:
        await self._history.catch_up()
        answered = self._history.ends_with_answer
        while True:
            if answered and not self._progress.steered:
                settled = goal is None or await self._goal_is_met(goal)
                if settled and not self._progress.steered:
                    return "end_turn"
            if self._progress.steps >= max_steps:
                self._stage.emit(events.Notice(f"Stopped after {max_steps} steps (turns.max_steps)."))
                return "max_turn_requests"
            await self._stage.step_boundary()
            if self._progress.steered:
                self._stage.emit(events.SteeringTaken())
            reply = await self._next_reply()
            if reply.stop == "max_tokens":
                self._stage.emit(events.Notice("The reply was cut off at the model's output limit (max_tokens)."))
            if reply.stop != "end_turn" and not reply.calls and not self._progress.steered:
                return reply.stop
            for call in reply.calls:
                self._check_repetition(call, await self._run_call(call))
            answered = not reply.calls

    async def compact(self) -> None:
        variables = await self._stage.variables()
        await self._history.catch_up()
        self._stage.emit(await compaction.compact(self._model, self._history, variables))
        await self._history.catch_up()

    async def _next_reply(self) -> Reply:
        await self._history.catch_up()
        if self._compacts_early and self._history.tokens > self._model.context_window * compaction.COMPACT_AT:
            await self._compact_early()
        compactions = 0
        while True:
            request = Request(self._system, self._history.messages, (JS_TOOL,), self._history.compacted_call_ids)
            try:
                return await self._model.reply(request)
            except ProviderError as overflow:
                if overflow.kind != "overflow" or compactions == OVERFLOW_COMPACTIONS:
                    raise
                compactions += 1
                try:
                    await self.compact()
                except ProviderError as error:
                    raise ProviderError(f"{overflow} Compacting did not help: {error}.", "overflow") from error

    async def _compact_early(self) -> None:
        try:
            await self.compact()
        except ProviderError as error:  # the request may still fit
            self._stage.emit(events.Notice(f"The context is nearly full, and could not be compacted: {error}"))
        # If that made no room, trying at every step would only double the cost of the turn.
        self._compacts_early = self._history.tokens <= self._model.context_window * compaction.COMPACT_AT

    async def _run_call(self, call: ToolCall) -> CallEnded:
        try:
            if call.name != JS_TOOL.name:
                raise ValueError(f"there is no tool {call.name!r}. The only tool is `js`: call functions in its code")
            arguments = msgspec.json.decode(call.arguments, type=JsArguments)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            hint = 'The arguments of `js` are a JSON object: {"code": "..."}.'
            ended = CallEnded(call.id, "", Failure("arguments", f"{error}. {hint}"))
            self._stage.emit(events.CallStarted(call.id, call.arguments))
            self._stage.emit(ended)
            return ended
        return await self._stage.run_cell(call.id, arguments.code, arguments.args)

    def _check_repetition(self, call: ToolCall, ended: CallEnded) -> None:
        verdict = self._guard.observe(call, ended)
        if verdict == "stop":
            raise AgentFailed("repetition", f"The model repeated one identical call {self._guard.calls} times.")
        if verdict == "warn":
            advice = "Try something else, or the turn will be stopped."
            self._stage.emit(events.Reminder(f"You have made the same call {self._guard.calls} times. {advice}"))

    async def _goal_is_met(self, goal: str) -> bool:
        await self._stage.step_boundary()
        await self._history.catch_up()
        judged = await goals.judge(self._model, goal, self._history.messages)
        self._stage.emit(judged)
        if judged.verdict == "impossible":
            raise AgentFailed("goal", f"The goal cannot be met: {judged.reason}")
        if judged.verdict == "not_yet" and self._progress.goal_rounds >= goals.MAX_ROUNDS:
            raise AgentFailed("goal", f"The goal was not met in {goals.MAX_ROUNDS} rounds: {judged.reason}")
        return judged.verdict == "met"
