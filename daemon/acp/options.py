"""What an editor may pick for a session: its mode, its model and the slash commands."""

from typing import Any, Final

from daemon.connection import Connection
from protocol.content import Mode
from sessions.session import Session

MODES: Final[tuple[tuple[Mode, str], ...]] = (
    ("plan", "Reads only"),
    ("ask", "Asks before edits and commands"),
    ("auto", "Edits freely, and runs commands in a jail"),
    ("yolo", "Asks nothing; only deny rules apply"),
)
COMMANDS: Final = (
    {"name": "compact", "description": "Summarise the conversation to free context"},
    {"name": "goal", "description": "Keep working until a condition holds", "input": {"hint": "the condition"}},
    {"name": "reload", "description": "Read the config and the extensions again"},
)


def describe(client: Connection, session: Session) -> dict[str, Any]:
    mode, models = client.engine.choices(session, client.caller(session))
    modes = {name: {"name": name.title(), "description": description} for name, description in MODES}
    options = [_select("mode", mode, [{"value": name, **shown} for name, shown in modes.items()])]
    if models:
        options.append(_select("model", models[0], [{"value": name, "name": name} for name in models]))
    available = [{"id": name, **shown} for name, shown in modes.items()]
    return {"modes": {"currentModeId": mode, "availableModes": available}, "configOptions": options}


def _select(name: str, current: str, options: list[dict[str, str]]) -> dict[str, Any]:
    return {
        "id": name,
        "name": name.title(),
        "category": name,
        "type": "select",
        "currentValue": current,
        "options": options,
    }
