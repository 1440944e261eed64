"""The conversation as the model sees it: an incremental fold over the session's log.

Invariants, however a turn ended:
- Every tool call is followed by exactly one result, with nothing in between.
- A reply that was cut short keeps its text, and nothing else.
- Messages are only appended, so that providers' caches hit. Compaction is the one exception.
"""

from bisect import bisect_left

import trio

from protocol import events
from protocol.content import Block, ImageBlock, Mode, ResourceLink, TextBlock
from sessions.providers.messages import AssistantMessage, Image, Message, ToolResult, UserMessage
from sessions.store.log import Entry, Log
from sessions.tools.clipping import clip

CHARACTERS_PER_TOKEN = 3.5  # code is denser than prose, and an estimate that is too low overflows
IMAGE_TOKENS = 1_500
EVAL_CHARACTERS = 2_000
NOT_RUN = "Error (interrupted): the turn was interrupted before this call ran."

MODE_NOTES: dict[Mode, str] = {
    "plan": "you can only read. Investigate, then propose a plan",
    "ask": "reads in the workspace are free, and the user is asked about the rest",
    "auto": "edits in the workspace are free, and so are commands, in a jail with no network and a read-only .git. "
    "For one that needs more, such as a commit or an install, pass {unjailed: true}, which asks the user",
    "yolo": "nothing asks for approval, so take care with what cannot be undone",
}


def estimate_tokens(message: Message) -> int:
    match message:
        case UserMessage(parts):
            images = sum(isinstance(part, Image) for part in parts)
            characters = sum(len(part) for part in parts if isinstance(part, str))
        case AssistantMessage():
            images, characters = 0, len(message.text) + sum(len(call.arguments) for call in message.calls)
        case ToolResult():
            images, characters = 0, len(message.output)
    return 4 + images * IMAGE_TOKENS + int(characters / CHARACTERS_PER_TOKEN)


def result_text(ended: events.CallEnded) -> str:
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


def _aside(text: str) -> str:
    return f"<turnd>{text}</turnd>"


class History:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._cursor = 0
        self.messages: list[Message] = []
        self._seqs: list[int] = []  # of the event that completed each message
        self.tokens = 0  # as the provider last counted, plus an estimate for what came after
        self.compacted_call_ids: set[str] = set()  # new calls must not reuse them
        self._queued: dict[str | None, events.TurnQueued] = {}
        self._turn_id: str | None = None
        self._eval_code: str | None = None
        self._mode: Mode | None = None
        self._text: list[str] = []
        self._thought: list[str] = []
        self._unanswered: list[str] = []  # ids of calls
        self._asides: list[str] = []  # held back while calls are unanswered
        self._steering: list[Block] = []

    async def catch_up(self) -> None:
        while self._cursor < self._log.seq:
            page = self._log.read(self._cursor, merged=True)
            for entry in page:
                self._cursor = entry.seq
                self._fold(entry)
            if self._cursor < self._log.seq:
                await trio.lowlevel.checkpoint()

    @property
    def ends_with_answer(self) -> bool:
        return bool(self.messages) and isinstance(self.messages[-1], AssistantMessage)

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
                self._start(self._queued.pop(entry.turn_id), event.mode)
            case events.ReplyEnded():
                text, thought = "".join(self._text), "".join(self._thought)
                self._text, self._thought = [], []
                self._add(AssistantMessage(text, thought, tuple(event.calls), event.model, event.native))
                self._unanswered = [call.id for call in event.calls]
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
        self.tokens += estimate_tokens(message)

    def _tell(self, text: str) -> None:
        if self._unanswered:
            self._asides.append(text)
        else:
            self._add(UserMessage((_aside(text),)))

    def _start(self, queued: events.TurnQueued, mode: Mode) -> None:
        self._eval_code = queued.code
        if queued.prompt is None or queued.command:
            return
        parts = [_part(block) for block in queued.prompt]
        if queued.goal:
            parts.append(_aside(f"Keep working until this holds: {queued.goal}"))
        # Said here and not in the system prompt, where a change would cost the whole cached prefix.
        if mode != (self._mode or "ask"):
            parts.append(_aside(f"The mode is now {mode}: {MODE_NOTES[mode]}."))
        self._mode = mode
        self._add(UserMessage(tuple(parts)))

    def _take_result(self, ended: events.CallEnded) -> None:
        if ended.call_id in self._unanswered:
            self._answer(ToolResult(ended.call_id, result_text(ended), failed=ended.error is not None))
        elif self._eval_code is not None:
            code, result = clip(self._eval_code, EVAL_CHARACTERS), clip(result_text(ended), EVAL_CHARACTERS)
            self._tell(f"The user ran this in your sandbox:\n{code}\nResult:\n{result}")

    def _answer(self, result: ToolResult) -> None:
        self._unanswered.remove(result.call_id)
        self._add(result)
        asides, self._asides = self._asides, []
        for text in asides:
            self._tell(text)

    def _take_steering(self) -> None:
        if self._steering:
            self._add(UserMessage(tuple(map(_part, self._steering))))
            self._steering = []

    def _settle(self) -> None:
        for call_id in list(self._unanswered):
            self._answer(ToolResult(call_id, NOT_RUN, failed=True))
        if (partial := "".join(self._text)).strip():
            self._add(AssistantMessage(partial))
        self._text, self._thought = [], []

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
        self.tokens = sum(map(estimate_tokens, self.messages))
        if self._mode not in (None, "ask"):
            self.messages[0] = UserMessage((*summary.parts, _aside(f"The mode is {self._mode}.")))
