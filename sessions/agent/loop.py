"""The step loop: ask the model, run its calls, and go round until it has answered and any goal is settled.

It keeps no state that matters between steps. All of that is in the log, so a turn can stop at a step boundary in
one daemon and carry on in the next.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import trio

from protocol import events
from protocol.events import CallEnded, Event, ToolCall, TurnEnded, TurnQueued
from sessions.agent import compaction, goals
from sessions.agent.history import History
from sessions.agent.model import Model
from sessions.agent.repetition import RepetitionGuard
from sessions.providers.messages import ProviderError, Reply, Request, Tool
from sessions.system.importing import import_in_thread

OVERFLOW_COMPACTIONS = 2
MOST_FAULTY_REPLIES = 3  # in a row
SCHEMA_RETRIES = 2


class Progress(Protocol):
    """How far the turn has come, as its events tell."""

    steps: int
    goal_rounds: int
    steered: bool


class Stage(Protocol):
    """The turn that the agent acts in."""

    def emit(self, event: Event, /) -> None: ...
    async def run_calls(self, calls: Sequence[ToolCall]) -> list[CallEnded]: ...
    def job_runs(self) -> bool: ...
    async def variables(self) -> list[str]: ...
    async def lets_stop(self) -> bool: ...
    async def after_compaction(self) -> None: ...
    async def step_boundary(self) -> None:
        """Tells the model what is new. Does not return if the daemon is stopping."""


class AgentFailed(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Agent:
    def __init__(
        self, stage: Stage, progress: Progress, history: History, model: Model, system: str, tools: tuple[Tool, ...]
    ) -> None:
        self._stage = stage
        self._tools = tools
        self._faulty_replies = self._schema_misses = 0
        self._output: object = None
        self._progress = progress
        self._history = history
        self._model = model
        self._system = system
        self._guard = RepetitionGuard()
        self._compacts_early = True

    async def run(self, wanted: TurnQueued, max_steps: int) -> TurnEnded:
        await self._history.catch_up()
        calls = list(self._history.unanswered.values())  # if the turn was parked in one of them
        answered = not calls and self._history.ends_with_answer
        while True:
            for call, ended in zip(calls, await self._stage.run_calls(calls), strict=True):
                self._check_repetition(call, ended)
            if answered and not self._progress.steered and await self._is_settled(wanted):
                return TurnEnded("completed", stop_reason="end_turn", output=self._output)
            if self._progress.steps >= max_steps:
                setting = "its limit" if wanted.max_steps else "turns.max_steps"
                self._stage.emit(events.Notice(f"Stopped after {max_steps} steps ({setting})."))
                return TurnEnded("completed", stop_reason="max_turn_requests")
            await self._stage.step_boundary()
            if self._progress.steered:
                self._stage.emit(events.SteeringTaken())
            reply = await self._next_reply()
            self._take_fault(reply)
            calls, answered = reply.calls, not (reply.calls or reply.fault)
            if answered and reply.stop != "end_turn" and not self._progress.steered:
                return TurnEnded("completed", stop_reason=reply.stop)

    async def _is_settled(self, wanted: TurnQueued) -> bool:
        """Whether the answer may stand. If not, the model has been told why."""
        if wanted.goal is not None and not await self._goal_is_met(wanted.goal):
            return False
        if wanted.output_schema is not None and not await self._meets_schema(wanted.output_schema):
            return False
        return await self._stage.lets_stop() and not self._progress.steered

    def _take_fault(self, reply: Reply) -> None:
        if reply.stop == "max_tokens":
            self._stage.emit(events.Notice("The reply was cut off at the model's output limit (max_tokens)."))
        self._faulty_replies = self._faulty_replies + 1 if reply.fault else 0
        if reply.fault:
            self._stage.emit(events.Reminder(reply.fault))
            if self._faulty_replies == MOST_FAULTY_REPLIES:
                raise AgentFailed("provider", f"{MOST_FAULTY_REPLIES} replies in a row were faulty: {reply.fault}")

    async def _meets_schema(self, schema: dict[str, Any]) -> bool:
        await self._history.catch_up()
        await import_in_thread("sessions.agent.schema")
        from sessions.agent.schema import check_answer

        answer = self._history.last_answer
        self._output, fault = await trio.to_thread.run_sync(check_answer, schema, answer, abandon_on_cancel=True)
        if fault is not None:
            self._schema_misses += 1
            if self._schema_misses > SCHEMA_RETRIES:
                raise AgentFailed(
                    "schema", f"The answer did not meet the schema in {self._schema_misses} tries: {fault}"
                )
            self._stage.emit(events.Reminder(f"Your answer does not meet the schema: {fault}. Send the JSON alone."))
        return fault is None

    async def compact(self) -> None:
        variables = await self._stage.variables()
        await self._history.catch_up()
        self._stage.emit(await compaction.compact(self._model, self._history, variables))
        await self._stage.after_compaction()
        await self._history.catch_up()

    async def _next_reply(self) -> Reply:
        await self._history.catch_up()
        if dropping := compaction.results_to_drop(self._history, self._model.context_window):
            self._stage.emit(dropping)
            await self._history.catch_up()
        if self._compacts_early and self._history.tokens > self._model.context_window * compaction.COMPACT_AT:
            await self._compact_early()
        compactions = 0
        while True:
            request = Request(self._system, self._history.messages, self._tools, self._history.compacted_call_ids)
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

    def _check_repetition(self, call: ToolCall, ended: CallEnded) -> None:
        if call.name == "wait" and not ended.error:  # to look again after a wait is not to be stuck
            self._guard = RepetitionGuard()
            return
        verdict = self._guard.observe(call, ended, job_runs := self._stage.job_runs())
        if verdict == "stop":
            raise AgentFailed("repetition", f"The model repeated one identical call {self._guard.calls} times.")
        if verdict == "warn":
            advice = f"{'Use `wait`' if job_runs else 'Try something else'}, or the turn will be stopped."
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
