"""What a request cost, and whether a cap allows the next."""

from protocol.events import Tokens
from sessions.providers.draft import Draft
from sessions.providers.messages import Meter, ProviderError, Request
from sessions.providers.windows import CHARACTERS_PER_TOKEN, estimate_prompt
from sessions.providers.wire import Target


def bill(target: Target, request: Request, draft: Draft) -> tuple[Tokens | None, float | None]:
    """Tokens that cost money but went unreported, as when a reply is cut short, are estimated."""
    tokens = draft.tokens
    if not (draft.size or draft.stop):
        return None, None
    if target.bills_itself and draft.billed is not None:
        return tokens, draft.billed
    if target.facts.prices and not (draft.stop and tokens and tokens.input):
        known = tokens or Tokens()
        output = max(known.output, int(draft.length / CHARACTERS_PER_TOKEN))
        tokens = Tokens(known.input or estimate_prompt(request), output, known.cached)
    return tokens, target.facts.cost(tokens, draft.cache_written, draft.cache_written_1h) if tokens else None


def check_cap(meter: Meter, target: Target) -> None:
    if cap := meter.cap():
        require_price(target, cap)


def require_price(target: Target, cap: str) -> None:
    if not target.is_priced:
        remedy = f'Set input_price and output_price, in dollars per million tokens, under [models."{target.model}"].'
        raise ProviderError(f"{cap} cannot be kept, because the price of {target.model} is unknown. {remedy}", "config")
