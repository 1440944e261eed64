"""The shapes of ACP's `session/update` payloads, and the words for what turnd itself has to say."""

import time
from typing import Any, Final

from protocol import events
from protocol.content import TextBlock
from protocol.events import Event, FileStat
from protocol.markdown import fenced
from sessions.tools.clipping import clip

Update = dict[str, Any]
OUTPUT_CHARACTERS = 30_000
MOST_NAMED = 20
WAITS: Final = {
    "job": "Waiting for job {}",
    "time": "Waiting",
    "rate_limit": "Waiting out a rate limit",
    "outage": "Waiting out the provider's outage",
}


def dig(value: Any, *keys: str) -> Any:
    """A field of what a client sent, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def content(text: str) -> dict[str, Any]:
    return {"type": "content", "content": TextBlock(text)}


def output(text: str, language: str = "") -> dict[str, Any]:
    return content(fenced(clip(text, OUTPUT_CHARACTERS), language))


def message(message_id: str, text: str) -> Update:
    return {"sessionUpdate": "agent_message_chunk", "messageId": message_id, "content": TextBlock(text)}


def echo(message_id: str, event: events.TurnQueued | events.TurnSteered) -> list[Update]:
    blocks = event.prompt or [TextBlock(fenced(getattr(event, "code", None) or "", "js"))]
    updates, follows_text = [], False
    for block in blocks:
        # An editor joins a message's chunks as they come, and the model got a line end between two texts.
        shown = TextBlock("\n" + block.text) if follows_text and isinstance(block, TextBlock) else block
        updates.append({"sessionUpdate": "user_message_chunk", "messageId": message_id, "content": shown})
        follows_text = isinstance(block, TextBlock)
    return updates


def plan(event: events.PlanUpdated) -> Update:
    steps = [{"content": step.content, "status": step.status, "priority": "medium"} for step in event.entries]
    return {"sessionUpdate": "plan", "entries": steps}


def compaction(compaction_id: str, summary: str, *, is_understood: bool) -> Update:
    if is_understood:
        update = {"sessionUpdate": "compaction_update", "compactionId": compaction_id, "summary": [TextBlock(summary)]}
    else:
        update = {"sessionUpdate": "tool_call", "toolCallId": compaction_id, "content": [content(summary)]}
        update |= {"title": "Compact the conversation", "kind": "think"}
    return {**update, "status": "completed"}


def changed_files(files: list[FileStat]) -> str:
    named = ", ".join(f"{file.path} +{file.added} -{file.removed}" for file in files[:MOST_NAMED])
    return named + f", and {len(files) - MOST_NAMED} more" * (len(files) > MOST_NAMED)


def remark_for(event: Event, *, is_past: bool) -> str | None:
    match event:
        case events.Notice():
            return event.text
        case events.GoalJudged():
            return f"Goal {event.verdict.replace('_', ' ')}: {event.reason}"
        case events.Rewound():
            return f"Rewound to before turn {event.turn}: the model has forgotten it and all that came after."
        case events.ProviderRetry() if not is_past:
            return f"Retrying with {event.model} in {event.delay_ms / 1000:.1f} s: {event.reason}"
        case events.TurnWaiting() if event.on in WAITS and not is_past:
            until = f"{', at most' * (event.on == 'job')} until {_clock(event.until)}" if event.until else ""
            return WAITS[event.on].format(event.job) + until + (f": {event.reason}" if event.reason else ".")
    return None


def _clock(moment: float) -> str:
    then = time.localtime(moment)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M", then)
