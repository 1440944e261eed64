"""Finds and creates sessions. There is one `Session` object per id, for as long as anything refers to it."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from protocol.errors import INVALID_PARAMS, NOT_FOUND, REFUSED, RpcError
from protocol.events import Event
from protocol.methods import Open
from sessions.services import Services
from sessions.session import Session
from sessions.store.log import Log
from sessions.store.records import Record
from sessions.store.seen import SeenFiles
from sessions.store.snapshots import NOW

SHORTEST_PREFIX = 8
WHOLE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def normal_id(session_id: str) -> str:
    return session_id.strip().lower()


def normal_workspace(cwd: str) -> str:
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise RpcError(INVALID_PARAMS, f"cwd must be an absolute path, not {cwd!r}")
    return os.path.realpath(cwd)


def normal_folders(folders: Iterable[str]) -> list[str]:
    """More folders for a session to write."""
    normal = []
    for folder in folders:
        if not (os.path.isabs(folder) and "\0" not in folder and os.path.isdir(folder)):
            raise RpcError(INVALID_PARAMS, f"a folder to add must be absolute and exist, unlike {folder[:200]!r}")
        normal.append(os.path.realpath(folder))
    return list(dict.fromkeys(normal))


class Registry:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._records = services.store.records
        self._live: WeakValueDictionary[str, Session] = WeakValueDictionary()

    def get(self, session_id: str) -> Session:
        session_id = normal_id(session_id)
        session = self._live.get(session_id)
        if session is None and (record := self._records.by_id(session_id)):
            session = self.of(record)
        if session is None or session.deleted:
            raise RpcError(NOT_FOUND, f"there is no session {session_id[:80]!r}")
        return session

    def of(self, record: Record) -> Session:
        session = self._live.get(record.id)
        if session is None:
            store = self._services.store
            log = Log(store.database, record, self._services.secrets)
            session = self._live[record.id] = Session(store, record, log)
        return session

    def create(self, cwd: str, channel: str, **fields: Any) -> Session:
        workspace = normal_workspace(cwd)
        if not os.path.isdir(workspace):
            raise RpcError(INVALID_PARAMS, f"the workspace {cwd} is not a folder")
        record, inserting = self._records.draft(workspace, channel, **fields)
        self._services.store.database.commit([inserting])
        self._services.store.flusher.sync_soon()
        return self.of(record)

    async def copy(
        self, session: Session, name: str | None, endings: Callable[[], list[tuple[str, Event]]], before: int | None
    ) -> Session:
        """A new session with this one's log, closed by `endings`, and its variables, now or `before` a seq."""
        source, store = session.record, self._services.store
        self._check_name(source.checkout, name)
        inherited = {field: getattr(source, field) for field in ("title", "mode", "model", "project", "folders")}
        copy, inserting = self._records.draft(source.workspace, "fork", name=name, **inherited)
        self._records.delete(copy, inserting)  # which takes its number, and lists its log as a stray until it is whole
        try:
            rest = await session.log.copy_to(copy, store.bulk, endings)
            if session.deleted:
                raise RpcError(REFUSED, "the session was deleted")
            self._check_name(source.checkout, name)
            variables = store.snapshots.copying(source, copy, before or NOW)
            seen = SeenFiles(store.database, source.number).copying_to(copy.number)
            adopting = ("DELETE FROM strays WHERE session = ?", (copy.number,))
            store.database.commit([inserting, adopting, *rest, *variables, seen])
        except BaseException:
            self._services.spawn(store.bulk.purge, copy.number)
            raise
        return self.of(copy)

    def _check_name(self, workspace: str, name: str | None) -> None:
        if name is not None and self._records.by_name(workspace, name):
            raise RpcError(REFUSED, f"there is a session named {name!r} in {workspace} already")

    def recent(self, cwd: str | None, before: tuple[float, int], limit: int, empty: bool) -> list[Record]:
        return self._records.recent(None if cwd is None else normal_workspace(cwd), before, limit, empty)

    def open(self, wanted: Open) -> tuple[Session, bool]:
        """The session that `wanted` describes, and whether it had to be made."""
        if session := self.find(wanted):
            return session, False
        return self.create(wanted.cwd, wanted.channel, name=wanted.session, external_id=wanted.external_id), True

    def find(self, wanted: Open) -> Session | None:
        """None if `wanted` asks for a new session."""
        workspace = normal_workspace(wanted.cwd)
        if wanted.session is not None:
            record, missing = self._by_reference(workspace, wanted.session), f"no session {wanted.session!r}"
        elif wanted.external_id is not None:
            record = self._records.by_external_id(workspace, wanted.channel, wanted.external_id)
            missing = f"no session with the external id {wanted.external_id!r}"
        elif wanted.latest:
            record, missing = self._records.latest(workspace), "no session yet"
        else:
            return None
        if record is not None:
            return self.get(record.id)
        if not wanted.create or WHOLE_ID.fullmatch(wanted.session or ""):  # a stale id is not a new name
            raise RpcError(NOT_FOUND, f"there is {missing} in {workspace}")
        return None

    def _by_reference(self, workspace: str, reference: str) -> Record | None:
        if named := self._records.by_name(workspace, reference):
            return named
        prefix = normal_id(reference)
        matches = self._records.by_prefix(prefix) if len(prefix) >= SHORTEST_PREFIX else []
        if len(matches) > 1:
            raise RpcError(REFUSED, f"several sessions' ids start with {prefix}: give more of the id")
        return matches[0] if matches else None
