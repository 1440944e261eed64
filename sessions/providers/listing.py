"""The models that can be used, with what is known of each. Local servers are asked which they have."""

import contextlib
from urllib.parse import urlsplit

import trio

from protocol.costs import ModelInfo, Models, ProviderInfo
from sessions.providers import windows
from sessions.providers.catalog import choose_model, known_models
from sessions.providers.endpoint import base_url, has_credentials, host_of, is_local
from sessions.providers.facts import listed_names
from sessions.providers.messages import ProviderError
from sessions.providers.router import Router
from sessions.providers.transport import Transport

MOST_SERVED = 100


async def list_models(transport: Transport, router: Router, *, everything: bool) -> Models:
    settings, environ = router.settings, router.environ
    providers = [
        ProviderInfo(
            name, one.api, base_url(one, environ), one.api_key_env, has_credentials(one, environ), [*one.models]
        )
        for name, one in settings.providers.items()
    ]
    ready = [provider for provider in providers if provider.ready]
    told: dict[str, int | None] = {}

    async def ask(provider: ProviderInfo) -> None:
        with contextlib.suppress(ProviderError):  # a provider that is set up wrongly says so when it is used
            post = await router.post_for(router.target(f"{provider.id}/any"))
            if served := (await windows.served_models(transport.fetch_json, post))[:MOST_SERVED]:
                provider.models = list(dict.fromkeys((*provider.models, *served)))
                for model in (f"{provider.id}/{name}" for name in provider.models):
                    told[model] = await router.learn_window(model)

    async with trio.open_nursery() as nursery:
        for provider in ready:
            is_near = provider.id == "ollama" or is_local(host_of(provider.base_url))
            if is_near and not settings.providers[provider.id].api_key_command:  # which may ask for a password
                nursery.start_soon(ask, provider)
    names = known_models(settings, environ)
    for provider in ready:
        listed = listed_names(router.target(f"{provider.id}/any").vendor) if everything else ()
        names += [f"{provider.id}/{name}" for name in (*provider.models, *listed)]
    models = []
    for name in dict.fromkeys(names):
        models.append(_describe(router, name, is_told=bool(told.get(name))))
        await trio.lowlevel.checkpoint()
    for provider in providers:
        provider.base_url = _without_password(provider.base_url)
    return Models(choose_model(settings, environ), models, providers)


def _describe(router: Router, model: str, is_told: bool) -> ModelInfo:
    target = router.target(model)
    facts = target.facts
    window = router.context_window(model) if is_told else facts.context_window
    efforts = None if facts.efforts is None else list[str](facts.efforts)
    info = ModelInfo(model, window, target.output_cap or facts.max_output_tokens, facts.images, efforts)
    for prices in facts.prices[:1]:
        info.input_price, info.output_price = prices.input, prices.output
        info.cache_read_price, info.cache_write_price = prices.cache_read, prices.cache_write
    return info


def _without_password(url: str) -> str:
    if not host_of(url):
        return ""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
