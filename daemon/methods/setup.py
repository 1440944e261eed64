"""The methods that tell of a project's set-up, and trust it."""

from functools import partial

from daemon.connection import Connection
from protocol.setup import DescribeSetup, Setup, Trust, Trusted
from sessions.registry import normal_workspace
from sessions.settings import trust as project_trust


async def setup(client: Connection, params: DescribeSetup) -> Setup:
    return await client.engine.describe_setup(params, client.own_environ)


async def trust(client: Connection, params: Trust) -> Trusted:
    paths, workspace = client.control.paths, normal_workspace(params.cwd)
    files: list[str] = []

    def grant() -> None:
        files.extend(project_trust.trust(paths, workspace, params.digest))

    await client.control.reload(partial(project_trust.revoke, paths, workspace) if params.revoke else grant)
    return Trusted(files)
