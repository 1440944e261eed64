"""How far a turn has come: a fold over its events, so one read back after a crash is as good as a live one."""

from msgspec.structs import replace

from protocol import events
from protocol.content import Mode
from protocol.events import Event, Failure, Spent, TurnEnded, TurnParked
from sessions.store.log import Entry

Ending = TurnEnded | TurnParked


class Progress:
    def __init__(self) -> None:
        self.mode: Mode | None = None  # known once it has started
        self.is_resumable = True  # nothing was under way when the last event was written
        self.steps = 0
        self.goal_rounds = 0
        self.steered = False  # a message waits for the next step
        self.mid_reply = False
        self.spent: Spent | None = None
        self.requests: dict[str, Entry] = {}  # the open ones
        self.calls: dict[str, str] = {}  # the open ones, with their output if they were cut short
        self._actions: dict[str, None] = {}

    def note(self, entry: Entry) -> None:
        match event := entry.event:
            case events.Text() | events.Thought():
                self.mid_reply = True
            case events.ReplyEnded():
                self.mid_reply = False
                self.steps += 1
            case events.Usage(tokens=more):
                had = self.spent or Spent(cost=0)
                cost = None if had.cost is None or event.cost is None else had.cost + event.cost
                self.spent = Spent(had.input + more.input, had.output + more.output, had.cached + more.cached, cost)
            case events.TurnStarted():
                self.mode, self.is_resumable = event.mode, False
            case events.CallStarted():
                self.calls[event.call_id] = ""
            case events.CallEnded():
                self.calls.pop(event.call_id, None)
            case events.ActionStarted():
                self._actions[event.action.id] = None
            case events.ActionEnded():
                self._actions.pop(event.action_id, None)
            case events.RequestOpened():
                self.requests[event.request_id] = entry
            case events.RequestClosed():
                self.requests.pop(event.request_id, None)
            case events.TurnSteered() | events.SteeringTaken():
                self.steered = isinstance(event, events.TurnSteered)
            case events.GoalJudged():
                self.goal_rounds += 1
            case events.TurnParked():
                self.is_resumable = True

    def last_events(self, ending: Ending) -> list[Event]:
        """What closes all that the turn has open, then the ending itself. They are committed together."""
        return [
            *(events.RequestClosed(request_id) for request_id in self.requests),
            *(events.ActionEnded(action_id, "interrupted", failed=True) for action_id in self._actions),
            *(events.CallEnded(call_id, output, _why_cut(ending)) for call_id, output in self.calls.items()),
            replace(ending, usage=self.spent) if isinstance(ending, TurnEnded) else ending,
        ]


def interrupted(message: str) -> TurnEnded:
    return TurnEnded("interrupted", Failure("interrupted", message))


def _why_cut(ending: Ending) -> Failure:
    caution = "Some of its effects may have happened: check before repeating them."
    if isinstance(ending, TurnParked):
        return Failure("interrupted", f"The daemon restarted while this ran. {caution}")
    if ending.error is None:
        return Failure("cancelled", f"Interrupted: the user cancelled the turn. {caution}")
    return Failure(ending.error.kind, f"Interrupted: {ending.error.message} {caution}")
