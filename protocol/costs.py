"""The params and results of the methods that tell of models and of what was spent on them. Money is in dollars."""

from typing import Annotated

from msgspec import Meta

from protocol.content import Wire
from protocol.events import Spent


class ListModels(Wire):
    """With `cwd`, a trusted project's config counts. With `all`, so does every model that the built-in table has."""

    cwd: str | None = None
    all: bool = False


class ProviderInfo(Wire, omit_defaults=False):
    """It is `ready` if it has its key or needs none."""

    id: str
    api: str
    base_url: str
    api_key_env: str | None
    ready: bool
    models: list[str]


class ModelInfo(Wire, omit_defaults=False):
    """Null is unknown. Prices are for a million tokens of a short prompt."""

    id: str
    context_window: int | None
    max_output_tokens: int | None
    images: bool | None
    efforts: list[str] | None
    input_price: float | None = None
    output_price: float | None = None
    cache_read_price: float | None = None
    cache_write_price: float | None = None


class Models(Wire, omit_defaults=False):
    default: str | None
    models: list[ModelInfo]
    providers: list[ProviderInfo]


class ListUsage(Wire):
    days: Annotated[int, Meta(ge=1, le=36_500)] = 30  # today included


class Total(Spent, omit_defaults=False):
    """`cost` leaves out the `unpriced` requests, and is null if all are."""

    name: str = ""
    requests: int = 0
    unpriced: int = 0


class UsageReport(Wire, omit_defaults=False):
    """Days are the daemon's local ones, the oldest first. Models and projects come dearest first."""

    days: list[Total]
    models: list[Total]
    projects: list[Total]
    total: Total
    today: float
    daily_cost: float | None


METHODS: dict[str, tuple[type[Wire], type[Wire]]] = {
    "_turnd/models": (ListModels, Models),
    "_turnd/usage": (ListUsage, UsageReport),
}
