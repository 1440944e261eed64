"""The methods that list and remove rules."""

from daemon.connection import Connection
from protocol.permissions import ListPermissions, PermissionRules, RemovePermissions


async def permissions(client: Connection, params: ListPermissions) -> PermissionRules:
    return client.engine.rules.list_rules(params)


async def remove_permissions(client: Connection, params: RemovePermissions) -> PermissionRules:
    return await client.engine.rules.remove(params)
