"""The conversation as the model sees it: an incremental fold over the session's log.

Invariants, however a turn ended:
- Every tool call is followed by exactly one result, with nothing in between.
- A reply that was cut short keeps its text, and nothing else.
- Messages are only appended, so that providers' caches hit. The exceptions are few and large: dropping old results,
  compaction, and a rewind.
"""

from bisect import bisect_left

import msgspec
import trio

from protocol import events
from protocol.content import Block, ImageBlock, Mode, ResourceLink, TextBlock
from sessions.providers.messages import AssistantMessage, Image, Message, ToolResult, UserMessage
from sessions.providers.sizes import estimate_tokens
from sessions.store.log import Entry, Log
from sessions.tools.clipping import clip

IMAGE_TOKENS = 1_500
EVAL_CHARACTERS = 2_000
SHORT_RESULT_TOKENS = 100
DROPPED = "(This old result was dropped to save context. Read or run it again if you need it.)"
NOT_RUN = "Error (interrupted): the turn was interrupted before this call ran."

MODE_NOTES: dict[Mode, str] = {
    "plan": "you can only read. Investigate, then propose a plan",
    "ask": "reads in the workspace are free, and the user is asked about the rest",
    "auto": "edits in the workspace are free, and so are commands, in a jail: it has a private home and /tmp and one "
    "loopback for the session, and writes only there and in the workspace. Package managers and other HTTP clients "
    "work (the user is asked once per host; give a browser on localhost --no-proxy-server), and so does local git. "
    "For anything else (push, ssh, sudo, docker) pass "
    "unjailed: true, which asks the user",
    "yolo": "nothing asks for approval, so take care with what cannot be undone",
}


def tokens_of(message: Message) -> int:
    match message:
        case UserMessage(parts):
            texts = [part for part in parts if isinstance(part, str)]
            images = len(parts) - len(texts)
        case AssistantMessage():
            images, texts = 0, [message.text, *(call.arguments for call in message.calls)]
        case ToolResult():
            images, texts = len(message.images), [message.output]
    return images * IMAGE_TOKENS + estimate_tokens(texts)


def _droppable_tokens(message: Message, tokens: int) -> int:
    return tokens if isinstance(message, ToolResult) and tokens > SHORT_RESULT_TOKENS else 0


def result_text(ended: events.CallEnded) -> str:
    if ended.error and ended.error.kind == "tool":  # a direct call words its own failure
        return ended.error.message
    error = f"Error ({ended.error.kind}): {ended.error.message}" if ended.error else ""
    return "\n".join(filter(None, (ended.output, error))) or "(no output)"


def _part(block: Block) -> str | Image:
    if isinstance(block, TextBlock):
        return block.text
    if isinstance(block, ImageBlock):
        return Image(block.mime_type, block.data)
    if isinstance(block, ResourceLink):
        return f"[{block.name}]({block.uri})"
    resource = block.resource
    if resource.text is not None:
        return f"<attachment uri={resource.uri!r}>\n{resource.text}\n</attachment>"
    if resource.blob is not None and (resource.mime_type or "").startswith("image/"):
        return Image(resource.mime_type or "", resource.blob)
    return f"[binary attachment, not shown: {resource.uri}]"


def _mode_note(mode: Mode) -> str:
    return f"The mode is now {mode}: {MODE_NOTES[mode]}."


def _aside(text: str) -> str:
    return f"<turnd>{text}</turnd>"


class History:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._rewound: list[tuple[int, int]] = []  # the turns queued between each pair of seqs are left out
        self._start_over()

    def _start_over(self) -> None:
        self._cursor = 0
        self._left_out: set[str] = set()
        self.result_tokens = 0  # in results that could be dropped
        self.reminders: set[str] = set()  # what the model has been told, and still sees
        self.messages: list[Message] = []
        self._seqs: list[int] = []  # of the event that completed each message
        self._sizes: list[int] = []  # of each, in tokens: estimating reads the whole text, so it is done once
        self.tokens = 0  # as the provider last counted, plus an estimate for what came after
        self.compacted_call_ids: set[str] = set()  # new calls must not reuse them
        self._queued: dict[str | None, events.TurnQueued] = {}
        self._turn_id: str | None = None
        self._prompt = (0, 0)  # the index of the latest prompt's message, and how many of its parts the user wrote
        self._eval_code: str | None = None
        self._mode: Mode | None = None
        self._situation: str | None = None
        self._text: list[str] = []
        self._thought: list[str] = []
        self.unanswered: dict[str, events.ToolCall] = {}
        self._asides: list[str] = []  # held back within a reply, and while calls are unanswered
        self._steering: list[Block] = []

    async def catch_up(self) -> None:
        while self._cursor < self._log.seq and (page := self._log.read(self._cursor, merged=True)):
            for entry in page:
                self._cursor = entry.seq
                if isinstance(entry.event, events.Rewound) and (entry.event.to, entry.seq) not in self._rewound:
                    self._rewound.append((entry.event.to, entry.seq))
                    self._start_over()
                    break
                if not (self._rewound and self._is_left_out(entry)):
                    self._fold(entry)
            if self._cursor < self._log.seq:
                await trio.lowlevel.checkpoint()

    def _is_left_out(self, entry: Entry) -> bool:
        """An earlier turn may have run on after a later one was queued, so turns go by id."""
        if entry.turn_id is not None and not isinstance(entry.event, events.TurnQueued):
            return entry.turn_id in self._left_out
        if (is_within := any(start <= entry.seq < end for start, end in self._rewound)) and entry.turn_id:
            self._left_out.add(entry.turn_id)
        return is_within

    def droppable(self, kept_tokens: float) -> tuple[int, int]:
        """The seq before which results could be dropped, with this much of the end kept, and the tokens saved."""
        index = len(self.messages)
        while index and (kept_tokens > 0 or isinstance(self.messages[index], ToolResult)):
            index -= 1
            kept_tokens -= self._sizes[index]
        saved = sum(map(_droppable_tokens, self.messages[:index], self._sizes))
        return self.seq_of_last(len(self.messages) - index), saved

    @property
    def ends_with_answer(self) -> bool:
        return bool(self.messages) and isinstance(self.messages[-1], AssistantMessage)

    @property
    def last_answer(self) -> str:
        return next((message.text for message in reversed(self.messages) if isinstance(message, AssistantMessage)), "")

    def seq_of_last(self, count: int) -> int:
        """The seq from which the last `count` messages are made, or later than all if there are none."""
        return self._seqs[-count] if count else self._cursor + 1

    def _fold(self, entry: Entry) -> None:
        match event := entry.event:
            case events.Text():
                self._text.append(event.text)
            case events.Thought():
                self._thought.append(event.text)
            case events.TurnQueued():
                self._queued[entry.turn_id] = event
            case events.TurnStarted() if entry.turn_id in self._queued:
                self._turn_id = entry.turn_id
                self._start(self._queued.pop(entry.turn_id), event.mode, event.situation)
            case events.PromptTaken() if event.replacement:
                self._replace_prompt(event.replacement)
            case events.ReplyEnded():
                text, thought = "".join(self._text), "".join(self._thought)
                self._text, self._thought = [], []
                self._add(AssistantMessage(text, thought, tuple(event.calls), event.model, event.native))
                self.unanswered = {call.id: call for call in event.calls}
                self._tell_held_back()
            case events.ProviderRetry() | events.TurnWaiting():
                self._thought = []
            case events.ModeSwitched():
                self._mode = event.mode
                self._tell(_mode_note(event.mode))
            case events.ResultsDropped():
                self._drop_results(event.before)
            case events.Usage() if not event.side and event.tokens.input:
                self.tokens = event.tokens.input + event.tokens.output
            case events.CallEnded():
                self._take_result(event)
            case events.TurnSteered():
                self._steering += event.prompt
            case events.SteeringTaken():
                self._take_steering()
            case events.Reminder():
                self._tell(event.text)
                self.reminders.add(event.text)
            case events.GoalJudged(verdict="not_yet"):
                self._tell(f"The goal is not met yet: {event.reason}")
            case events.Compacted():
                self._compact(event)
            case events.TurnParked():
                self._settle()
            case events.TurnEnded():
                self._end(entry.turn_id)

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self._seqs.append(self._cursor)
        self._sizes.append(tokens := tokens_of(message))
        self.tokens += tokens
        self.result_tokens += _droppable_tokens(message, tokens)

    def _put(self, index: int, message: Message) -> None:
        self.messages[index], self._sizes[index] = message, tokens_of(message)

    def _drop_results(self, before: int) -> None:
        for index, message in enumerate(self.messages[: bisect_left(self._seqs, before)]):
            if isinstance(message, ToolResult) and (tokens := _droppable_tokens(message, self._sizes[index])):
                self._put(index, ToolResult(message.call_id, DROPPED, message.failed))
                self.tokens, self.result_tokens = self.tokens - tokens, self.result_tokens - tokens

    def _tell(self, text: str) -> None:
        if self.unanswered or self._text:
            self._asides.append(text)
        else:
            self._add(UserMessage((_aside(text),)))

    def _start(self, queued: events.TurnQueued, mode: Mode, situation: str | None) -> None:
        self._eval_code = queued.code
        if queued.prompt is None or queued.command:
            return
        parts = [_part(block) for block in queued.prompt]
        if queued.goal:
            parts.append(_aside(f"Keep working until this holds: {queued.goal}"))
        if queued.output_schema is not None:
            schema = msgspec.json.encode(queued.output_schema).decode()
            parts.append(_aside(f"Your last message must be JSON alone, and meet this JSON Schema: {schema}"))
        # Said here and not in the system prompt, where a change would cost the whole cached prefix.
        if mode != (self._mode or "ask"):
            parts.append(_aside(_mode_note(mode)))
        if situation and situation != self._situation:
            parts.append(_aside(situation))
        self._mode, self._situation = mode, situation
        self._prompt = len(self.messages), len(queued.prompt)
        self._add(UserMessage(tuple(parts)))

    def _replace_prompt(self, prompt: list[Block]) -> None:
        """It comes before the turn's first request, so no cache has seen the message."""
        index, written = self._prompt
        old = self.messages[index]
        assert isinstance(old, UserMessage)
        self.tokens -= self._sizes[index]
        self._put(index, UserMessage((*map(_part, prompt), *old.parts[written:])))
        self.tokens += self._sizes[index]

    def _take_result(self, ended: events.CallEnded) -> None:
        if ended.call_id in self.unanswered:
            images = tuple(Image(image.mime_type, image.data) for image in ended.images)
            self._answer(ToolResult(ended.call_id, result_text(ended), ended.error is not None, images))
        elif self._eval_code is not None:
            code, result = clip(self._eval_code, EVAL_CHARACTERS), clip(result_text(ended), EVAL_CHARACTERS)
            self._tell(f"The user ran this in your sandbox:\n{code}\nResult:\n{result}")

    def _answer(self, result: ToolResult) -> None:
        del self.unanswered[result.call_id]
        self._add(result)
        self._tell_held_back()

    def _tell_held_back(self) -> None:
        asides, self._asides = self._asides, []
        for text in asides:
            self._tell(text)

    def _take_steering(self) -> None:
        if self._steering:
            self._add(UserMessage(tuple(map(_part, self._steering))))
            self._steering = []

    def _settle(self) -> None:
        for call_id in list(self.unanswered):
            self._answer(ToolResult(call_id, NOT_RUN, failed=True))
        if (partial := "".join(self._text)).strip():
            self._add(AssistantMessage(partial))
        self._text, self._thought = [], []
        self._tell_held_back()

    def _end(self, turn_id: str | None) -> None:
        if self._queued.pop(turn_id, None) and self._turn_id is not None:
            return  # cancelled in the queue, behind a turn that still runs
        self._turn_id = None
        self._settle()
        self._take_steering()

    def _compact(self, event: events.Compacted) -> None:
        by_count = event.kept_from is None
        dropped = len(self.messages) - event.kept if by_count else bisect_left(self._seqs, event.kept_from or 0)
        while dropped < len(self.messages) and isinstance(self.messages[dropped], ToolResult):
            dropped += 1  # one event can complete several messages, and a result must not outlive its call
        self.compacted_call_ids.update(m.call_id for m in self.messages[:dropped] if isinstance(m, ToolResult))
        summary = UserMessage((_aside(f"The conversation so far, summarised:\n{event.summary}"),))
        self.messages, self._seqs = [summary, *self.messages[dropped:]], [0, *self._seqs[dropped:]]
        self._sizes = [tokens_of(summary), *self._sizes[dropped:]]
        self.tokens = sum(self._sizes)
        self.result_tokens = sum(map(_droppable_tokens, self.messages, self._sizes))
        self.reminders = set()
        facts = [self._situation, None if self._mode in (None, "ask") else f"The mode is {self._mode}."]
        self._put(0, UserMessage((*summary.parts, *(_aside(fact) for fact in facts if fact))))
