"""One session's extensions: which are active this turn, and calls to them under its policy.

A cancelled call does not return before its thread does. That keeps a turn's host calls from overlapping the next
turn unnoticed; ending the turn regardless is the job of the turn's backstop.
"""

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import msgspec
import trio

from protocol.events import Action
from sessions.tools.clipping import clip
from sessions.tools.extensions.loading import Extension, ExtensionFunction, Library
from sessions.tools.extensions.session import Questions, SessionHandle
from sessions.tools.extensions.threads import Job, Threads
from sessions.tools.function import ToolContext, ToolError, performing
from sessions.tools.signature import Signature, call_title

ACTIVE_SECONDS = 2
MOST_CALLS_PER_SESSION = 16
MOST_STUCK_PER_FUNCTION = 64
MAX_RESULT_BYTES = 16 << 20
PROBLEM_CHARS = 20_000


class SessionExtensions:
    def __init__(self, library: Library, threads: Threads, session_id: str, workspace: str) -> None:
        self._library = library
        self._threads = threads
        self._session_id = session_id
        self._workspace = workspace
        self._limiter = trio.CapacityLimiter(MOST_CALLS_PER_SESSION)

    async def activate(
        self, project: Mapping[str, bytes], disabled: Collection[str]
    ) -> tuple[list[ExtensionFunction], list[str]]:
        """Return this turn's functions, in rising precedence, and what is wrong with any extension."""
        functions: list[ExtensionFunction] = []
        extensions = self._library.select(project, disabled)
        problems = list(self._library.problems)
        for extension in extensions:
            contents = await extension.contents()
            problems += contents.problems
            if contents.active is None or await self._is_active(extension, contents.active, problems):
                functions += contents.functions
        return [function for function in functions if function.signature.name not in disabled], problems

    async def _is_active(self, extension: Extension, active: Callable[..., Any], problems: list[str]) -> bool:
        # While an earlier call is still out, another would cost every turn the same wait and one more thread.
        extension.overdue = {key: job for key, job in extension.overdue.items() if not job.done.is_set()}
        job = extension.overdue.get(self._workspace)
        if job is None:
            job = Job(extension.path, partial(active, SessionHandle(self._session_id, self._workspace)), bool)
            try:
                with trio.move_on_after(ACTIVE_SECONDS):
                    await job.done.wait()
            finally:
                job.cancel()
        if not job.done.is_set():
            extension.overdue[self._workspace] = job
            problems.append(f"{job.position()}: active() has not returned after {ACTIVE_SECONDS} s")
            return False
        if job.problem:
            problems.append(job.problem)
        return job.result is True

    async def call(self, function: ExtensionFunction, context: ToolContext, args: list[Any]) -> Any:
        name = function.signature.name
        if function.stuck >= MOST_STUCK_PER_FUNCTION:
            raise ToolError(f"{name}: {function.stuck} cancelled calls never returned; fix {function.path} and reload")
        # Building an argument can run the extension's code, such as a dataclass's `__post_init__`.
        bound = await self._run(function, context, lambda _: _bind(function.signature, args))
        if isinstance(bound, ToolError):
            raise bound
        positional, keywords = bound

        def work(session: SessionHandle) -> Any:
            return function.target(*[session] * function.takes_session, *positional, **keywords)

        action = Action(context.action_id(), "other", call_title(context, name, args))
        async with performing(context, action, context.policy.call(name)):
            return await self._run(function, context, work, _as_json)

    async def _run(
        self,
        function: ExtensionFunction,
        context: ToolContext,
        work: Callable[[SessionHandle], Any],
        finish: Callable[[Any], Any] = lambda value: value,
    ) -> Any:
        job = None
        try:
            async with self._limiter, self._threads.limiter, trio.open_nursery() as nursery:
                questions = Questions(context, nursery)
                session = SessionHandle(self._session_id, self._workspace, questions.ask_from_thread)
                job = Job(function.path, partial(work, session), finish)
                try:
                    await job.done.wait()
                finally:
                    job.cancel()
                    questions.close()
        finally:
            if job and not job.done.is_set():  # its slots are free by now
                function.stuck += 1
                await self._threads.outwait(job)
                function.stuck -= 1
        if job.problem:
            raise ToolError(clip(context.redact(job.problem), PROBLEM_CHARS))
        return job.result


def _bind(signature: Signature, args: list[Any]) -> tuple[list[Any], dict[str, Any]] | ToolError:
    try:
        return signature.bind(args)
    except ToolError as misuse:  # the cell's mistake, so it is not given a line of the extension
        return misuse


def _as_json(value: Any) -> Any:
    """A plain copy, so that nothing the extension does later can change the result or fail to encode."""
    encoded = msgspec.json.encode(value, enc_hook=_encode_path)
    if len(encoded) > MAX_RESULT_BYTES:
        raise ValueError(f"the result is over {MAX_RESULT_BYTES >> 20} MiB")
    return msgspec.json.decode(encoded)


def _encode_path(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"JSON cannot carry a {type(value).__name__}")
