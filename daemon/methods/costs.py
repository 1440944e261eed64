"""The methods that tell of models and of what was spent on them."""

from daemon.connection import Connection
from protocol import costs as wire
from sessions.registry import normal_workspace


async def models(client: Connection, params: wire.ListModels) -> wire.Models:
    workspace = normal_workspace(params.cwd) if params.cwd is not None else None
    return await client.engine.models(workspace, client.own_environ, everything=params.all)


async def usage(client: Connection, params: wire.ListUsage) -> wire.UsageReport:
    return await client.engine.usage(params.days)
