"""Takes a session's conversation and variables back to before a turn. The log is never rewritten."""

from protocol.events import Rewound
from sessions.cache.environment import Environment
from sessions.session import Session
from sessions.store.store import Store
from sessions.timeline import Mark, began_at, numbered


def forget_from(store: Store, session: Session, rewound: Rewound) -> None:
    if session.deleted:  # meanwhile, and nothing of it may stay
        return
    # The model goes back to older text, so each file that it has read counts as changed since.
    store.database.commit([("UPDATE seen SET fingerprint = x'' WHERE session = ?", (session.record.number,))])
    session.log.append(None, rewound)


async def rewind_chat(store: Store, environment: Environment, marks: list[Mark], number: int) -> list[str]:
    """Returns what could not be restored."""
    began = began_at(marks, number)
    lost = await environment.variables.rewind(began) if began else None
    forget_from(store, environment.session, Rewound(number, numbered(marks, number).seq))
    return [lost] if lost else []
