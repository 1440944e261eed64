"""The providers that need no config, in order of preference. The user's file is merged over these tables."""

from collections.abc import Mapping
from typing import Final

BUILTIN_PROVIDERS: Final[Mapping[str, Mapping[str, object]]] = {
    "anthropic": {
        "api": "anthropic",
        "base_url": "https://api.anthropic.com/v1",
        "base_url_env": "ANTHROPIC_BASE_URL",
        "api_key_env": "ANTHROPIC_API_KEY",
        "auth_token_env": "ANTHROPIC_AUTH_TOKEN",
        "models": ["claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"],
    },
    "openai": {
        "api": "openai-responses",
        "base_url": "https://api.openai.com/v1",
        "base_url_env": "OPENAI_BASE_URL",
        "api_key_env": "OPENAI_API_KEY",
        "models": ["gpt-6.2-sol", "gpt-6.1-terra", "gpt-6-luna"],
    },
    "openrouter": {
        "api": "openai-chat",
        "base_url": "https://openrouter.ai/api/v1",
        "api_key_env": "OPENROUTER_API_KEY",
        "models": ["anthropic/claude-sonnet-5.5", "openrouter/auto"],
    },
    "gemini": {
        "api": "openai-chat",
        "base_url": "https://generativelanguage.googleapis.com/v1beta/openai",
        "base_url_env": "GOOGLE_GEMINI_BASE_URL",
        "api_key_env": "GEMINI_API_KEY",
        "models": ["gemini-flash-latest", "gemini-pro-latest"],
    },
    "ollama": {
        "api": "openai-chat",
        "base_url": "http://127.0.0.1:11434/v1",
        "base_url_env": "OLLAMA_HOST",
    },
}
