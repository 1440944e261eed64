"""`!command` in the chat, which is sent as a cell of the user's own, so that the model sees it and its output."""

import json
import re

from protocol.client import Json

_OPTIONS = "{timeoutMs: 86400000}"  # the person who typed it can cancel it
_CELL = re.compile(rf'await sh\(("(?:[ !#-\[\]-~]|\\["\\bfnrt]|\\u[0-9a-f]{{4}})*"), {re.escape(_OPTIONS)}\)')


def shell_turn(command: str) -> Json:
    """Typing a command approves it, as in a shell. Deny rules still hold."""
    return {"code": f"await sh({json.dumps(command)}, {_OPTIONS})", "mode": "yolo"}


def command_of(submitted: Json) -> str | None:
    found = _CELL.fullmatch(submitted.get("code", ""))
    return json.loads(found[1]) if found else None


def as_typed(summary: str) -> str:
    """A turn's prompt or code, as the daemon quotes it."""
    return f"!{command}" if (command := command_of({"code": summary})) else summary


def words_of(submitted: Json) -> str:
    """What was typed for a `turn.queued` or `turn.steered` event."""
    if command := command_of(submitted):
        return f"!{command}"
    if "code" in submitted:
        return f"/js {submitted['code']}"
    return "\n".join(block["text"] for block in submitted["prompt"] if block["type"] == "text") or "(an attachment)"
