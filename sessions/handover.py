"""What lives only in memory and must outlive a restart: the callers of open turns, and running jobs.

Invariants:
1. It travels in memory files and descriptors alone, so no secret touches the disk.
2. A caller is written down when its turn begins to wait, so that wait outlives a crash too. Jobs go only with a
   planned restart.
3. Nothing is held once no turn needs it.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import msgspec
import structlog

from sessions.caller import Caller
from sessions.settings.schema import McpServer
from sessions.system.memory_file import memory_file

STATE = "state"


class Carrier(Protocol):
    def take(self) -> dict[str, int]: ...
    def keep(self, name: str, descriptor: int) -> None: ...
    def dismiss(self) -> None: ...


class _Environ(msgspec.Struct, tag="environ"):
    """Written once, since a script may leave thousands of turns with the same one."""

    key: int
    variables: dict[str, str]


class _Caller(msgspec.Struct, tag="caller"):
    turn_id: str
    environ: int | None  # by key
    servers: dict[str, McpServer]
    umask: int | None


class _Jobs(msgspec.Struct, tag="jobs"):
    session_id: str
    state: Any
    descriptors: list[str]  # by name


class Handover:
    """The state is lines of JSON. A line that this version cannot read costs only what it describes."""

    def __init__(self, carrier: Carrier | None) -> None:
        self._carrier = carrier
        self._file: int | None = None
        self._written = 0
        self._has_jobs = False  # then the file is no longer rewritten or dropped
        self._lines: dict[str, Caller] = {}  # by turn id
        self._environs: dict[int, Mapping[str, str]] = {}  # those in the file, by identity

    def take(self) -> tuple[dict[str, Caller], dict[str, tuple[Any, list[int]]]]:
        """Callers by turn id, and by session id the state and descriptors of its jobs, which the caller then owns."""
        left = self._carrier.take() if self._carrier else {}
        callers, jobs, content = {}, {}, b""
        environs: dict[int | None, dict[str, str] | None] = {None: None}
        if STATE in left:
            with open(left.pop(STATE), "rb") as file:
                file.seek(0)
                content = file.read()
        for line in content.splitlines():
            try:
                match item := msgspec.json.decode(line, type=_Environ | _Caller | _Jobs):
                    case _Environ():
                        environs[item.key] = item.variables
                    case _Caller() if item.environ in environs:
                        callers[item.turn_id] = Caller(environs[item.environ], item.servers, item.umask)
                    case _Jobs() if left.keys() >= set(item.descriptors):
                        jobs[item.session_id] = item.state, [left.pop(name) for name in item.descriptors]
            except msgspec.DecodeError:
                structlog.get_logger().warning("a part of the handover could not be read")
        for descriptor in left.values():
            os.close(descriptor)
        return callers, jobs

    def remember(self, callers: Mapping[str, Caller | None]) -> None:
        """By turn id. A turn that needs nothing of its caller is left out."""
        new = {
            turn_id: caller
            for turn_id, caller in callers.items()
            if caller and turn_id not in self._lines and caller.digest()
        }
        self._lines |= new
        self._write(item for turn_id, caller in new.items() for item in self._describe(turn_id, caller))

    def _describe(self, turn_id: str, caller: Caller) -> Iterator[_Environ | _Caller]:
        key = id(caller.environ)
        if caller.environ is not None and key not in self._environs:
            self._environs[key] = caller.environ
            yield _Environ(key, dict(caller.environ))
        yield _Caller(turn_id, None if caller.environ is None else key, dict(caller.servers), caller.umask)

    def forget(self, turn_id: str) -> None:
        if self._lines.pop(turn_id, None) is None or self._file is None or self._has_jobs:
            return
        if not self._lines:
            self._drop()
        elif self._written > 4 * len(self._lines):  # a turn takes at most two lines
            kept, self._lines, self._environs, self._written = self._lines, {}, {}, 0
            os.ftruncate(self._file, 0)
            os.lseek(self._file, 0, os.SEEK_SET)
            self.remember(kept)

    def keep_jobs(self, session_id: str, state: Any, descriptors: list[int]) -> None:
        """Closes the descriptors."""
        self._has_jobs = True
        names = [f"{session_id}-{index}" for index in range(len(descriptors))]
        self._write([_Jobs(session_id, state, names)], dict(zip(names, descriptors, strict=True)))
        for descriptor in descriptors:
            os.close(descriptor)

    def dismiss(self) -> None:
        """Leave nothing for the next daemon, whatever comes after this."""
        self._drop()
        self._carrier = None

    def _drop(self) -> None:
        if self._carrier and self._file is not None:
            self._carrier.dismiss()
            os.close(self._file)
        self._file, self._written, self._lines, self._environs = None, 0, {}, {}

    def _write(self, items: Iterable[_Environ | _Caller | _Jobs], descriptors: Mapping[str, int] = {}) -> None:
        if self._carrier is None or not (lines := [msgspec.json.encode(item) + b"\n" for item in items]):
            return
        try:
            if self._file is None:
                with open(memory_file("turnd-handover"), "wb") as new:
                    self._carrier.keep(STATE, new.fileno())
                    self._file = os.dup(new.fileno())
            for name, descriptor in descriptors.items():
                self._carrier.keep(name, descriptor)
            with open(self._file, "wb", closefd=False) as file:
                file.writelines(lines)
            self._written += len(lines)
        except OSError as error:  # such a turn waits for its client, and such a job ends
            structlog.get_logger().error("cannot keep state for the next daemon", error=str(error))
            self._lines, self._environs = {}, {}  # so that a restart tries them again
