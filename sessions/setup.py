"""Tells what a session's next turn is set up with."""

from collections.abc import Mapping
from functools import partial

import trio

from protocol.errors import INVALID_PARAMS, RpcError
from protocol.setup import DescribeSetup, Setup
from sessions.agent.inventory import commands_of, take_inventory
from sessions.registry import Registry, normal_workspace
from sessions.services import Services


async def describe(
    services: Services, registry: Registry, wanted: DescribeSetup, environ: Mapping[str, str] | None
) -> Setup:
    if wanted.session_id is not None:
        record = registry.get(wanted.session_id).record
        workspace, project = record.workspace, record.checkout
    elif wanted.cwd is not None:
        workspace = project = normal_workspace(wanted.cwd)
    else:
        raise RpcError(INVALID_PARAMS, "give `sessionId` or `cwd`")
    guidance = await services.guidance.current(workspace, thorough=True)
    if wanted.only_commands:
        resolved = services.config.resolve(project)
        commands = commands_of(services.paths, resolved, guidance, services.environ_for(environ))
        return Setup(commands, [], None, resolved.settings.chat.vi_keys)
    take = partial(take_inventory, services.paths, services.config, guidance, project, services.environ_for(environ))
    setup = await trio.to_thread.run_sync(take, abandon_on_cancel=True)
    for item in setup.items:
        item.name = services.secrets.redact(item.name)  # a hook's command may hold a token
    return setup
