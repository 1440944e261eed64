"""The `session` object that extension code is given, and the route of its questions to the daemon's loop."""

from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import msgspec
import trio

from sessions.tools.function import ToolContext
from sessions.tools.interaction import Choices, Question


class Cancelled(BaseException):
    """Raised by `session.ask` once its call is over. Not an Exception, so that retry loops let it through."""


class SessionHandle:
    def __init__(self, id: str, workspace: str, ask: Callable[[str, Sequence[str]], str] | None = None) -> None:
        self.id = id
        self.workspace = workspace
        self._ask = ask

    def ask(self, question: str, choices: Sequence[str] = ()) -> Any:
        """Return the user's answer. In async code, await it."""
        if self._ask is None:
            raise RuntimeError("active() cannot ask questions")
        ask = partial(self._ask, msgspec.convert(question, Question), msgspec.convert(choices or (), Choices))
        if trio.lowlevel.in_trio_task():
            return trio.to_thread.run_sync(ask, abandon_on_cancel=True)
        return ask()


class Questions:
    """Carries one call's questions from its threads to tasks in `nursery`. Every question gets an outcome."""

    def __init__(self, context: ToolContext, nursery: trio.Nursery) -> None:
        self._context = context
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._closed = False

    def close(self) -> None:
        """Withdraw the open questions, and refuse later ones."""
        self._closed = True
        self._nursery.cancel_scope.cancel()

    def ask_from_thread(self, question: str, choices: Sequence[str]) -> str:
        reply: SimpleQueue[str | BaseException] = SimpleQueue()
        self._token.run_sync_soon(self._open, question, choices, reply)
        outcome = reply.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _open(self, question: str, choices: Sequence[str], reply: SimpleQueue[str | BaseException]) -> None:
        if self._closed:
            reply.put(Cancelled())
        else:
            self._nursery.start_soon(self._ask, question, choices, reply)

    async def _ask(self, question: str, choices: Sequence[str], reply: SimpleQueue[str | BaseException]) -> None:
        outcome: str | BaseException = Cancelled()
        try:
            await trio.lowlevel.checkpoint()
            outcome = await self._context.ask(question, choices)
        except Exception as error:
            outcome = error
        finally:
            reply.put(outcome)
