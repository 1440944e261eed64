"""The daemon-wide parts that every session uses."""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVarTuple

import structlog
import trio

from protocol.paths import Paths
from sandbox.forkserver import ForkServer
from sessions.agent.guidance import GuidanceCache
from sessions.handover import Carrier, Handover
from sessions.installation import Installation
from sessions.policy import credentials
from sessions.policy.secret_files import SecretFiles
from sessions.providers.transport import Transport
from sessions.secrets import Secrets
from sessions.settings.loader import Config
from sessions.settings.schema import Settings
from sessions.store.database import IN_MEMORY
from sessions.store.store import Store
from sessions.tools.toolbox import GLUE, USUAL_NAMES, ToolServices
from sessions.workspace.checkpoints import Checkpoints
from sessions.workspace.merging import Worktrees

SHARED_ENVIRONS = 8
WORKSPACES_KEPT = 32
Args = TypeVarTuple("Args")


@dataclass
class Services:
    nursery: trio.Nursery  # of all sessions' background tasks; cancelling it ends them
    store: Store
    config: Config  # replaced whole by a reload
    paths: Paths
    environ: Mapping[str, str]
    secrets: Secrets
    carrier: Carrier | None = None

    def __post_init__(self) -> None:
        nursery, secrets = self.nursery, self.secrets
        self.counts: Counter[str] = Counter()
        self.installation = Installation()
        self.guidance = GuidanceCache(self.paths)
        self.handover = Handover(self.carrier)
        self._environs: deque[Mapping[str, str]] = deque(maxlen=SHARED_ENVIRONS)
        self.forks = ForkServer(nursery, GLUE, USUAL_NAMES)
        self.transport = Transport(nursery, secrets, self.count)
        self.tools = ToolServices(nursery, secrets, self.paths)
        store, paths = self.store.database.path, self.paths
        own = (paths.state_dir, paths.config_dir, paths.runtime_dir)
        self.checkpoints = Checkpoints(nursery, None if store == IN_MEMORY else f"{store}-checkpoints", own, secrets)
        self.worktrees = Worktrees(
            self.checkpoints, f"{paths.state_dir}-worktrees"
        )  # turnd's own folders are protected
        self.secret_files = lru_cache(WORKSPACES_KEPT)(self._new_secret_files)
        self._last_learnt: Mapping[str, str] = {}
        self.learn_keys(self.config.settings, self.environ)

    def spawn(self, task: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Run a background task whose failure is logged, and is not the end of every other session."""

        async def contained() -> None:
            try:
                await task(*args)
            except Exception:
                structlog.get_logger().exception("a background task failed", task=task.__qualname__)

        self.nursery.start_soon(contained, name=task)

    def _new_secret_files(self, workspace: str) -> SecretFiles:
        return SecretFiles(self.secrets)

    def count(self, name: str, amount: int = 1) -> None:
        self.counts[name] += amount

    def shared(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        """An equal one that is in use already, since a script may leave thousands of turns with the same one."""
        if environ not in self._environs:
            self._environs.append(environ)
        return self._environs[self._environs.index(environ)]

    def environ_for(self, client_environ: Mapping[str, str] | None) -> Mapping[str, str]:
        """A client that sent no environment gets the daemon's."""
        return self.environ if client_environ is None else client_environ

    def learn_keys(self, settings: Settings, environ: Mapping[str, str]) -> None:
        """Remember the credentials in an environment, so that they are redacted from now on."""
        if environ != self._last_learnt:
            self.secrets.learn(credentials.in_variables(environ))
            self._last_learnt = environ
        for variable in settings.key_variables():
            self.secrets.add(environ.get(variable))
