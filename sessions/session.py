"""A session while something refers to it: its record and its log."""

from collections.abc import Callable, Mapping

from msgspec.structs import asdict

from protocol.content import Mode
from protocol.events import SessionChanged
from sessions.providers.catalog import choose_model
from sessions.settings.schema import Settings
from sessions.store.grants import Grants
from sessions.store.log import Log
from sessions.store.records import Record
from sessions.store.store import Store


class Session:
    def __init__(self, store: Store, record: Record, log: Log) -> None:
        self._records = store.records
        self.id = record.id
        self.record = record
        self.log = log
        self.grants = Grants(store, record)
        self.on_store_failure: list[Callable[[str, str], None]] = []  # called with a turn's id and the message
        self.deleted = False

    def mode(self, settings: Settings) -> Mode:
        return self.record.mode or settings.mode

    def model(self, settings: Settings, environ: Mapping[str, str]) -> str | None:
        """The model of a turn that names none."""
        return self.record.model or choose_model(settings, environ)

    def change(self, mode: Mode | None = None, model: str | None = None, title: str | None = None) -> None:
        """The mode and the model hold from the next turn on."""
        if mode or title or model not in (None, self.record.model):
            changed = self.log.as_stored(SessionChanged(mode, model, title))
            self._records.update(self.record, **{name: value for name, value in asdict(changed).items() if value})
            self.log.append(None, changed)

    def mark_seen(self) -> None:
        if self.record.unseen and not self.deleted:
            self._records.update(self.record, unseen=False)
