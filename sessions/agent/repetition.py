"""Notices a model that makes one identical call again and again."""

from typing import Literal

from protocol.events import CallEnded, ToolCall

# Repeats before a warning, and before the turn stops. Changing results get more rope: they may be honest polling.
SAME_RESULT = (3, 5)
ANY_RESULT = (15, 20)


class RepetitionGuard:
    def __init__(self) -> None:
        self._call: tuple[str, str] | None = None
        self._result: object = None
        self.calls = 0
        self._results = 0

    def observe(self, call: ToolCall, ended: CallEnded, job_runs: bool) -> Literal["fine", "warn", "stop"]:
        """While a job runs, a result that has not changed yet still may."""
        same_call = (call.name, call.arguments) == self._call
        self.calls = self.calls + 1 if same_call else 1
        is_stuck = same_call and not job_runs and (ended.output, ended.error) == self._result
        self._results = self._results + 1 if is_stuck else 1
        self._call, self._result = (call.name, call.arguments), (ended.output, ended.error)
        if self._results >= SAME_RESULT[1] or self.calls >= ANY_RESULT[1]:
            return "stop"
        return "warn" if self._results == SAME_RESULT[0] or self.calls == ANY_RESULT[0] else "fine"
