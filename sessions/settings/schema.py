"""The config file's keys, with their defaults and bounds."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from protocol.content import Mode
from sessions.policy.rules import Permissions

DAY_MS = 86_400_000
ProviderTimeout = Annotated[int, Meta(ge=1_000, le=1_800_000)]


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ProviderSettings(Table, frozen=True):
    api: Literal["openai-chat", "openai-responses", "anthropic"]
    base_url: str
    api_key_env: str | None = None
    api_key_command: str | None = None
    context_window: Annotated[int, Meta(ge=1_000, le=100_000_000)] = 128_000
    max_output_tokens: Annotated[int, Meta(ge=1, le=10_000_000)] | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    models: tuple[str, ...] = ()  # offered in model pickers; the first is the provider's default


class ProviderTimeouts(Table, frozen=True):
    first_event_ms: ProviderTimeout = 600_000
    idle_ms: ProviderTimeout = 300_000


class SandboxSettings(Table, frozen=True):
    timeout_ms: Annotated[int, Meta(ge=10, le=DAY_MS)] = 600_000
    cpu_ms: Annotated[int, Meta(ge=10, le=DAY_MS)] = 30_000
    memory_mb: Annotated[int, Meta(ge=8, le=16_384)] = 256


class TurnSettings(Table, frozen=True):
    cancel_grace_ms: Annotated[int, Meta(ge=10, le=600_000)] = 2_000
    lock_poll_ms: Annotated[int, Meta(ge=1, le=60_000)] = 250
    max_steps: Annotated[int, Meta(ge=1, le=100_000)] = 200
    drain_ms: Annotated[int, Meta(ge=0, le=3_600_000)] = 30_000


class CacheSettings(Table, frozen=True):
    idle_ttl_ms: Annotated[int, Meta(ge=0, le=365 * DAY_MS)] = 900_000
    rss_budget_mb: Annotated[int, Meta(ge=0, le=16_777_216)] = 2_048
    max_environments: Annotated[int, Meta(ge=0, le=100_000)] = 24
    reap_interval_ms: Annotated[int, Meta(ge=0, le=DAY_MS)] = 10_000


class McpServer(Table, frozen=True):
    """Has `command` (stdio) or `url` (streamable HTTP)."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class ExtensionSettings(Table, frozen=True):
    disabled: tuple[str, ...] = ()


class Settings(Table, frozen=True):
    model: str | None = None
    fallback_models: tuple[str, ...] = ()
    mode: Mode = "ask"
    providers: dict[str, ProviderSettings] = {}  # once loaded, the built-in entries are here too
    provider_timeouts: ProviderTimeouts = field(default_factory=ProviderTimeouts)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    turns: TurnSettings = field(default_factory=TurnSettings)
    cache: CacheSettings = field(default_factory=CacheSettings)
    permissions: Permissions = field(default_factory=Permissions)
    mcp: dict[str, McpServer] = {}
    extensions: ExtensionSettings = field(default_factory=ExtensionSettings)

    def key_variables(self) -> set[str]:
        """The environment variables that hold providers' keys."""
        return {provider.api_key_env for provider in self.providers.values() if provider.api_key_env}
