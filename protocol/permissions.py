"""The params and results of the methods that list and remove rules."""

from typing import Literal

from protocol.content import Wire


class ListPermissions(Wire):
    """List the rules of the project around `cwd`, and those of its sessions or, with `sessionId`, of one."""

    cwd: str
    session_id: str | None = None


class RemovePermissions(ListPermissions, kw_only=True):
    """Take back rules that answers gave, wherever they are listed. If one is not listed, none is removed."""

    rules: list[str]


class PermissionRule(Wire, omit_defaults=False):
    rule: str
    scope: Literal["config", "project", "session"]
    effect: Literal["allow", "deny"] = "allow"
    session_id: str | None = None
    session_name: str | None = None


class PermissionRules(Wire, omit_defaults=False):
    project: str
    rules: list[PermissionRule]


METHODS: dict[str, tuple[type[Wire], type[Wire]]] = {
    "_turnd/permissions": (ListPermissions, PermissionRules),
    "_turnd/remove_permissions": (RemovePermissions, PermissionRules),
}
