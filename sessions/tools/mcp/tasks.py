"""Calls to the tools that a server runs only as tasks. The SDK has that protocol's types, but does not speak it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import trio
from mcp import MCPError, types

CANCEL_SECONDS = 0.5


class Tasks:
    """Middleware that makes such a call look like any other: it starts the task, and waits for its result."""

    def __init__(self) -> None:
        self._required: dict[str, bool] = {}

    async def __call__(self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
        if message.method == "tools/call" and self._required.get(message.params["name"]):
            return await self._run(message, call_next)
        return await call_next(message)

    def note(self, tools: list[types.Tool]) -> None:
        self._required = {
            tool.name: bool(tool.execution and tool.execution.task_support == "required") for tool in tools
        }

    async def _run(self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> types.CallToolResult:
        created = await call_next(replace(message, params={**message.params, "task": {}}))
        task_id = types.CreateTaskResult.model_validate(created).task.task_id
        session = message.context
        try:
            request = types.GetTaskPayloadRequest(params=types.GetTaskPayloadRequestParams(task_id=task_id))
            result: types.CallToolResult = await session.send_request(request, types.CallToolResult)
        except trio.Cancelled:
            with trio.move_on_after(CANCEL_SECONDS, shield=True), suppress(MCPError):  # it may have ended already
                cancel = types.CancelTaskRequest(params=types.CancelTaskRequestParams(task_id=task_id))
                await session.send_request(cancel, types.Result)
            raise
        return result
