"""One turn, from admission to its end.

Invariants:
- All that is known of a turn's progress is a fold over its events (`note`), so a turn read back from the store
  after a crash can be ended or carried on like a live one.
- After `fence` the turn emits nothing, whatever its task still does.

    queued → launched → stopping → fenced with an `ending` → settled → ended

A turn may skip to fenced from any earlier state. One that is parked stays settled until the daemon exits, unless it
is cancelled meanwhile.
"""

from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

from protocol import events
from protocol.content import Mode
from protocol.events import Event, Failure, Tokens, TurnEnded, TurnParked, TurnQueued
from sessions.caller import Caller
from sessions.session import Session
from sessions.store.log import Entry, headline

if TYPE_CHECKING:
    from sessions.turns.running import TurnContext

Ending = TurnEnded | TurnParked


class Fenced(Exception):
    """A task went on after its turn had ended."""


class Turn:
    def __init__(self, session: Session, admitted: Entry, caller: Caller | None) -> None:
        assert admitted.turn_id is not None and isinstance(admitted.event, TurnQueued)
        self.session = session
        self.id = admitted.turn_id
        self.seq = admitted.seq
        self.queued = admitted.event
        self.summary = headline(admitted.event)
        self.size = len(admitted.body)
        self.caller = caller  # None while a restarted daemon waits for the client to come back
        self.parent: TurnContext | None = None  # of a task agent's turn

        self.scope = trio.CancelScope()
        self.launched = False
        self.stopping: Ending | None = None  # how it is to end, once something has told it to stop
        self.ending: Ending | None = None
        self.settled = trio.Event()  # the ending is committed, or the first attempt at that has failed
        self.ended = trio.Event()  # `turn.ended` is committed
        self.store_failure: str | None = None

        self.mode: Mode | None = None  # known once it has started
        self.parked = False  # it had started, and is to be carried on
        self.steps = 0
        self.goal_rounds = 0
        self.steered = False  # a message waits for the next step
        self.mid_reply = False
        self.tokens: Tokens | None = None
        self.partial_output = ""
        self._open_call: str | None = None
        self._open_actions: dict[str, None] = {}
        self._open_requests: dict[str, None] = {}

    @property
    def talks_to_model(self) -> bool:
        return self.queued.prompt is not None and self.queued.command is None

    def why_it_cannot_park(self) -> str | None:
        """A parked turn is carried on by asking the model again, which must repeat nothing."""
        if self.mid_reply:
            return "in the middle of a reply, which had outlasted turns.drain_ms"
        if self.parent is not None or (self.queued.code is not None and self.mode is not None):
            return "before this had finished"
        return None

    def check_fence(self) -> None:
        if self.ending is not None:
            raise Fenced

    def emit(self, event: Event) -> Entry:
        self.check_fence()
        [entry] = self.session.log.append(self.id, event)
        self.note(event)
        return entry

    def note(self, event: Event) -> None:
        match event:
            case events.Text() | events.Thought():
                self.mid_reply = True
            case events.ReplyEnded():
                self.mid_reply = False
                self.steps += 1
            case events.Usage(tokens=more):
                so_far = self.tokens or Tokens()
                self.tokens = Tokens(
                    so_far.input + more.input, so_far.output + more.output, so_far.cached + more.cached
                )
            case events.TurnStarted():
                self.mode, self.parked = event.mode, False
            case events.CallStarted():
                self._open_call = event.call_id
            case events.CallEnded():
                self._open_call = None
            case events.ActionStarted():
                self._open_actions[event.action.id] = None
            case events.ActionEnded():
                self._open_actions.pop(event.action_id, None)
            case events.RequestOpened():
                self._open_requests[event.request_id] = None
            case events.RequestClosed():
                self._open_requests.pop(event.request_id, None)
            case events.TurnSteered() | events.SteeringTaken():
                self.steered = isinstance(event, events.TurnSteered)
            case events.GoalJudged():
                self.goal_rounds += 1
            case events.TurnParked():
                self.parked = self.mode is not None

    def fence(self, ending: Ending) -> None:
        self.ending = ending
        self.scope.cancel()
        for request_id in self._open_requests:
            self.session.requests.pop(request_id, None)

    def commit_ending(self) -> None:
        assert self.ending is not None
        for entry in self.session.log.append(self.id, *self.last_events(self.ending)):
            self.note(entry.event)

    def last_events(self, ending: Ending) -> list[Event]:
        """What closes all that the turn has open, then the ending itself. They are committed together."""
        closing: list[Event] = [events.RequestClosed(request_id) for request_id in self._open_requests]
        closing += [events.ActionEnded(action_id, "interrupted", failed=True) for action_id in self._open_actions]
        if self._open_call is not None:
            closing.append(events.CallEnded(self._open_call, self.partial_output, _why_call_was_cut(ending)))
        return [*closing, replace(ending, usage=self.tokens) if isinstance(ending, TurnEnded) else ending]


def _why_call_was_cut(ending: Ending) -> Failure:
    caution = "Some of its effects may have happened: check before repeating them."
    if isinstance(ending, TurnParked):
        return Failure("interrupted", f"The daemon restarted while this ran. {caution}")
    if ending.error is None:
        return Failure("cancelled", f"Interrupted: the user cancelled the turn. {caution}")
    return Failure(ending.error.kind, f"Interrupted: {ending.error.message} {caution}")
