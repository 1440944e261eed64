"""How far a turn has come: a fold over its events, so one read back after a crash is as good as a live one."""

from msgspec.structs import replace

from protocol import events
from protocol.content import Mode
from protocol.events import Action, Event, Failure, RequestClosed, Spent, TurnEnded, TurnParked, TurnWaiting
from sessions.store.log import Entry

Ending = TurnEnded | TurnParked
MAY_HAVE_RUN = "Some of its effects may have happened: check before repeating them."


class Progress:
    def __init__(self) -> None:
        self.mode: Mode | None = None  # known once it has started
        self.is_resumable = True  # nothing was under way when the last event was written
        self.steps = 0
        self.was_resumed = False
        self.files: list[events.FileStat] = []  # set from its checkpoints; no event has them before the last
        self.goal_rounds = 0
        self.steered = False  # a message waits for the next step
        self.mid_reply = False
        self.spent: Spent | None = None
        self.requests: dict[str, Entry] = {}  # the open ones
        self.calls: dict[str, str] = {}  # the open ones, with their output if they were cut short
        self.actions: dict[str, Action] = {}  # the open ones
        self.answered: dict[str, tuple[Action, RequestClosed]] = {}  # approvals of the open calls, by action
        self.decided: dict[str, events.HookDecided] = {}  # of the open calls
        self.prompt_taken = False
        self.allowed_hosts: set[str] = set()  # `net` rules, for which allowing once holds until the turn ends
        self.wait: TurnWaiting | None = None
        self.has_waited = False  # the open call's wait is over
        self.blocked_since: float | None = None  # when a provider first made this step wait
        self.deadline: float | None = None

    def note(self, entry: Entry) -> None:
        match event := entry.event:
            case events.Text() | events.Thought():
                self.mid_reply = True
            case events.ReplyEnded():
                self.mid_reply, self.blocked_since = False, None
                self.steps += 1
            case events.ProviderRetry():  # at most a thought had come
                self.mid_reply = False
            case events.TurnWaiting():
                self.wait, self.is_resumable, self.mid_reply = event, True, False
                if event.on in ("rate_limit", "outage"):
                    self.blocked_since = self.blocked_since or event.since
            case events.Usage(tokens=more):
                had = self.spent or Spent(cost=0)
                cost = None if had.cost is None or event.cost is None else had.cost + event.cost
                self.spent = Spent(had.input + more.input, had.output + more.output, had.cached + more.cached, cost)
            case events.TurnStarted():
                self.was_resumed = event.resumed
                self.has_waited = self.wait is not None and self.wait.on in ("job", "time")
                self.mode, self.is_resumable, self.wait, self.deadline = event.mode, False, None, event.deadline
            case events.ModeSwitched():
                self.mode = event.mode
            case events.CallStarted():
                self.calls[event.call_id] = ""
            case events.CallEnded():
                self.calls.pop(event.call_id, None)
                self.decided.pop(event.call_id, None)
                self.has_waited = False
                if not self.calls:
                    self.answered.clear()
            case events.ActionStarted():
                self.actions[event.action.id] = event.action
            case events.ActionEnded():
                self.actions.pop(event.action_id, None)
            case events.RequestOpened():
                self.requests[event.request_id] = entry
            case events.RequestClosed():
                opened = self.requests.pop(event.request_id, None)
                if opened and isinstance(opened.event, events.RequestOpened) and (action := opened.event.action):
                    self.answered[action.id] = action, event
                    if event.answer == "allow_once":
                        self.allowed_hosts.update(rule for rule in opened.event.rules if rule.startswith("net("))
                self.deadline = event.deadline or self.deadline
            case events.TurnSteered() | events.SteeringTaken():
                self.steered = isinstance(event, events.TurnSteered)
            case events.PromptTaken():
                self.prompt_taken = True
            case events.HookDecided():
                self.decided[event.call_id] = event
            case events.GoalJudged():
                self.goal_rounds += 1
            case events.TurnParked():
                self.is_resumable = True

    def last_events(self, ending: Ending, deadline: float | None = None) -> list[Event]:
        """What closes all that the turn has open, then the ending itself. They are committed together."""
        if self.wait is None:
            why = _why_cut(ending, MAY_HAVE_RUN)
        else:
            why = _why_cut(ending, "Nothing of it had run." if self.wait.on == "person" else "It was only waiting.")
        return [
            *(events.RequestClosed(request_id, deadline=deadline) for request_id in self.requests),
            *(events.ActionEnded(action_id, "interrupted", failed=True) for action_id in self.actions),
            *(events.CallEnded(call_id, output, why) for call_id, output in self.calls.items()),
            replace(ending, files=self.files, usage=self.spent) if isinstance(ending, TurnEnded) else ending,
        ]


def interrupted(message: str) -> TurnEnded:
    return TurnEnded("interrupted", Failure("interrupted", message))


def _why_cut(ending: Ending, caution: str) -> Failure:
    if isinstance(ending, TurnParked):
        return Failure("interrupted", f"The daemon restarted while this ran. {caution}")
    if ending.error is None:
        return Failure("cancelled", f"Interrupted: the user cancelled the turn. {caution}")
    return Failure(ending.error.kind, f"Interrupted: {ending.error.message} {caution}")
