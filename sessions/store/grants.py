"""The rules that people have given by their answers: to one session, or to all sessions of a project."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from sessions.policy.projects import project_of
from sessions.store.database import Database
from sessions.store.records import Record
from sessions.store.store import Store


class ProjectRules:
    def __init__(self, database: Database, folder: str) -> None:
        self._database = database
        self.project = project_of(folder)

    def __iter__(self) -> Iterator[str]:
        rows = self._database.query("SELECT rule FROM project_rules WHERE project = ?", self.project)
        return (rule for (rule,) in rows)

    def add(self, rules: Sequence[str]) -> None:
        self._commit("INSERT OR IGNORE INTO project_rules VALUES (?, ?)", rules)

    def remove(self, rules: Sequence[str]) -> None:
        self._commit("DELETE FROM project_rules WHERE project = ? AND rule = ?", rules)

    def _commit(self, sql: str, rules: Sequence[str]) -> None:
        self._database.commit([(sql, (self.project, rule)) for rule in rules])


class Grants:
    """A session's rules and its project's. Each pass reads them anew, so a change holds in running turns too."""

    def __init__(self, store: Store, record: Record) -> None:
        self._store = store
        self._record = record

    def __iter__(self) -> Iterator[str]:
        yield from self._record.grants
        yield from self.of_project

    @cached_property
    def of_project(self) -> ProjectRules:
        return ProjectRules(self._store.database, self._record.checkout)

    def add(self, rules: Sequence[str]) -> None:
        self._store.records.update(self._record, grants=list(dict.fromkeys((*self._record.grants, *rules))))

    def remove(self, rules: Sequence[str]) -> None:
        self._store.records.update(self._record, grants=[rule for rule in self._record.grants if rule not in rules])


def sessions_with_grants(database: Database) -> list[str]:
    return [id for (id,) in database.query("SELECT id FROM sessions WHERE length(grants) > 2 ORDER BY updated_at DESC")]
