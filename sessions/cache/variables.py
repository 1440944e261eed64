"""A session's sandbox over time: built at the first execution, saved after each one, and rebuilt when it dies.

Invariants:
- One operation uses the sandbox at a time.
- A background save gives way to the next cell of its turn, unless the saved state is more than MAX_UNSAVED_S behind.
  The first cell of another turn waits for it, so that the state between any two turns can be had back.
- After `close`, nothing is built or saved, so a task that outlived its turn cannot touch its successor's state.
"""

from collections.abc import Callable, Sequence

import structlog
import trio

from sandbox.budget import Budget
from sandbox.sandbox import Sandbox
from sandbox.types import CellResult, Host, Limits, SandboxUnavailable
from sandbox.withholding import withhold
from sessions.services import Services
from sessions.session import Session
from sessions.store import StoreError
from sessions.store.snapshots import INLINE_BYTES

SAVE_DELAY_S = 0.02  # lets the result, and the rest of a quick turn, go first
MAX_UNSAVED_S = 30.0


class Variables:
    def __init__(self, services: Services, session: Session) -> None:
        self._services = services
        self._snapshots = services.store.snapshots
        self._record, self._log = session.record, session.log
        self._turn: str | None = None  # of the last execution
        self._seq = 0  # of that turn's version
        self._marked_unsaved = False
        self._save_failed = False
        self._sandbox: Sandbox | None = None
        self._limits: Limits | None = None  # of the last execution
        self._access = trio.Lock()
        self._background_save = trio.CancelScope()
        self._unsaved_since: float | None = None
        self._snapshot_is_fatal = False
        self._closed = False
        self._last_worker: Sandbox | None = None

    @property
    def pid(self) -> int | None:
        return self._sandbox.pid if self._sandbox is not None and self._sandbox.alive else None

    @property
    def partial_output(self) -> str:
        return self._sandbox.partial_output if self._sandbox is not None else ""

    async def execute(
        self,
        turn: str,
        code: str,
        args: object,
        functions: Sequence[str],
        host: Host,
        limits: Limits,
        start_clock: Callable[[], Budget],
        tell: Callable[[str], None],
    ) -> CellResult:
        """Run a cell. `tell` hears what did not survive, if the sandbox had to be rebuilt first."""
        if self._unsaved_since is not None:
            if turn != self._turn and not self._save_failed:
                await self.save_or_warn()
            elif trio.current_time() - self._unsaved_since > MAX_UNSAVED_S:
                await self.save()
        self._background_save.cancel()
        async with self._access:
            sandbox = await self._live_sandbox(limits, tell)
            sandbox.set_functions(functions)
            if turn != self._turn or not self._marked_unsaved:
                seq = self._seq if turn == self._turn else self._log.seq
                self._snapshots.mark_unsaved(self._record, seq)
                self._turn, self._seq, self._marked_unsaved = turn, seq, True
            try:
                return await sandbox.execute(code, args, host, start_clock(), self._services.secrets.redact)
            finally:
                if sandbox.killed:
                    self._services.count("killed")
                self._save_soon()

    async def names(self, limits: Limits, tell: Callable[[str], None]) -> list[str]:
        async with self._access:
            if self._sandbox is None and self._snapshots.version(self._record).is_empty:
                return []
            return await (await self._live_sandbox(limits, tell)).variables(limits)

    async def save(self) -> None:
        """Store the variables, if a cell has run since they were last stored. Bounded by the snapshot's deadline."""
        if self._unsaved_since is None:
            return
        async with self._access:
            sandbox = self._sandbox
            if self._unsaved_since is None or sandbox is None or self._limits is None or not sandbox.alive:
                return
            snapshot = await sandbox.snapshot(self._limits)
            if snapshot is not None:
                snapshot = await self._without_secrets(snapshot)
            self._save_failed = snapshot is None
            if snapshot is None:
                structlog.get_logger().warning("snapshot abandoned", session=self._record.id)
                self._unsaved_since = trio.current_time()  # or every later cell would wait for another attempt
                return
            self._marked_unsaved = False  # now, since a cancel may come after the version is written
            await self._snapshots.save(self._record, self._seq, snapshot, lambda: not self._closed)
            self._unsaved_since = None

    async def rewind(self, before_seq: int) -> str | None:
        """From the next event on, the variables are as before an earlier one. Returns a notice if that is gone."""
        await self.save()
        async with self._access:
            exact = self._snapshots.rewind(self._record, before_seq, self._log.seq + 1)
            self._discard()
            self._turn, self._snapshot_is_fatal = None, False
        await self._services.store.flusher.sync()
        return None if exact else "The variables of that time are no longer stored: they are older, or empty."

    async def save_or_warn(self) -> None:
        try:
            await self.save()
        except StoreError as error:  # the variables are still in the worker, and the next save tries again
            structlog.get_logger().warning("snapshot not stored", session=self._record.id, error=str(error))

    async def retire(self) -> None:
        """Save, and end the process. The next execution starts a new one with the variables restored."""
        await self.save()
        self._discard()

    def close(self) -> None:
        self._closed, self._last_worker = True, self._sandbox
        self._discard()

    async def wait_closed(self) -> None:
        if self._last_worker is not None:
            await self._last_worker.wait_gone()

    async def _without_secrets(self, snapshot: bytes) -> bytes | None:
        """Masking them instead would bring back a variable that is wrong and looks right."""
        secrets = self._services.secrets
        is_small = len(snapshot) <= INLINE_BYTES
        if not (secrets.in_json(snapshot) if is_small else await trio.to_thread.run_sync(secrets.in_json, snapshot)):
            return snapshot
        try:
            return await trio.to_thread.run_sync(withhold, snapshot, secrets.in_text, "it held a credential")
        except ValueError as error:
            structlog.get_logger().warning("snapshot refused", session=self._record.id, error=str(error))
            return None

    def _discard(self) -> None:
        self._background_save.cancel()
        if self._sandbox is not None:
            self._sandbox.kill()
        self._sandbox = self._unsaved_since = None

    async def _live_sandbox(self, limits: Limits, tell: Callable[[str], None]) -> Sandbox:
        self._limits = limits
        if self._sandbox is not None and self._sandbox.alive:
            return self._sandbox
        if self._sandbox is not None:
            self._discard()
            self._services.count("rescued")
        try:
            self._sandbox = await self._build(limits, tell, is_last=False)
        except SandboxUnavailable as error:
            if self._closed:
                raise
            structlog.get_logger().warning("sandbox build failed; trying once more", error=str(error))
            self._services.count("rescued")
            self._sandbox = await self._build(limits, tell, is_last=True)
        return self._sandbox

    async def _build(self, limits: Limits, tell: Callable[[str], None], is_last: bool) -> Sandbox:
        sandbox = await self._services.forks.spawn()
        try:
            await self._restore(sandbox, limits, tell, is_last)
            if self._closed:
                raise SandboxUnavailable("the session's environment was closed")
        except BaseException:
            sandbox.kill()
            raise
        return sandbox

    async def _restore(self, sandbox: Sandbox, limits: Limits, tell: Callable[[str], None], is_last: bool) -> None:
        if self._snapshot_is_fatal:  # or the session could never run a cell again
            self._snapshot_is_fatal = False
            tell("The sandbox starts empty, because its saved variables could not be restored.")
            return
        version = self._snapshots.version(self._record)
        snapshot = await self._snapshots.read(version)
        try:
            missing = await sandbox.restore(snapshot, limits) if snapshot else []
        except SandboxUnavailable:
            self._snapshot_is_fatal = is_last
            raise
        if not version.exact:
            tell("The sandbox was restarted from a snapshot older than the last cell: later changes are gone.")
        if missing:
            tell(f"The sandbox was restarted, and these variables are now undefined: {', '.join(missing)}.")

    def _save_soon(self) -> None:
        if self._closed:
            return
        if self._unsaved_since is None:
            self._unsaved_since = trio.current_time()
        self._background_save = trio.CancelScope()
        self._services.spawn(self._save_in_background, self._background_save)

    async def _save_in_background(self, scope: trio.CancelScope) -> None:
        with scope:
            await trio.sleep(SAVE_DELAY_S)
            await self.save_or_warn()
