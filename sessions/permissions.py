"""Listing the rules that hold in a project, and taking back those that answers gave."""

from protocol.errors import NOT_FOUND, REFUSED, RpcError
from protocol.permissions import ListPermissions, PermissionRule, PermissionRules, RemovePermissions
from sessions.registry import Registry, normal_workspace
from sessions.services import Services
from sessions.session import Session
from sessions.store.grants import ProjectRules, sessions_with_grants


class RuleBook:
    def __init__(self, services: Services, registry: Registry) -> None:
        self._services = services
        self._registry = registry

    def list_rules(self, wanted: ListPermissions) -> PermissionRules:
        project, sessions = self._holders(wanted)
        configured = self._services.config.resolve(normal_workspace(wanted.cwd)).settings.permissions
        rules = [PermissionRule(rule, "config", "deny") for rule in configured.deny]
        rules += [PermissionRule(rule, "config") for rule in configured.allow]
        rules += [PermissionRule(rule, "project") for rule in project]
        for record in (session.record for session in sessions):
            rules += [PermissionRule(rule, "session", "allow", record.id, record.name) for rule in record.grants]
        return PermissionRules(project.project, rules)

    async def remove(self, wanted: RemovePermissions) -> PermissionRules:
        """Returns the rules that were removed."""
        listed = self.list_rules(wanted)
        found = [each for each in listed.rules if each.rule in wanted.rules]
        removed = [each for each in found if each.scope != "config"]
        for rule in set(wanted.rules) - {each.rule for each in removed}:
            if any(each.rule == rule for each in found):
                raise RpcError(REFUSED, f"{rule} comes from a config file: remove it there")
            raise RpcError(NOT_FOUND, f"there is no rule {rule[:200]!r} in {listed.project}")
        project, sessions = self._holders(wanted)
        project.remove(wanted.rules)
        for session in sessions:
            session.grants.remove(wanted.rules)
        await self._services.store.flusher.sync()
        return PermissionRules(listed.project, removed)

    def _holders(self, wanted: ListPermissions) -> tuple[ProjectRules, list[Session]]:
        if wanted.session_id is not None:
            session = self._registry.get(wanted.session_id)
            return session.grants.of_project, [session]
        database = self._services.store.database
        project = ProjectRules(database, normal_workspace(wanted.cwd))
        sessions = map(self._registry.get, sessions_with_grants(database))
        return project, [session for session in sessions if session.grants.of_project.project == project.project]
