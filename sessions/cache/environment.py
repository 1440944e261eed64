"""One session's live parts. All of them can be dropped at any time and rebuilt from the store and the config.

The cache creates and closes an environment; the holder of its lock opens and uses it.
"""

import os
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from sandbox.types import Limits
from sessions.agent.history import History
from sessions.cache.variables import Variables
from sessions.caller import Caller
from sessions.providers.router import Router
from sessions.services import Services
from sessions.session import Session
from sessions.settings.loader import Resolved
from sessions.settings.schema import Settings
from sessions.settings.variables import expand_servers
from sessions.tools.toolbox import Toolbox


class WorkspaceGone(Exception):
    pass


class Environment:
    def __init__(self, services: Services, session: Session) -> None:
        """Takes no resource, so that a build has nothing to undo until `open`."""
        self._services = services
        self.session = session
        self.variables = Variables(services, session)
        self.toolbox = Toolbox(services.tools, session.id, session.record.workspace)
        self.history = History(session.log)
        self._reported: set[str] = set()
        self.stale = False  # a reload came after the config below was resolved
        self._resolved: Resolved | None = None
        self.router: Router | None = None
        self.router_problem: str | None = None  # why `router` was kept when the providers changed

    @property
    def settings(self) -> Settings:
        return self._resolved.settings if self._resolved else self._services.config.settings

    @property
    def resolved(self) -> Resolved:
        assert self._resolved is not None
        return self._resolved

    @property
    def is_resolved(self) -> bool:
        """Also after a reload, since a running turn keeps its config."""
        return self._resolved is not None

    @property
    def is_open(self) -> bool:
        return self._resolved is not None and not self.stale

    @property
    def limits(self) -> Limits:
        sandbox = self.settings.sandbox
        return Limits(sandbox.timeout_ms, sandbox.cpu_ms, sandbox.memory_mb, self.settings.turns.cancel_grace_ms)

    async def open(self) -> tuple[str, ...]:
        """Resolve the config, unless it is current. Returns notices. A failure leaves the environment unopened."""
        workspace = self.session.record.workspace
        if not os.path.isdir(workspace):
            raise WorkspaceGone(f"The session's workspace {workspace} no longer exists.")
        if not self.is_open:
            await self._services.guidance.current(workspace, thorough=True)
        await self.shed_stale_policy()
        if self._resolved is not None:
            return ()
        self._resolved = self._services.config.resolve(self.session.record.checkout)
        return self._resolved.notices

    async def shed_stale_policy(self) -> None:
        """After a reload, end the worker that ran under the old config and forget that config."""
        if self.stale:
            await self.variables.retire()
            self._resolved, self.stale = None, False

    async def prepare_tools(self, caller: Caller) -> list[str]:
        settings, notices = self.settings, []
        if settings.mcp:
            environ = self._services.environ_for(caller.environ)
            servers, lacking = expand_servers(settings.mcp, environ, self.resolved.root)
            settings = replace(settings, mcp=servers)
            notices = list(filter(self.is_news, (f"The MCP server {name} {what}." for name, what in lacking.items())))
        return notices + await self.toolbox.prepare(settings, self.resolved.extensions, caller.servers)

    def is_news(self, problem: str) -> bool:
        """True once for each problem, so that the user is not told of it at every turn."""
        is_new = problem not in self._reported
        self._reported.add(problem)
        return is_new

    def router_for(self, model: str, environ: Mapping[str, str], notify: Callable[[str], None]) -> Router:
        router, settings = self.router, self.settings
        if router is not None and router.environ == environ:
            if router.settings == settings:
                return router
            used = {name.partition("/")[0] for name in (model, *router.settings.fallback_models)}
            if self.router_problem and used <= settings.providers.keys() & router.settings.providers.keys():
                notify(f"This session still uses its earlier provider settings: {self.router_problem}")
                return router
        self.router = Router(self._services.transport, settings, environ, self.session.record.workspace)
        self.router_problem = None
        return self.router

    def close(self) -> None:
        self.variables.close()
        self.toolbox.close()

    async def wait_closed(self) -> None:
        await self.variables.wait_closed()
        await self.toolbox.wait_closed()
