"""Counts what a turn's requests cost, and holds them to the turn's cap and the daemon's.

A cap is checked before each request, so the requests that are under way when it is reached may pass it.
"""

from collections.abc import Mapping

from protocol.events import TurnQueued, Usage
from sessions.providers.billing import require_price
from sessions.providers.catalog import find_target
from sessions.providers.messages import ProviderError
from sessions.services import Services
from sessions.settings.schema import Settings
from sessions.turns.turn import Turn
from sessions.workspace.repository import folders_from_root

TURN_CAP, DAILY_CAP = "The turn's cost limit", "limits.daily_cost"


def refuse_unpriced(
    services: Services, queued: TurnQueued, model: str, settings: Settings, environ: Mapping[str, str]
) -> None:
    """Raises ProviderError if the turn would have a cap that cannot be kept."""
    if cap := _cap_in_force(services, queued):
        require_price(find_target(settings, model, environ), cap)


class TurnMeter:
    """A task agent spends from the turn that the user sees."""

    def __init__(self, services: Services, turn: Turn) -> None:
        self._services = services
        self._turn = turn

    def cap(self) -> str | None:
        root, daily = self._turn.root, self._services.config.settings.limits.daily_cost
        if (most := root.queued.max_cost) is not None and (spent := root.progress.spent):
            if spent.cost is None:
                raise ProviderError(f"{TURN_CAP} cannot be kept: the provider did not say what a reply cost.", "cost")
            if round(spent.cost, 9) >= most:
                reached = f"The turn has spent {_dollars(spent.cost)}, and its cost limit is {_dollars(most)}."
                raise ProviderError(f"{reached} The next prompt carries on from here.", "cost")
        if daily is not None and (today := self._services.store.spending.today()) >= daily:
            reached = f"Today's turns have spent {_dollars(today)}, and limits.daily_cost is {_dollars(daily)}."
            raise ProviderError(f"{reached} Raise it and run `turnd reload`, or carry on after midnight.", "cost")
        return _cap_in_force(self._services, root.queued)

    def charge(self, usage: Usage, /, *, replied: bool) -> None:
        services, record = self._services, self._turn.root.session.record
        folder = record.checkout
        services.store.spending.add(usage, next(iter(folders_from_root(folder)), folder))
        services.count("unpriced_requests", usage.cost is None)
        services.count("cost_nanodollars", round((usage.cost or 0) * 1e9))
        if not replied and self._turn.is_active and self._turn.root.is_active:  # a reply's usage follows its end
            self._turn.emit(usage)
        elif not self._turn.is_active or not replied:  # no event will carry it
            services.store.database.commit([])


def _cap_in_force(services: Services, queued: TurnQueued) -> str | None:
    if queued.max_cost is not None:
        return TURN_CAP
    return None if services.config.settings.limits.daily_cost is None else DAILY_CAP


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.3g}"
