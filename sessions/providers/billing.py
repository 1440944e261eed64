"""What a request cost, and whether a cap allows the next."""

from collections.abc import Callable

from protocol.events import Tokens
from sessions.providers.draft import Draft
from sessions.providers.messages import Meter, ProviderError
from sessions.providers.sizes import CHARACTERS_PER_TOKEN
from sessions.providers.wire import Target


def bill(target: Target, draft: Draft, estimate_prompt: Callable[[], int]) -> tuple[Tokens, float | None]:
    """Tokens that went unreported, as when a reply is cut short, are estimated."""
    tokens = draft.tokens or Tokens()
    if not (draft.stop and tokens.input):
        output = max(tokens.output, int(draft.length / CHARACTERS_PER_TOKEN))
        tokens = Tokens(tokens.input or estimate_prompt(), output, tokens.cached)
    if target.bills_itself and draft.billed is not None:
        return tokens, draft.billed
    return tokens, target.facts.cost(tokens, draft.cache_written, draft.cache_written_1h)


def check_cap(meter: Meter, target: Target) -> None:
    if cap := meter.cap():
        require_price(target, cap)


def require_price(target: Target, cap: str) -> None:
    if not target.is_priced:
        remedy = f'Set input_price and output_price, in dollars per million tokens, under [models."{target.model}"].'
        raise ProviderError(f"{cap} cannot be kept, because the price of {target.model} is unknown. {remedy}", "config")
