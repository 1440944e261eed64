"""What an editor may pick for a session, and is told of it: its mode, its model and its title."""

from typing import Any, Final

from daemon.connection import Connection
from protocol.content import Mode
from protocol.errors import INVALID_PARAMS, RpcError
from protocol.slash import TITLE_CHARACTERS
from sessions.session import Session

MODES: Final[tuple[tuple[Mode, str], ...]] = (
    ("plan", "Reads only"),
    ("ask", "Asks before edits and commands"),
    ("auto", "Edits freely, and runs commands in a jail"),
    ("yolo", "Asks nothing; only deny rules apply"),
)


def describe(client: Connection, session: Session) -> dict[str, Any]:
    mode, models = client.engine.choices(session, client.caller(session))
    modes = {name: {"name": name.title(), "description": description} for name, description in MODES}
    options = [_select("mode", mode, [{"value": name, **shown} for name, shown in modes.items()])]
    if models:
        options.append(_select("model", models[0], [{"value": name, "name": name} for name in models]))
    available = [{"id": name, **shown} for name, shown in modes.items()]
    return {"modes": {"currentModeId": mode, "availableModes": available}, "configOptions": options}


def rename(client: Connection, session: Session, title: str) -> str:
    if not (title := " ".join(title.split())[:TITLE_CHARACTERS]):
        raise RpcError(INVALID_PARAMS, "the title is empty")
    client.engine.change(session, title=title)
    return session.record.title or title


def _select(name: str, current: str, options: list[dict[str, str]]) -> dict[str, Any]:
    return {
        "id": name,
        "name": name.title(),
        "category": name,
        "type": "select",
        "currentValue": current,
        "options": options,
    }
