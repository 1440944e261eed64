"""Shows a client the events as they are stored, in `_turnd/event` notifications."""

from protocol.methods import StoreFailed
from protocol.peer import Peer
from sessions.store.log import Entry


class EventView:
    merges_deltas = False

    def __init__(self, peer: Peer, session_id: str, shows: bool) -> None:
        self.shows = shows
        self._peer = peer
        self._session_id = session_id
        self._start = f'{{"jsonrpc":"2.0","method":"_turnd/event","params":{{"sessionId":"{session_id}","seq":'

    def show(self, entry: Entry) -> None:
        """Spliced rather than encoded, since the body is JSON already and ids need no escaping."""
        turn = f'"{entry.turn_id}"' if entry.turn_id else "null"
        start = f'{self._start}{entry.seq},"turnId":{turn},'.encode()
        self._peer.outbox.send(start, memoryview(entry.body)[1:], b"}\n")

    def store_failed(self, turn_id: str, message: str) -> None:
        self._peer.notify("_turnd/store_failed", StoreFailed(self._session_id, turn_id, message))

    def close(self) -> None:
        """It holds nothing."""
