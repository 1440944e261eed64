"""A worker's main loop: it serves the daemon's requests in order, and each can be stopped at any point.

The fork server builds one `Worker`, and every forked copy connects it to a channel of its own.
"""

import json
import math
import os
import re
import time
from collections.abc import Callable

from sandbox import wire
from sandbox.guest import prelude
from sandbox.guest.link import Link
from sandbox.guest.origins import Origins
from sandbox.guest.quickjs import JSException, QuickJS
from sandbox.guest.rewrite import Cell, wrap

_MIB = 1 << 20
_HEARTBEAT_SECONDS = 0.1
_SHOWN_OF_LINE = 200
_SLACK_STEP, _MAX_SLACK = 2 * _MIB, 32 * _MIB
_ROOM_AFTER_RESTORE = 16 * _MIB
_THROWS_NULL = re.compile(rb"(throw|reject)\W*null")
_UNUSUAL_SYNTAX = "[This cell has unusual syntax: its declarations and last value may not be kept]\n"
_STOPPED = '{"kind":"cancelled","message":"The cell was interrupted"}'


class Worker:
    def __init__(self, glue: str) -> None:
        self._link = Link()
        self._origins = Origins()
        self._request = 0
        self._stoppable = False
        self._next_heartbeat = math.inf
        self._memory = 0
        self._floor = 0  # the least limit under which the restored variables leave room for a cell
        self._slack = 0  # granted after running out, so that a cell can still run to free a full heap
        self._kept = 0  # bytes of saved text that the guest holds on to
        self._args = ""
        self._js = QuickJS(self._should_stop)
        natives: dict[str, Callable[..., object]] = {
            "sendPart": self._send_part,
            "sendCall": self._send_call,
            "describeFunction": self._origins.describe,
            "compile": self._compile,
            "shouldStop": self._should_stop,
        }
        entry = prelude.load(self._js, glue, natives)
        self._seed, self._set_functions, self._variables = map(entry, ("seed", "setFunctions", "variables"))
        self._declare, self._start, self._step = map(entry, ("declare", "start", "step"))
        self._answer, self._report, self._finish = map(entry, ("answer", "report", "finish"))
        self._save, self._restore = map(entry, ("save", "restore"))
        self._note_cell, self._kept_bytes = map(entry, ("noteCell", "keptBytes"))
        self._js.context.gc()
        # A collection writes to every object, and so unshares the prelude: put off the first.
        self._js.gc_threshold = 4 * _MIB

    def connect(self, channel: int) -> None:
        self._link.connect(channel)
        self._seed(os.urandom(16).hex())

    def serve_next(self) -> None:
        """Wait for a frame from the daemon, and act on it."""
        link = self._link
        while not link.inbox:
            link.exchange(None)
        kind, number, payload = link.inbox.popleft()
        if kind not in wire.REQUESTS:
            self._configure(kind, number, payload)
            return
        self._request = number
        if kind == wire.EXECUTE:
            result = self._execute(payload)
        elif kind == wire.RESTORE:
            result = self._maintain(self._restore, payload.decode(errors="replace"))
            # Strings that shared their characters come back as copies, so what fitted before may not fit now.
            if (used := self._js.context.memory()["malloc_size"]) > self._memory // 2:
                self._floor = used + _ROOM_AFTER_RESTORE
        elif kind == wire.SNAPSHOT:
            result = self._maintain(self._save)
            self._kept = self._kept_bytes()
        else:
            result = self._maintain(self._variables)
        link.send(wire.DONE, number, result.encode())
        link.flush()

    def _configure(self, kind: int, number: int, payload: bytes) -> None:
        """Apply a setting. Anything else is the answer to a call of a cell that has ended."""
        if kind == wire.MEMORY:
            self._memory = number * _MIB
        elif kind == wire.FUNCTIONS:
            self._set_functions(payload.decode())
        elif kind == wire.ARGS:
            self._args = payload.decode()

    def _execute(self, code: bytes) -> str:
        """Run a cell, and return its error or null as JSON."""
        js = self._js
        args, self._args = self._args, ""
        outcome = _STOPPED
        try:
            if self._link.stopped < self._request:
                outcome = self._run(Cell(code), args)
        except JSException as error:
            if self._link.stopped < self._request:
                outcome = _failure("runtime", error)
        self._stoppable = False
        self._lift_memory_limit()
        js.recover()
        out_of_memory = outcome != "null" and json.loads(outcome)["kind"] == "memory"
        self._finish(outcome != "null", out_of_memory, outcome == _STOPPED)
        if out_of_memory:
            js.context.gc()
            self._slack = min(self._slack + _SLACK_STEP, _MAX_SLACK)
            message = f"The cell ran out of memory: the limit is {self._memory // _MIB} MiB (sandbox.memory_mb)"
            return json.dumps({"kind": "memory", "message": message})
        return outcome

    def _run(self, cell: Cell, args: str) -> str:
        js = self._js
        if self._kept:
            self._note_cell(json.dumps(cell.code.decode() if len(cell.code) <= _MIB else None))
        try:
            if not cell.well_formed:
                self._ask_engine(cell)
            files = [self._origins.add("cell", cell.body)]
            body = js.evaluate(cell.body, files[0])
            if lost := cell.lost_backslash:
                if lost.is_refused:
                    return json.dumps({"kind": "syntax", "message": lost.message})
                self._send_part(json.dumps(f"[{lost.message}]\n"))
            self._declare(b" ".join(cell.names).decode(), args)
            if cell.functions:
                files.append(self._origins.add("cell", cell.functions))
                js.evaluate(cell.functions, files[1])
        except JSException as error:
            return _failure("syntax", error, cell)
        js.context.set_memory_limit(max(self._memory, self._floor) + self._slack + self._kept)
        self._stoppable = True
        self._start(body)
        if not self._event_loop():
            return _STOPPED
        self._lift_memory_limit()
        # With no memory left for an Error, the engine throws null.
        outcome: str = self._report(" ".join(files), _THROWS_NULL.search(cell.code) is None)
        return outcome

    def _ask_engine(self, cell: Cell) -> None:
        """The parser behind the rewriting found an error. The engine has the last word, and words errors best."""
        # Code that closes its own wrapper cannot fit both of these.
        self._js.check(b"async function cell() {" + cell.code + b"\n}")
        self._js.check(wrap(cell.code))
        try:
            self._js.check(cell.body)
            self._js.check(cell.functions)
        except JSException:
            cell.body, cell.functions, cell.names = wrap(cell.code), b"", []
        self._send_part(json.dumps(_UNUSUAL_SYNTAX))

    def _event_loop(self) -> bool:
        """Run jobs, timers and answers until the cell is over. False if it was stopped."""
        link = self._link
        answers = 0
        while link.stopped < self._request:
            self._js.run_jobs()
            if (wait_ms := self._step()) is None:
                return link.stopped < self._request
            if not link.inbox and link.stopped < self._request:
                self._wait(wait_ms, answers)
            if link.inbox and link.stopped < self._request:
                kind, number, payload = link.inbox.popleft()
                if kind in (wire.RESOLVE, wire.REJECT):
                    answers += 1
                    self._answer(number, kind == wire.RESOLVE, payload.decode())
                else:
                    self._configure(kind, number, payload)
        return False

    def _wait(self, wait_ms: float, answers: int) -> None:
        link = self._link
        if not wait_ms:
            link.exchange(0)
            return
        link.send(wire.PARKED, answers)
        link.exchange(None if wait_ms == math.inf else wait_ms)
        link.send(wire.RESUMED)
        if not link.inbox:  # after an answer the daemon knows already
            link.flush()

    def _maintain(self, action: Callable[..., str], *args: str) -> str:
        """Run a request that involves no user code, and return its result or its error as JSON."""
        js = self._js
        if self._link.stopped >= self._request:
            return _STOPPED
        self._lift_memory_limit()
        # These make no cycles, and a collection cannot be interrupted.
        threshold, js.gc_threshold = js.gc_threshold, 1 << 62
        self._stoppable = True
        self._next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
        try:
            return action(*args)
        except JSException as error:
            return _failure("runtime", error)
        finally:
            self._stoppable = False
            self._next_heartbeat = math.inf
            self._origins.drop_trees()
            js.gc_threshold = threshold
            js.recover()

    def _lift_memory_limit(self) -> None:
        self._js.context.set_memory_limit(max(2 * self._memory, self._floor) + 512 * _MIB)

    def _should_stop(self) -> bool:
        if not self._stoppable:
            return False
        if (now := time.monotonic()) > self._next_heartbeat:
            self._next_heartbeat = now + _HEARTBEAT_SECONDS
            self._link.send(wire.PART, self._request)
        self._link.exchange(0)
        return self._link.stopped >= self._request

    def _send_part(self, text: str) -> None:
        self._link.send(wire.PART, self._request, text.encode())
        if self._stoppable and self._next_heartbeat == math.inf:  # a cell's log must not die with a killed worker
            self._link.flush()

    def _send_call(self, number: int, call: str) -> bool:
        payload = call.encode()
        if fits := len(payload) <= wire.MAX_PAYLOAD:
            self._link.send(wire.CALL, number, payload)
        return fits

    def _compile(self, script: str) -> object:
        """The value of a script from a snapshot, or its error as a string."""
        source = script.encode()
        try:
            return self._js.evaluate(source, self._origins.add("restored", source))
        except JSException as error:
            return str(error).partition("\n")[0]


def _failure(kind: str, error: Exception, cell: Cell | None = None) -> str:
    """An error that reached Python rather than the cell's promise, as JSON."""
    message, _, stack = str(error).partition("\n")
    if message in ("null", "InternalError: out of memory"):
        kind = "memory"
    if cell and (place := re.search(r":(\d+):\d+", stack)):
        lines = cell.code.rstrip().split(b"\n")
        number = min(int(place[1]), len(lines))
        line = lines[number - 1].decode().strip()
        if len(line) > _SHOWN_OF_LINE:  # whole words only: half a secret would not be redacted
            line = line[:_SHOWN_OF_LINE].rpartition(" ")[0]
        message += f"\n    at line {number}: {line}\n{cell.hint()}"
    return json.dumps({"kind": kind, "message": message.rstrip()})
