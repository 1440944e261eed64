"""What is read from another agent's file: the parts that turnd can use, in its own terms, and those that it cannot."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from protocol.setup import Kind
from sessions.policy.rules import check_rule
from sessions.settings.errors import SettingsError
from sessions.settings.files import RawTable
from sessions.settings.schema import Hook, McpServer
from sessions.settings.validation import hook_problem, server_faults


class Skipped(msgspec.Struct, frozen=True):
    kind: Kind
    name: str
    reason: str


class Translation(msgspec.Struct):
    source: str
    allow: list[str] = []
    ask: list[str] = []  # turnd has no such rules, but an `allow` rule that covers one must not be taken over
    deny: list[str] = []
    hooks: dict[str, list[RawTable]] = {}
    servers: dict[str, RawTable] = {}
    skipped: list[Skipped] = []

    @contextmanager
    def part(self, kind: Kind, name: object) -> Iterator[None]:
        """A part that raises ValueError is skipped, with that as the reason, and the rest of the file still counts."""
        try:
            yield
        except (ValueError, msgspec.ValidationError, SettingsError) as error:
            self.skipped.append(Skipped(kind, str(name)[:200], str(error).removeprefix(f"{self.source}: ")))

    def add_rules(self, verdict: str, rules: list[str]) -> None:
        for rule in rules:
            check_rule(rule)
        getattr(self, verdict).extend(rules)

    def add_hook(self, event: str, table: RawTable) -> None:
        if problem := hook_problem(msgspec.convert(table, Hook)):
            raise ValueError(problem)
        self.hooks.setdefault(event, []).append({key: value for key, value in table.items() if value})

    def add_server(self, name: str, table: RawTable) -> None:
        table = {key: value for key, value in table.items() if value}
        for _, problem in server_faults(name, msgspec.convert(table, McpServer)):
            raise ValueError(problem)
        self.servers[name] = table


def parse_json(content: bytes | None) -> dict[str, Any]:
    """An absent or empty file has no keys. Raises ValueError."""
    try:
        value = json.loads(content) if content and content.strip() else {}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    return table_of(value, "the file")


def table_of(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"{what} is not an object")
    return value or {}


def list_of(value: object, what: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise ValueError(f"{what} is not a list")
    return value or []
