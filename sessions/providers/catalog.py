"""Which models a configuration offers, which of them is the default, and all that is settled about one."""

from collections.abc import Mapping

from msgspec.structs import replace

from sessions.providers.endpoint import base_url, has_credentials, host_of
from sessions.providers.facts import Facts, Prices, look_up, vendor_of
from sessions.providers.messages import ProviderError
from sessions.providers.wire import Target
from sessions.settings.builtin import BUILTIN_PROVIDERS
from sessions.settings.schema import ModelSettings, ProviderSettings, Settings

NO_PROVIDER = (
    "No model is set up. Set ANTHROPIC_API_KEY, OPENAI_API_KEY, OPENROUTER_API_KEY or GEMINI_API_KEY,\n"
    "or pass --model ollama/NAME for a local model; `turnd provider set --help` shows how to add any other."
)


def choose_model(settings: Settings, environ: Mapping[str, str]) -> str | None:
    """The configured model, else the first one that can be used."""
    return settings.model or next(iter(_offered(settings, environ)), None)


def known_models(settings: Settings, environ: Mapping[str, str]) -> list[str]:
    """The models for a picker, the default first."""
    configured = [settings.model] if settings.model else []
    return list(dict.fromkeys([*configured, *settings.fallback_models, *_offered(settings, environ), *settings.models]))


def check_model(settings: Settings, model: str) -> None:
    provider_id, _, name = model.partition("/")
    if not provider_id or not name.strip():
        raise ProviderError(f"The model {model!r} must be written as provider/model, such as ollama/qwen3.", "config")
    find_provider(settings, provider_id)


def find_provider(settings: Settings, provider_id: str) -> ProviderSettings:
    if provider_id not in settings.providers:
        known = ", ".join(settings.providers) or "none"
        raise ProviderError(f"There is no provider {provider_id!r}. The providers are: {known}.", "config")
    return settings.providers[provider_id]


def find_target(settings: Settings, model: str, environ: Mapping[str, str]) -> Target:
    """The model's own settings outrank its provider's, and those the built-in table."""
    check_model(settings, model)
    provider_id, _, name = model.partition("/")
    provider, own = settings.providers[provider_id], settings.models.get(model) or ModelSettings()
    url = base_url(provider, environ)
    vendor = vendor_of(host_of(url)) or provider_id
    listed = _alike(model, own.like) if own.like else look_up(vendor, name) or Facts()
    output_cap = own.max_output_tokens or provider.max_output_tokens
    facts = replace(
        listed,
        context_window=own.context_window or provider.context_window or listed.context_window,
        images=listed.images if own.images is None else own.images,
        prices=_prices(listed.prices, own),
    )
    if listed.max_output_tokens and output_cap and not own.max_output_tokens:
        output_cap = min(output_cap, listed.max_output_tokens)  # one cap for all of a provider's models
    return Target(
        model,
        provider_id,
        name,
        provider,
        url,
        vendor,
        facts,
        is_listed=listed.context_window is not None,
        is_claude="claude" in f"{name} {own.like}".lower() or name.lstrip("~").startswith("anthropic/"),
        bills_itself=vendor == "openrouter" and facts.prices == listed.prices,
        output_cap=output_cap,
        effort=facts.clamp(own.reasoning_effort or provider.reasoning_effort),
    )


def _alike(model: str, like: str) -> Facts:
    vendor, _, name = like.partition("/")
    if facts := look_up(vendor, name or vendor):
        return facts
    raise ProviderError(f'models."{model}".like names {like!r}, which is not in the built-in table.', "config")


def _prices(listed: tuple[Prices, ...], own: ModelSettings) -> tuple[Prices, ...]:
    given = {
        "input": own.input_price,
        "output": own.output_price,
        "cache_read": own.cache_read_price,
        "cache_write": own.cache_write_price,
        "cache_write_1h": own.cache_write_price,
    }
    changes = {name: price for name, price in given.items() if price is not None}
    if listed:
        return tuple(replace(_scaled(tier, own.input_price), **changes) for tier in listed)
    return (replace(Prices(0, 0), **changes),) if {"input", "output"} <= changes.keys() else ()


def _scaled(prices: Prices, input_price: float | None) -> Prices:
    """Cache prices are shares of the price of input, so they follow it."""
    if input_price is None or not prices.input:
        return prices
    cache = {name: getattr(prices, name) for name in ("cache_read", "cache_write", "cache_write_1h")}
    return replace(prices, **{name: price * input_price / prices.input for name, price in cache.items() if price})


def _offered(settings: Settings, environ: Mapping[str, str]) -> list[str]:
    # The user's own providers come first: a key that happens to be exported must not outrank a deliberate choice.
    providers = sorted(settings.providers.items(), key=lambda item: item[0] in BUILTIN_PROVIDERS)
    return [
        f"{provider_id}/{name}"
        for provider_id, provider in providers
        if has_credentials(provider, environ)
        for name in provider.models
    ]
