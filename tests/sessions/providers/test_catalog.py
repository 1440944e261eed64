import msgspec
import pytest

from sessions.providers.catalog import NO_PROVIDER, check_model, choose_model, known_models
from sessions.providers.messages import ProviderError
from sessions.settings.builtin import BUILTIN_PROVIDERS
from sessions.settings.schema import Settings

LOCAL = {"api": "openai-chat", "base_url": "http://127.0.0.1:1/v1", "models": ["a", "b"]}


def settings(providers=None, **keys):
    return msgspec.convert({"providers": {**BUILTIN_PROVIDERS, **(providers or {})}, **keys}, Settings)


def test_without_a_key_there_is_no_model_and_two_lines_name_every_variable():
    assert choose_model(settings(), {"OPENAI_API_KEY": " "}) is None
    assert len(NO_PROVIDER.splitlines()) == 2
    assert all(variable in NO_PROVIDER for variable in settings().key_variables() - {"ANTHROPIC_AUTH_TOKEN"})


def test_the_keys_at_hand_choose_in_order_of_preference():
    assert choose_model(settings(), {"GEMINI_API_KEY": "k"}).startswith("gemini/")
    assert choose_model(settings(), {"GEMINI_API_KEY": "k", "OPENAI_API_KEY": "k"}).startswith("openai/")


def test_what_the_user_configured_outranks_an_exported_key():
    assert choose_model(settings({"local": LOCAL}), {"ANTHROPIC_API_KEY": "k"}) == "local/a"
    assert choose_model(settings({"local": LOCAL}, model="ollama/x"), {"ANTHROPIC_API_KEY": "k"}) == "ollama/x"


def test_a_picker_offers_the_configured_and_the_usable_models_once():
    assert known_models(settings({"local": LOCAL}, model="local/b"), {}) == ["local/b", "local/a"]


@pytest.mark.parametrize(
    ("model", "complaint"), [("qwen", "provider/model"), ("ollama/", "provider/model"), ("olama/x", "gemini, ollama")]
)
def test_a_bad_model_name_is_explained(model, complaint):
    check_model(settings(), "openrouter/vendor/name:free")
    with pytest.raises(ProviderError, match=complaint) as raised:
        check_model(settings(), model)
    assert raised.value.kind == "config"
