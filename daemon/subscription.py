"""Carries one session's events to one client.

Invariants:
- `cursor` is the last event handed to the client, and only the next one may follow: no gap, no repeat.
- Events are pushed live only while the client keeps up. Otherwise they are left in the store and fetched by cursor
  as it reads, so a slow client costs one outbox of memory and delays nobody.
"""

from contextlib import suppress
from typing import Protocol

import structlog
import trio

from protocol.events import TurnEnded
from protocol.outbox import Outbox
from sessions.session import Session
from sessions.store import StoreError
from sessions.store.log import Entry


class View(Protocol):
    """How a client is shown events."""

    merges_deltas: bool
    shows: bool  # to a person

    def show(self, entry: Entry) -> None: ...
    def store_failed(self, turn_id: str, message: str) -> None: ...
    def close(self) -> None: ...


class Subscription:
    def __init__(
        self, session: Session, view: View, outbox: Outbox, nursery: trio.Nursery, cursor: int, lead: list[Entry]
    ) -> None:
        """Shows `lead`, then all past `cursor`; none of it before the caller next waits. The caller calls `close`."""
        self.session = session
        self.view = view
        self.cursor = cursor
        self._outbox = outbox
        self._nursery = nursery
        self._lead = lead
        self._live = False
        self._closed = False
        self._progress = trio.lowlevel.ParkingLot()
        session.log.watchers.append(self._on_entry)
        session.log.viewers += view.shows
        session.on_store_failure.append(view.store_failed)
        nursery.start_soon(self._catch_up)

    async def reached(self, seq: int) -> None:
        while self.cursor < seq and not self._closed:
            await self._progress.park()

    def close(self) -> None:
        self._closed = True
        self.session.log.watchers.remove(self._on_entry)
        self.session.log.viewers -= self.view.shows
        self.session.on_store_failure.remove(self.view.store_failed)
        self.view.close()
        self._progress.unpark_all()

    def _on_entry(self, entry: Entry) -> None:
        if not self._live:
            return
        if not self._outbox.congested:
            # This runs in the task that committed. A view that fails here fails again below, in its own client's.
            with suppress(Exception):
                self.view.show(entry)
                self.cursor = entry.seq
                return
        self._live = False
        self._nursery.start_soon(self._catch_up)

    async def _catch_up(self) -> None:
        lead, self._lead = self._lead, []
        for entry in () if self._closed else lead:
            self.view.show(entry)
        replayed_an_ending = False
        while self.cursor < self.session.log.seq:
            await self._outbox.wait_below()
            if self._closed:
                return
            page = self.session.log.read(self.cursor, merged=self.view.merges_deltas)
            for entry in page:
                self.view.show(entry)
                replayed_an_ending |= isinstance(entry.event, TurnEnded)
            self.cursor = page[-1].seq if page else self.session.log.seq  # empty once the session is deleted
            self._progress.unpark_all()
            if self.cursor < self.session.log.seq:
                await trio.lowlevel.checkpoint()
        self._live = True
        if replayed_an_ending and self.view.shows:
            try:
                self.session.mark_seen()
            except StoreError as error:
                structlog.get_logger().warning("an ending stays in the inbox", error=str(error))
