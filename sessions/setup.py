"""Tells what a session's next turn is set up with."""

from collections.abc import Mapping

from protocol.errors import INVALID_PARAMS, RpcError
from protocol.setup import DescribeSetup, Setup
from sessions.cache.cache import Cache
from sessions.registry import Registry, normal_workspace
from sessions.services import Services


async def describe(
    services: Services, registry: Registry, cache: Cache, wanted: DescribeSetup, environ: Mapping[str, str] | None
) -> Setup:
    if wanted.session_id is not None:
        record = registry.get(wanted.session_id).record
        workspace, project = record.workspace, record.project or record.workspace
    elif wanted.cwd is not None:
        workspace = project = normal_workspace(wanted.cwd)
    else:
        raise RpcError(INVALID_PARAMS, "give `sessionId` or `cwd`")
    settings = services.config.resolve(project).settings
    guidance = await services.guidance.current(workspace)
    return Setup(guidance.commands(), guidance.items(lambda _: False), None, settings.chat.vi_keys)
