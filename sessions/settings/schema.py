"""The config file's keys, with their defaults and bounds."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from protocol.content import Mode
from sessions.policy.rules import Permissions

DAY_MS = 86_400_000
ProviderTimeout = Annotated[int, Meta(ge=1_000, le=1_800_000)]
Window = Annotated[int, Meta(ge=1_000, le=100_000_000)]
OutputLimit = Annotated[int, Meta(ge=1, le=10_000_000)]
Dollars = Annotated[float, Meta(ge=0, le=1_000_000)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ProviderSettings(Table, frozen=True):
    api: Literal["openai-chat", "openai-responses", "anthropic"]
    base_url: str
    base_url_env: str | None = None  # a variable that, if set, takes the place of base_url
    api_key_env: str | None = None
    api_key_command: str | None = None
    auth_token_env: str | None = None  # a variable that, if set, holds a bearer token to use in place of the key
    auth: Literal["bearer"] | None = None  # send the key as a bearer token, whatever the API's own way
    headers: dict[str, str] = {}  # ${NAME} in a value is a variable of the client's
    context_window: Window | None = None
    max_output_tokens: OutputLimit | None = None
    reasoning_effort: Effort | None = None
    cache_ttl: Literal["5m", "1h"] = "5m"
    models: tuple[str, ...] = ()  # offered in model pickers; the first is the provider's default


class ModelSettings(Table, frozen=True):
    """Each key outranks the provider's, and the built-in table. Prices are dollars per million tokens."""

    like: str | None = None  # the model of the built-in table that this one is, under another name
    context_window: Window | None = None
    max_output_tokens: OutputLimit | None = None
    reasoning_effort: Effort | None = None
    images: bool | None = None
    input_price: Dollars | None = None
    output_price: Dollars | None = None
    cache_read_price: Dollars | None = None
    cache_write_price: Dollars | None = None


class LimitSettings(Table, frozen=True):
    daily_cost: Dollars | None = None  # for the whole daemon


class ProviderTimeouts(Table, frozen=True):
    first_event_ms: ProviderTimeout = 600_000
    idle_ms: ProviderTimeout = 300_000
    outage_ms: Annotated[int, Meta(ge=0, le=7 * DAY_MS)] = 900_000
    rate_limit_ms: Annotated[int, Meta(ge=0, le=7 * DAY_MS)] = 21_600_000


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


class McpOauth(Table, frozen=True):
    """For an authorization server that does not let turnd register itself."""

    client_id: str | None = None
    client_secret_env: str | None = None
    private_key_file: str | None = None  # signs the client's assertions, in place of a secret
    issuer: str | None = None  # the only authorization server that gets the client's credentials
    client_metadata_url: str | None = None
    callback_port: Annotated[int, Meta(ge=1, le=65_535)] | None = None
    scopes: tuple[str, ...] | None = None
    grant: Literal["authorization_code", "client_credentials", "jwt_bearer"] = "authorization_code"
    assertion_file: str | None = None  # for jwt_bearer


class McpServer(Table, frozen=True):
    """Has `command` (stdio) or `url` (HTTP)."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    sse: bool = False  # the older HTTP+SSE transport, in place of streamable HTTP
    oauth: McpOauth | None = None


class ExtensionSettings(Table, frozen=True):
    disabled: tuple[str, ...] = ()


class WorktreeSettings(Table, frozen=True):
    copy: tuple[str, ...] = ()  # gitignore patterns of the ignored files that a new worktree gets
    setup: str | None = None


class ChatSettings(Table, frozen=True):
    vi_keys: bool = False


class Hook(Table, frozen=True):
    command: str
    matcher: str = ""
    timeout: Annotated[float, Meta(ge=0.01, le=3_600)] = 60  # in seconds, as Claude Code has it
    only_if: tuple[str, ...] = ()  # rules, one of which must fit the call as a `deny` rule would


class Hooks(Table, frozen=True):
    PreToolUse: tuple[Hook, ...] = ()
    PostToolUse: tuple[Hook, ...] = ()
    UserPromptSubmit: tuple[Hook, ...] = ()
    SessionStart: tuple[Hook, ...] = ()
    Stop: tuple[Hook, ...] = ()
    Notification: tuple[Hook, ...] = ()

    def listed(self) -> list[tuple[str, Hook]]:
        """Each hook with its event."""
        return [(event, hook) for event in self.__struct_fields__ for hook in getattr(self, event)]


class Settings(Table, frozen=True):
    model: str | None = None
    fallback_models: tuple[str, ...] = ()
    mode: Mode = "ask"
    providers: dict[str, ProviderSettings] = {}  # once loaded, the built-in entries are here too
    models: dict[str, ModelSettings] = {}  # by provider/model
    limits: LimitSettings = field(default_factory=LimitSettings)
    provider_timeouts: ProviderTimeouts = field(default_factory=ProviderTimeouts)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    turns: TurnSettings = field(default_factory=TurnSettings)
    cache: CacheSettings = field(default_factory=CacheSettings)
    permissions: Permissions = field(default_factory=Permissions)
    mcp: dict[str, McpServer] = {}
    extensions: ExtensionSettings = field(default_factory=ExtensionSettings)
    hooks: Hooks = field(default_factory=Hooks)
    worktree: WorktreeSettings = field(default_factory=WorktreeSettings)
    chat: ChatSettings = field(default_factory=ChatSettings)

    def key_variables(self) -> set[str]:
        """The environment variables that hold providers' keys."""
        return {name for one in self.providers.values() for name in (one.api_key_env, one.auth_token_env) if name}
