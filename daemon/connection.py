"""One connection's state: who the client is, and which sessions it watches."""

from collections.abc import Mapping
from typing import Any

import trio

from daemon.acp.files import EditorFiles
from daemon.control import Control
from daemon.subscription import Subscription, View
from protocol.errors import CURSOR_AHEAD, RpcError
from protocol.peer import Peer
from sessions.caller import Caller
from sessions.session import Session
from sessions.settings.schema import McpServer


class Connection:
    def __init__(self, control: Control, everyone: set["Connection"], peer: Peer, nursery: trio.Nursery) -> None:
        """It is one of `everyone` until it is closed."""
        self.control = control
        self.engine = control.engine
        self.everyone = everyone
        everyone.add(self)
        self.peer = peer
        self.nursery = nursery
        self.own_environ: Mapping[str, str] | None = None
        self.umask: int | None = None
        self.capabilities: dict[str, Any] = {}
        self.is_codecompanion = False  # which needs a few allowances
        self._editors: dict[str, EditorFiles] = {}  # by session id
        self.mcp_servers: dict[str, Mapping[str, McpServer]] = {}  # by session id
        self.subscriptions: dict[str, Subscription] = {}
        self.prompts: set[tuple[str, str]] = set()  # in flight, as session id and key

    def caller(self, session: Session) -> Caller:
        return Caller(self.own_environ, self.mcp_servers.get(session.id, {}), self.umask, self.editor(session))

    def editor(self, session: Session) -> EditorFiles | None:
        if (abilities := self.capabilities.get("fs")) and session.id not in self._editors:
            files = EditorFiles(self.peer, session.id, abilities, may_hide_unsaved=self.is_codecompanion)
            self._editors[session.id] = files
        return self._editors.get(session.id)

    def subscribe(self, session: Session, view: View, after: int | None, *, repeat_requests: bool) -> Subscription:
        """Watch the session from `after`, or from now. `repeat_requests` first shows the open ones before that."""
        latest = session.log.seq
        if after is not None and after > latest:
            raise RpcError(CURSOR_AHEAD, f"the cursor {after} is past the latest event, {latest}: start over from 0")
        self.unsubscribe(session)
        cursor = latest if after is None else after
        lead = [entry for entry in self.engine.requests(session).values() if repeat_requests and entry.seq <= cursor]
        subscription = Subscription(session, view, self.peer.outbox, self.nursery, cursor, lead)
        self.subscriptions[session.id] = subscription
        return subscription

    def unsubscribe(self, session: Session) -> None:
        if subscription := self.subscriptions.pop(session.id, None):
            subscription.close()

    def forget(self, session: Session) -> None:
        self.unsubscribe(session)
        self.mcp_servers.pop(session.id, None)
        if editor := self._editors.pop(session.id, None):
            editor.close()

    async def caught_up(self, session: Session) -> None:
        if subscription := self.subscriptions.get(session.id):
            await subscription.reached(session.log.seq)

    async def deliver_all(self) -> None:
        for subscription in list(self.subscriptions.values()):
            await subscription.reached(subscription.session.log.seq)
        await self.peer.outbox.wait_below(0)

    def close(self) -> None:
        self.everyone.remove(self)
        for editor in self._editors.values():
            editor.close()
        while self.subscriptions:
            self.subscriptions.popitem()[1].close()
