"""One turn, from admission to its end. It owns its phase: others ask, and it moves."""

import time
from collections.abc import Callable

import trio
from msgspec.structs import replace

from protocol import events
from protocol.content import Mode
from protocol.errors import INVALID_PARAMS, RpcError
from protocol.events import Action, Event, RequestClosed, RequestOpened, TurnEnded, TurnParked, TurnQueued, TurnWaiting
from sessions.caller import Caller
from sessions.session import Session
from sessions.settings.schema import Settings
from sessions.store import StoreError
from sessions.store.log import Entry, headline
from sessions.turns.phase import ACTIVE, Move, Phase, after, allows
from sessions.turns.progress import Ending, Progress, interrupted

TASK_LABEL = 40
APPROVAL_ANSWERS = ("allow_once", "allow_always", "allow_project", "deny")


class Fenced(Exception):
    """A task went on after its turn had ended or been parked."""


class Turn:
    def __init__(
        self, session: Session, admitted: Entry, caller: Caller | None, parent: "tuple[Turn, Settings] | None" = None
    ) -> None:
        """A task agent's turn has a `parent`, and that turn's settings."""
        assert admitted.turn_id is not None and isinstance(admitted.event, TurnQueued)
        self.session = session
        self.id = admitted.turn_id
        self.seq = admitted.seq
        self.queued = admitted.event
        self.summary = headline(admitted.event)
        self.size = len(admitted.body)
        self.caller = caller  # None while a restarted daemon waits for the client to come back
        self.parent: Turn | None = parent[0] if parent else None
        self.inherited = parent[1] if parent else None
        self.progress = Progress()
        self.scope = trio.CancelScope()  # of its task
        self.ending: Ending | None = None  # how it is to leave its task, or how it did
        self.store_failure: str | None = None  # why that is not committed yet
        self._phase: Phase = "queued"
        self.mode: Mode | None = None  # known once it has begun
        self.deadline: float | None = None  # of `timeoutMs`, moved on by the time that people take
        self.woken_by = ""  # a message that ended its last wait early
        self._asking_since: float | None = None
        self._rung: TurnWaiting | None = None
        self._answers: dict[str, RequestClosed] = {}  # as they were given, for the tasks that wait for them
        self._changed = trio.lowlevel.ParkingLot()

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def is_active(self) -> bool:
        return self._phase in ACTIVE

    @property
    def root(self) -> "Turn":
        """The turn that the user sees."""
        return self.parent.root if self.parent else self

    @property
    def talks_to_model(self) -> bool:
        return self.queued.prompt is not None and self.queued.command is None

    @property
    def requests(self) -> dict[str, Entry]:
        return {} if self._phase == "ended" else self.progress.requests

    @property
    def wait_is_over(self) -> bool:
        wait = self.progress.wait
        if wait is None or wait is self._rung:
            return True
        return not self.requests if wait.on == "person" else wait.on in ("job", "time") and self.progress.steered

    async def until(self, condition: Callable[[], object]) -> None:
        """Return once `condition` holds. It is tried at each move, answer and failed commit."""
        while not condition():
            await self._changed.park()

    async def result(self) -> TurnEnded:
        await self.until(lambda: self._phase == "ended" or self.store_failure)
        if self.store_failure is not None:
            raise StoreError(self.store_failure)
        assert isinstance(self.ending, TurnEnded)
        return self.ending

    # Moves

    def launch(self) -> bool:
        """Whether it is ready for a task, which the caller then starts."""
        if self.caller is None or self.store_failure or not (allows(self._phase, "launch") and self.wait_is_over):
            return False
        self.scope, self.ending = trio.CancelScope(), None
        self._move("launch")
        return True

    def begin(self, mode: Mode, situation: str | None = None) -> None:
        """Also what a turn does when its wait is over."""
        self.mode = mode
        if self.deadline is None and self.queued.timeout_ms is not None:
            self.deadline = time.time() + self.queued.timeout_ms / 1000
        self.emit(events.TurnStarted(mode, self.progress.mode is not None, self.deadline, situation))
        if self._phase == "starting":  # it may have been told to stop meanwhile
            self._move("begin")

    def switch_mode(self, mode: Mode) -> None:
        """From its next call on. A turn that has not begun takes the session's mode, or its own."""
        if self.mode not in (None, mode) and self._phase != "ended":
            self.mode = mode
            self._append(events.ModeSwitched(mode))

    def read_back(self) -> None:
        """All that an earlier daemon logged for it has been noted."""
        if self.progress.mode is not None:
            self._move("park")
        self.mode, self.deadline = self.progress.mode, self.progress.deadline
        if self.requests:
            self._asking_since = min(self._opened(each).since or time.time() for each in self.requests)

    def ring(self, wait: TurnWaiting, by: str = "") -> None:
        """End this wait, if it is the one that the turn is in."""
        if wait is self.progress.wait and wait is not self._rung:
            self._rung, self.woken_by = wait, by
            self._changed.unpark_all()

    def conclude(self, ending: TurnEnded) -> TurnEnded:
        """Its work is done, and only tidying up is left: from here on it takes no message, and is not parked."""
        self.ending = self.ending or ending
        return ending

    def stop(self, ending: Ending) -> bool:
        """Tell its task to stop, and return whether that is news. An end outranks parking; the first cause stands."""
        if not isinstance(self.ending, TurnEnded):
            self.ending = ending
        if not allows(self._phase, "stop"):
            return False
        self._move("stop")
        self.scope.cancel()
        return True

    def finish(self, ending: Ending) -> bool:
        """Fence its task, and return whether there is something new to `commit`."""
        ending = self.ending or ending
        if isinstance(ending, TurnParked) and self._phase == "stopping" and (obstacle := self._cannot_park()):
            ending = interrupted(f"The daemon stopped {obstacle}.")
        move: Move = "park" if isinstance(ending, TurnParked) else "end"
        if not allows(self._phase, move):
            return False
        self.ending = ending
        self._move(move)
        self.scope.cancel()
        return True

    def commit(self) -> None:
        assert self.ending is not None
        try:
            if not self._leaves_log_open:
                self._append(*self.progress.last_events(self.ending, self._moved_deadline()))
            self.store_failure = None
        except StoreError as error:
            self.store_failure = str(error)
        self._changed.unpark_all()

    @property
    def _leaves_log_open(self) -> bool:
        """A turn that is parked in a wait stays as the log has it, with its call and its request open."""
        return isinstance(self.ending, TurnParked) and self.progress.wait is not None

    def _cannot_park(self) -> str | None:
        """A parked turn is carried on by asking the model again, which must repeat nothing."""
        if self.progress.mid_reply:
            return "in the middle of a reply, which had outlasted turns.drain_ms"
        if self.parent is not None or (self.queued.code is not None and self.progress.mode is not None):
            return "before this had finished"
        return None

    def _move(self, move: Move) -> None:
        self._phase = after(self._phase, move)
        self._changed.unpark_all()

    # Events

    def check_fence(self) -> None:
        if self._phase not in ACTIVE or self._leaves_log_open:
            raise Fenced

    def emit(self, event: Event, *together: Event) -> None:
        """A task agent's actions and usage also show in the turn that the user sees."""
        self.check_fence()
        self._append(event, *together)
        for each in (event, *together) if self.parent else ():
            if isinstance(each, events.ActionStarted):
                self.root.emit(replace(each, action=self.labelled(each.action)))
            elif isinstance(each, events.ActionOutput | events.ActionEnded):
                self.root.emit(each)
            elif isinstance(each, events.Usage):
                self.root.emit(replace(each, side=True))

    def labelled(self, action: Action) -> Action:
        """A task agent's action as the turn that the user sees has it."""
        if self.parent is None:
            return action
        return replace(action, call_id=None, task=self.summary.partition(" <turnd>")[0][:TASK_LABEL])

    def notify(self, text: str) -> None:
        """Tell the user something, in any phase but the last."""
        if self._phase == "ended":
            raise Fenced
        self._append(events.Notice(text))

    def steer(self, message: events.TurnSteered) -> None:
        self.size += len(self._append(message)[0].body)
        self._changed.unpark_all()

    def _append(self, *new: Event) -> list[Entry]:
        entries = self.session.log.append(self.id, *new, first=self.progress.note)
        if self.progress.requests and self._asking_since is None:
            self._asking_since = time.time()
            self._changed.unpark_all()
        elif not self.progress.requests and self._asking_since is not None:
            self.deadline, self._asking_since = self.progress.deadline, None
            self._changed.unpark_all()
        move: Move = "wait" if self.progress.requests or self.progress.wait else "wake"
        if allows(self._phase, move):
            self._move(move)
        return entries

    # People

    def open_request(self, opened: RequestOpened, *wait: TurnWaiting) -> None:
        """A job may ask, too, while its turn is parked in a wait."""
        if self._phase == "ended" or not (self.is_active or self.progress.wait):
            raise Fenced
        self._append(replace(opened, since=self.deadline and time.time()), *wait)

    async def answer_to(self, request_id: str) -> RequestClosed:
        try:
            await self.until(lambda: request_id not in self.requests)
        finally:
            if request_id in self.requests and self.is_active and not self._leaves_log_open:
                self.close_request(request_id)
        if request_id not in self._answers:
            raise Fenced
        return self._answers.pop(request_id)

    def answer(self, request_id: str, answer: str, reason: str | None) -> None:
        """Close an open request, and the others that the answer settles."""
        opened = self._opened(request_id)
        is_approval = opened.action is not None
        if is_approval and answer not in APPROVAL_ANSWERS:
            raise RpcError(INVALID_PARAMS, f"an approval's answer is one of {', '.join(APPROVAL_ANSWERS)}")
        granted = opened.rules if answer in ("allow_always", "allow_project") else []
        if granted:
            (self.session.grants.of_project if answer == "allow_project" else self.session.grants).add(granted)
        refusal = (reason or "the user said no") if answer == "deny" and (is_approval or reason is not None) else None
        self._answers[request_id] = self.close_request(request_id, answer, refusal)
        self._changed.unpark_all()
        for other in list(self.requests) if granted else ():
            if (rules := self._opened(other).rules) and set(rules) <= set(granted):
                self.answer(other, "allow_once", None)

    def close_request(self, request_id: str, answer: str | None = None, refusal: str | None = None) -> RequestClosed:
        """Without an answer, it is withdrawn."""
        self._append(closed := RequestClosed(request_id, answer, refusal, self._moved_deadline()))
        return closed

    def _moved_deadline(self) -> float | None:
        """By the time that the open requests have taken."""
        return self.deadline and self._asking_since and self.deadline + time.time() - self._asking_since

    def _opened(self, request_id: str) -> RequestOpened:
        opened = self.requests[request_id].event
        assert isinstance(opened, RequestOpened)
        return opened
