"""What was spent, by day, model and project. It names no session, so deleting one takes nothing off a day's total."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import trio

from protocol.costs import Total, UsageReport
from protocol.events import Usage
from sessions.store.database import Database

COUNTS = ("requests", "unpriced", "input", "output", "cached", "cost")
ADD = "INSERT INTO spending VALUES (?, ?, ?, 1, ?, ?, ?, ?, ?) ON CONFLICT (day, model, project) DO UPDATE SET "
ADD += ", ".join(f"{name} = {name} + excluded.{name}" for name in COUNTS)
PAGE = "SELECT * FROM spending WHERE (day, model, project) > (?, ?, ?) ORDER BY day, model, project LIMIT 250"
MOST_TOKENS = 1 << 40  # a server's absurd count must not overflow a column


class Spending:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, usage: Usage, project: str) -> None:
        """It is stored with the next commit."""
        tokens = usage.tokens
        counts = (min(max(count, 0), MOST_TOKENS) for count in (tokens.input, tokens.output, tokens.cached))
        row = (_day(), usage.model, project, usage.cost is None, *counts, usage.cost or 0)
        self._database.with_next_commit((ADD, row))

    def today(self) -> float:
        [(cost,)] = self._database.query("SELECT total(cost) FROM spending WHERE day = ?", _day())
        return round(float(cost), 9)

    async def report(self, days: int, daily_cost: float | None) -> UsageReport:
        groups: list[defaultdict[str, list[Any]]] = [defaultdict(lambda: [0] * len(COUNTS)) for _ in range(3)]
        after = (_day(days - 1), "", "")
        while page := self._database.query(PAGE, *after):
            for row in page:
                for name, sums in zip(row, groups, strict=False):
                    sums[name] = _sum((sums[name], row[3:]))
            after = page[-1][:3]
            await trio.lowlevel.checkpoint()
        by_day, by_model, by_project = ([_total(*entry) for entry in sums.items()] for sums in groups)
        for totals in (by_model, by_project):
            totals.sort(key=lambda total: (total.cost or 0, total.requests), reverse=True)
        whole = _total("total", _sum(([0] * len(COUNTS), *groups[0].values())))
        return UsageReport(by_day, by_model, by_project, whole, self.today(), daily_cost)


def _day(ago: int = 0) -> str:
    return (datetime.date.today() - datetime.timedelta(ago)).isoformat()


def _sum(rows: Iterable[list[Any]]) -> list[Any]:
    return list(map(sum, zip(*rows, strict=True)))


def _total(name: str, sums: list[Any]) -> Total:
    total = Total(name=name, **dict(zip(COUNTS, sums, strict=True)))
    total.cost = None if 0 < total.unpriced == total.requests else round(sums[-1], 9)
    return total
