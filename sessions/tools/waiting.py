"""The `wait` tool."""

import time
from typing import Annotated

from msgspec import Meta

from sessions.settings.schema import DAY_MS
from sessions.tools.function import HostFunction, Shown, ToolContext, ToolError
from sessions.tools.shell import results
from sessions.tools.shell.functions import Shell

Duration = Annotated[int, Meta(ge=0, le=30 * DAY_MS)]
DOC = """\
Wait, at no cost, until a background job ends or `ms` have passed, and get the job's new output. Use it instead of \
polling or `sleep`. A server does not end: await it with `curl --retry 30 --retry-delay 1 --retry-connrefused`.

A message from the user ends the wait early. It is a tool of its own: in a cell, use job(id, {waitMs})."""


def wait_function(shell: Shell) -> HostFunction:
    async def wait(context: ToolContext, *, job: int | None = None, ms: Duration | None = None) -> Shown:
        if job is None and ms is None:
            raise ToolError("give `job`, `ms` or both")
        await context.wait("time" if job is None else "job", None if ms is None else time.time() + ms / 1000, job)
        if job is None:
            return Shown(f"The wait is over. It is now {time.strftime('%Y-%m-%d %H:%M:%S %Z')}.")
        try:
            return results.show(await shell.job(context, job))
        except ToolError as error:
            cause = "; it was ended when the daemon stopped or died" if context.replayed else ""
            raise ToolError(f"{error}{cause}") from None

    return HostFunction("wait", wait, DOC, direct=wait)
