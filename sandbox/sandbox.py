"""One worker process, as its session sees it.

The caller runs one request at a time. Every request is bounded in time whatever the worker does, and nothing
that the worker sends is trusted: a message that breaks the protocol kills it.
"""

import math
import os
import resource
import select
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
import trio

from sandbox import wire
from sandbox.budget import Budget
from sandbox.channel import Channel, WorkerGone
from sandbox.execution import BROKEN_PROTOCOL, Execution
from sandbox.output import Redact, finish_cuts
from sandbox.pidfd import kill_process
from sandbox.types import CellError, CellResult, Host, Limits, SandboxUnavailable

_REQUEST_SECONDS = 30  # several times what the largest snapshot takes to save or restore
_MIN_SILENCE_SECONDS = 1  # a busy machine must not be taken for a frozen worker


class Sandbox:
    """Made by `ForkServer.spawn`. It owns its channel and pidfd, and `kill` releases them."""

    def __init__(
        self,
        pid: int,
        pidfd: int,
        channel: Channel,
        on_kill: Callable[["Sandbox"], None],
        functions: tuple[str, ...] = (),
    ) -> None:
        self.pid = pid
        self.killed = False  # it ignored an interrupt for the whole grace
        self.partial_output = ""  # of the last execution, if that was cancelled
        self._pidfd: int | None = pidfd
        self._exit = select.poll()
        self._exit.register(pidfd, select.POLLIN)
        self._channel = channel
        self._on_kill = on_kill
        self._request = 0
        self._memory_mb = 0
        self._functions = functions

    @property
    def alive(self) -> bool:
        return self._pidfd is not None and not self._exit.poll(0)

    def set_functions(self, names: Sequence[str]) -> None:
        """Make these the host functions of later cells."""
        if (functions := tuple(names)) != self._functions:
            self._functions = functions
            self._channel.send(wire.pack(wire.FUNCTIONS, 0, msgspec.json.encode(functions)))

    async def execute(self, code: str, args: object, host: Host, budget: Budget, redact: Redact = str) -> CellResult:
        """Run a cell. A cancel interrupts it, waits out the grace at most, and then propagates.

        `redact` is applied wherever text is cut. The rest is the caller's to redact.
        """
        self.partial_output = ""
        await trio.lowlevel.checkpoint_if_cancelled()
        source = code.encode(errors="replace")
        arguments = b"" if args is None else msgspec.json.encode(args)
        if max(len(source), len(arguments)) > wire.MAX_PAYLOAD:
            return CellResult("", CellError("memory", f"The code or args is larger than {wire.MAX_PAYLOAD >> 20} MiB"))
        if arguments:
            self._channel.send(wire.pack(wire.ARGS, 0, arguments))
        self._begin(wire.EXECUTE, source, budget.limits)
        execution = Execution(self._channel, self._request, host, budget, self.kill)
        try:
            error = await execution.run()
        except BaseException:
            self.partial_output = execution.output.text(redact)
            raise
        finally:
            self.killed |= execution.killed
        if error is not None:
            error = CellError(error.kind, finish_cuts(error.message, redact))
        return CellResult(execution.output.text(redact), error)

    async def snapshot(self, limits: Limits) -> bytes | None:
        """The variables as JSON, or None if the worker is dead, silent or too slow. A cancel abandons it at once."""
        try:
            _, snapshot = await self._ask(wire.SNAPSHOT, b"", limits, _silence(limits))
        except SandboxUnavailable:
            return None
        return snapshot

    async def restore(self, snapshot: bytes, limits: Limits) -> list[str]:
        """Load a snapshot into a fresh worker, and list what is missing as "name (reason)"."""
        if len(snapshot) > wire.MAX_PAYLOAD:
            return ["all variables (the snapshot is too large)"]
        try:
            # Parsing a large snapshot gives no sign of life, so only the overall deadline applies.
            missing, _ = await self._ask(wire.RESTORE, snapshot, limits, math.inf)
        except BaseException:
            self.kill()  # it holds some of the variables at most
            raise
        return missing

    async def variables(self, limits: Limits) -> list[str]:
        """The names of the user's globals: none if the worker is dead or silent."""
        try:
            names, _ = await self._ask(wire.VARIABLES, b"", limits, _silence(limits))
        except SandboxUnavailable:
            return []
        return names

    def kill(self) -> None:
        if self._pidfd is None:
            return
        with suppress(ProcessLookupError):
            kill_process(self._pidfd)
        os.close(self._pidfd)
        self._pidfd = None
        self._channel.close()
        self._on_kill(self)

    async def wait_gone(self) -> None:
        """After `kill`, wait for the process to vanish. One that is stuck in the kernel is given up."""
        with trio.move_on_after(1):
            while os.path.exists(f"/proc/{self.pid}"):
                await trio.sleep(0.001)

    def _begin(self, kind: int, payload: bytes, limits: Limits) -> None:
        self._request += 1
        frames = wire.pack(kind, self._request, payload)
        if limits.memory_mb != self._memory_mb:
            self._memory_mb = limits.memory_mb
            self._limit_address_space()
            frames = wire.pack(wire.MEMORY, limits.memory_mb) + frames
        self._channel.send(frames)

    def _limit_address_space(self) -> None:
        """Back the engine's own limit, with room for the interpreter, messages and a snapshot.

        It is set from outside because a worker may not change its limits.
        """
        wanted = (3 * self._memory_mb + 1024) << 20
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        if self.alive and (hard == resource.RLIM_INFINITY or wanted < hard):
            with suppress(ProcessLookupError):
                resource.prlimit(self.pid, resource.RLIMIT_AS, (wanted, hard))

    async def _ask(self, kind: int, payload: bytes, limits: Limits, silence: float) -> tuple[list[str], bytes]:
        """Make a request that runs no user code, and return its result and its joined parts."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._begin(kind, payload, limits)
        try:
            with trio.fail_after(_REQUEST_SECONDS):
                result, parts = await self._collect(silence)
            names = msgspec.json.decode(result, type=list[str] | CellError)
        except (WorkerGone, *BROKEN_PROTOCOL) as error:
            self.kill()
            raise SandboxUnavailable(f"The worker process failed: {str(error) or 'it died'}") from error
        except (trio.TooSlowError, trio.Cancelled) as error:
            # No need to wait: the next request skips whatever this one still sends.
            self._channel.send(wire.pack(wire.STOP, self._request))
            if isinstance(error, trio.Cancelled):
                raise
            raise SandboxUnavailable("The worker process did not answer in time") from error
        if isinstance(names, CellError):
            raise SandboxUnavailable(names.message)
        return names, parts

    async def _collect(self, silence: float) -> tuple[bytes, bytes]:
        parts = bytearray()
        while True:
            with trio.fail_after(silence):
                frames = await self._channel.receive()
            for kind, number, payload in frames:
                if kind not in (wire.PART, wire.DONE) or number > self._request or len(parts) > wire.MAX_PAYLOAD:
                    raise wire.Violation(f"an unexpected message of kind {kind}")
                if number == self._request:
                    if kind == wire.DONE:
                        return payload, bytes(parts)
                    parts += payload


def _silence(limits: Limits) -> float:
    return max(limits.grace_ms / 1000, _MIN_SILENCE_SECONDS)
