"""Applies a changed config to a running daemon.

Invariants:
1. The new config is validated before anything changes.
2. From then on no turn starts under the old policy. A running turn keeps the one that it started with.
3. Credentials are resolved outside any lock. A session moves to its new router only if they resolve.
"""

from collections.abc import Callable

import structlog
import trio

from sessions.cache.cache import Cache
from sessions.providers.messages import ProviderError
from sessions.providers.router import Router
from sessions.services import Services
from sessions.session import Session
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Config


class ReloadIncomplete(Exception):
    """The config was reloaded, but some sessions could not move to the new providers."""


class Reloader:
    def __init__(self, services: Services, cache: Cache) -> None:
        self._services = services
        self._cache = cache
        self._one_at_a_time = trio.Lock()

    async def reload(self, edit: Callable[[], None] | None = None) -> list[str]:
        """Make the `edit` to the config files, if any, and load them. Returns the extensions' problems."""
        services = self._services
        async with self._one_at_a_time:
            if edit is not None:
                await trio.to_thread.run_sync(edit)
                self._mark_stale()  # trust that was taken back holds even if the user's own file is broken
            services.config = Config(services.paths)
            services.learn_keys(services.config.settings, services.environ)
            self._cache.reaper.reschedule()
            self._mark_stale()
        problems = await services.tools.reload(services.config.settings.extensions.disabled)
        failures: dict[str, list[str]] = {}  # sessions by their problem
        async with trio.open_nursery() as nursery:
            for entry in self._cache.entries.all():
                nursery.start_soon(self._cache.retire, entry)
                nursery.start_soon(self._move_router, entry.session, failures)
        structlog.get_logger().info("reloaded", problems=problems, failures=list(failures))
        if failures:
            heading = "The new config is in effect, but these sessions keep their earlier provider settings:"
            lines = [f"{', '.join(sorted(sessions))}: {problem}" for problem, sessions in failures.items()]
            raise ReloadIncomplete("\n".join((heading, *lines)))
        return problems

    def _mark_stale(self) -> None:
        for entry in self._cache.entries.all():
            entry.environment.stale = True

    async def _move_router(self, session: Session, failures: dict[str, list[str]]) -> None:
        while (environment := self._cache.peek(session)) and (old := environment.router) and old.kicked_off:
            problem, new, config = None, old, self._services.config
            try:
                new = await self._kick_off(session, old)
            except (ProviderError, SettingsError) as error:
                problem = str(error)
            if self._services.config is not config:  # a later reload moves it
                return
            if self._cache.peek(session) is environment and environment.router is old:
                environment.router, environment.router_problem = new, problem
                if problem is not None:
                    name = f" ({session.record.name})" if session.record.name else ""
                    failures.setdefault(problem, []).append(session.id + name)
                return
            # Replaced while its credentials resolved: go round for the successor. An evicted one ends the loop.

    async def _kick_off(self, session: Session, old: Router) -> Router:
        workspace = session.record.checkout
        settings = self._services.config.resolve(workspace).settings
        router = Router(self._services.transport, settings, old.environ, workspace)
        model = session.model(settings, old.environ)
        for provider in {model.partition("/")[0]} if model else old.kicked_off:
            if provider in settings.providers:
                await router.kickoff(provider)
        return router
