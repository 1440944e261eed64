"""A session's events as a Markdown document, in one pass."""

import time
from collections.abc import Iterable, Iterator

from daemon.cli.display.renderer import diff_lines, remark_on, subject_of, target_of
from daemon.cli.output import one_line
from protocol.client import Json
from protocol.markdown import code_span, fenced

BRIEF_LINES = 12  # of each block of code or output


def markdown(opened: Json, events: Iterable[Json], *, brief: bool) -> Iterator[str]:
    """The document in pieces. A prompt is placed where its turn starts, not where it was queued."""
    yield _heading(opened)
    queued: dict[str, Json] = {}
    mid_reply = False
    cell_error = None
    is_direct = False  # of the latest call
    for event in events:
        if event["type"] == "turn.queued":
            queued[event["turnId"]] = event
        elif event["type"] == "text":
            yield event["text"]
            mid_reply = True
        else:
            if event["type"] == "call.started":
                is_direct = "tool" in event
            is_repeat = event["type"] == "turn.ended" and cell_error and event.get("error") == cell_error
            cell_error = event.get("error") if event["type"] == "call.ended" else None
            blocks = [] if is_repeat else list(_blocks(event, brief, is_direct))
            if request := queued.pop(event.get("turnId", ""), None):
                blocks.insert(0, _request(request, answered=event["type"] != "turn.ended"))
            if mid_reply and (blocks or event["type"] in ("reply.ended", "turn.ended")):
                yield "\n\n"
                mid_reply = False
            yield from (block + "\n\n" for block in blocks)
    if mid_reply:
        yield "\n\n"
    for request in queued.values():
        yield _request(request, answered=False) + "\n\n*Queued.*\n\n"


def _heading(opened: Json) -> str:
    session = opened["session"]
    facts = {
        "Session": session["sessionId"],
        "Name": session["name"],
        "Workspace": session["workspace"],
        "Model": opened["model"],
        "Mode": opened["mode"],
        "Created": time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(session["createdAt"])),
    }
    title = one_line(session["title"] or session["name"] or "Untitled session")
    return (
        f"# {title}\n\n" + "".join(f"- {name}: {code_span(value)}\n" for name, value in facts.items() if value) + "\n"
    )


def _request(queued: Json, *, answered: bool) -> str:
    if "code" in queued:
        return "## Code" if answered else f"## Code\n\n{_fenced(queued['code'], 'js', brief=False)}"
    return f"## User\n\n{_prompt(queued['prompt'])}" + ("\n\n## Assistant" if answered else "")


def _prompt(blocks: list[Json]) -> str:
    def text_of(block: Json) -> str:
        if block["type"] == "text":
            return str(block["text"]).rstrip()
        return f"*Attached:* {code_span(block.get('uri') or block.get('resource', {}).get('uri') or block['mimeType'])}"

    return "\n\n".join(map(text_of, blocks))


def _blocks(event: Json, brief: bool, is_direct: bool) -> Iterator[str]:
    match event["type"]:
        case "turn.steered":
            yield f"## User\n\n{_prompt(event['prompt'])}\n\n## Assistant"
        case "call.started" if "tool" in event:
            yield f"*Call:* {code_span(' '.join(filter(None, (event['tool'], target_of(event)))))}"
        case "call.started":
            yield _fenced(event.get("code", ""), "js", brief)
        case "action.started":
            action = event["action"]
            task = f" (task {code_span(action['task'])})" if "task" in action else ""
            if not is_direct or task:  # else its call has said so
                yield f"*{action['kind'].capitalize()}:* {code_span(action['title'])}{task}"
            if "diff" in action:
                yield _fenced("\n".join(diff_lines(action["diff"])), "diff", brief)
        case "request.opened":
            yield f"*Asked:* {code_span(subject_of(event))}"
        case "request.closed" if "answer" in event:
            yield f"*Answered:* {code_span(event['answer'])}"
        case "call.ended":
            if event["output"]:
                yield _fenced(event["output"], "text", brief)
            if error := event.get("error"):
                yield _fenced(f"{error['kind']}: {error['message']}", "text", brief)
        case "notice" | "goal" | "rewound" | "provider.retry" | "turn.waiting" if remark := remark_on(event):
            yield _quoted(remark)
        case "compacted":
            yield _quoted("From here on, the model sees a summary of the earlier conversation.")
        case "turn.ended" if event["status"] != "completed":
            cause = f": {event['error']['message']}" if "error" in event else "."
            yield _quoted(f"The turn ended as {event['status']}{cause}")


def _quoted(text: str) -> str:
    return "> " + text.replace("\n", "\n> ")


def _fenced(text: str, language: str, brief: bool) -> str:
    lines = text.rstrip("\n").split("\n")
    if brief and len(lines) > BRIEF_LINES:
        lines[BRIEF_LINES:] = [f"… {len(lines) - BRIEF_LINES} more line(s)"]
    return fenced("\n".join(lines), language)
