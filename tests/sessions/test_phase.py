"""A real turn and its log, against a model that knows nothing of the table."""

from typing import get_args

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from protocol import events
from protocol.content import TextBlock
from sessions.caller import Caller
from sessions.session import Session
from sessions.store.store import Store
from sessions.turns import phase
from sessions.turns.turn import Fenced, Turn
from tests.sessions.test_store import new_log

ENDINGS = st.sampled_from([events.TurnEnded("cancelled"), events.TurnEnded("failed"), events.TurnParked()])


def test_every_phase_is_reached_and_can_end():
    assert set(phase.MOVES) == set(get_args(phase.Phase))
    assert {to for moves in phase.MOVES.values() for to in moves.values()} == set(phase.MOVES) - {"queued"}
    assert [name for name in phase.MOVES if not phase.allows(name, "end")] == ["ended"]
    with pytest.raises(phase.IllegalMove, match="ended cannot launch"):
        phase.after("ended", "launch")


class TurnMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store = Store(":memory:")
        self.log = new_log(self.store)
        [entry] = self.log.append("turn", events.TurnQueued([TextBlock("go")]))
        self.turn = Turn(Session(self.store, self.log._record, self.log), entry, Caller())
        self.has_task = self.begun = self.was_parked = self.mid_reply = False
        self.told = self.ended = None
        self.open = []

    def teardown(self):
        self.store.database.close()

    @rule()
    def launch(self):
        is_ready = not self.has_task and not self.ended
        assert self.turn.launch() == is_ready
        if is_ready:
            self.has_task, self.begun, self.told = True, False, None

    @precondition(lambda self: self.has_task and not self.begun)
    @rule()
    def begin(self):
        self.turn.begin("ask")
        self.begun = True

    @rule(event=st.sampled_from([events.Text("a"), events.ReplyEnded("m/m")]))
    def stream(self, event):
        if self.has_task:
            self.turn.emit(event)
            self.mid_reply = isinstance(event, events.Text)
        else:
            with pytest.raises(Fenced):
                self.turn.emit(event)

    @precondition(lambda self: self.has_task and self.begun)
    @rule()
    def ask(self):
        self.open.append(f"request{self.log.seq}")
        self.turn.emit(events.RequestOpened(self.open[-1], question="?"))

    @precondition(lambda self: self.open)
    @rule()
    def answer(self):
        self.turn.answer(self.open.pop(0), "yes", None)

    @precondition(lambda self: self.has_task)
    @rule(ending=ENDINGS)
    def stop(self, ending):
        assert self.turn.stop(ending) == (self.told is None)
        self.told = self.told if isinstance(self.told, events.TurnEnded) else ending

    @precondition(lambda self: self.has_task)
    @rule()
    def task_returns(self):
        assert self.turn.finish(events.TurnEnded("completed"))
        self.turn.commit()
        ending, self.has_task, self.open = self.told or events.TurnEnded("completed"), False, []
        if isinstance(ending, events.TurnEnded):
            self.ended = ending.status
        elif self.mid_reply:
            self.ended = "interrupted"
        self.was_parked = True

    @precondition(lambda self: not self.has_task)
    @rule()
    def cancel_without_a_task(self):
        assert not self.turn.stop(events.TurnEnded("cancelled"))
        assert self.turn.finish(events.TurnEnded("cancelled")) == (self.ended is None)
        if self.ended is None:
            self.turn.commit()
            self.ended = "cancelled"

    @invariant()
    def the_phase_is_what_the_facts_say(self):
        if not self.has_task:
            expected = "ended" if self.ended else "parked" if self.was_parked else "queued"
        else:
            expected = "stopping" if self.told else "waiting" if self.open else "running" if self.begun else "starting"
        assert self.turn.phase == expected
        assert list(self.turn.requests) == self.open

    @invariant()
    def the_log_ends_it_once_and_last(self):
        logged = [entry.event for entry in self.log.read(0)]
        endings = [event.status for event in logged if isinstance(event, events.TurnEnded)]
        assert endings == ([self.ended] if self.ended else [])
        assert not self.ended or isinstance(logged[-1], events.TurnEnded)
        assert sum(isinstance(event, events.TurnStarted) and not event.resumed for event in logged) <= 1


TestTurn = TurnMachine.TestCase
TestTurn.settings = settings(derandomize=True, deadline=None, max_examples=100, stateful_step_count=25)
