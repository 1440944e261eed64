"""Turns merged tables into `Settings`, checking what the schema's types cannot say."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

import msgspec

from sessions.policy.rules import Permissions, check_rule
from sessions.settings.errors import SettingsError
from sessions.settings.faults import Fault, Place, schema_faults, spell, suggestion
from sessions.settings.files import RawTable
from sessions.settings.schema import Hook, McpOauth, McpServer, ProviderSettings, Settings

MOST_FAULTS_SHOWN = 10

_PROVIDER_ID = re.compile(r"[\w.-]+")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PASTED_KEY = re.compile(r"(?=.*[a-z])(?=.*[0-9]).{32,}")  # some providers' keys are valid variable names
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_A_URL = "must be an http:// or https:// URL with a host and no spaces"


def validate(path: str, tables: RawTable) -> Settings:
    """`path` is the uppermost file in `tables`. Those beneath it have passed, so any fault is its own."""
    try:
        settings = msgspec.convert(tables, Settings)
    except msgspec.ValidationError:
        raise _refusal(path, list(schema_faults(tables))) from None
    if faults := list(_faults(settings)):
        raise _refusal(path, faults)
    return settings


def _refusal(path: str, faults: list[Fault]) -> SettingsError:
    lines = [f"{path}: {spell(key)}: {problem}" for key, problem in faults[:MOST_FAULTS_SHOWN]]
    if len(faults) > MOST_FAULTS_SHOWN:
        lines.append(f"{path}: and {len(faults) - MOST_FAULTS_SHOWN} more")
    return SettingsError("\n".join(lines))


def _faults(settings: Settings) -> Iterator[Fault]:
    for name, provider in settings.providers.items():
        yield from _provider_faults(name, provider)
    for name, server in settings.mcp.items():
        yield from server_faults(name, server)
    if settings.model is not None and (problem := _model_problem(settings.model, settings)):
        yield ("model",), problem
    for index, model in enumerate(settings.fallback_models):
        if problem := _model_problem(model, settings):
            yield ("fallback_models", index), problem
    for model in settings.models:
        if problem := _model_problem(model, settings):
            yield ("models", model), problem
    for event, hook in settings.hooks.listed():
        if hook.only_if and not event.endswith("ToolUse"):
            yield ("hooks", event), "only_if goes with PreToolUse and PostToolUse"
        if problem := hook_problem(hook):
            yield ("hooks", event), problem
    yield from _permission_faults(settings.permissions)


def _provider_faults(name: str, provider: ProviderSettings) -> Iterator[Fault]:
    at = ("providers", name)
    if not _PROVIDER_ID.fullmatch(name):
        yield at, "a provider's id may hold only letters, digits, `.`, `-` and `_`"
    if not _is_url(provider.base_url):
        yield (*at, "base_url"), _A_URL
    elif "@" in urlsplit(provider.base_url).netloc:
        yield (*at, "base_url"), "must not hold a password; use api_key_env or api_key_command"
    variable, command = provider.api_key_env, provider.api_key_command
    if variable is not None and command is not None:
        yield at, "set api_key_env or api_key_command, not both"
    if variable is not None and (not _VARIABLE.fullmatch(variable) or _PASTED_KEY.match(variable)):
        yield (*at, "api_key_env"), 'must be the name of an environment variable, such as "MY_KEY", not the key itself'
    if command is not None and not command.strip():
        yield (*at, "api_key_command"), "must not be empty"
    for key, other in (("auth_token_env", provider.auth_token_env), ("base_url_env", provider.base_url_env)):
        if other is not None and (not _VARIABLE.fullmatch(other) or _PASTED_KEY.match(other)):
            yield (*at, key), "must be the name of an environment variable"
    yield from _header_faults(at, provider.headers)


def _header_faults(at: Place, headers: dict[str, str]) -> Iterator[Fault]:
    if not all(_HEADER_NAME.fullmatch(name) and re.fullmatch("[ -~]*", text) for name, text in headers.items()):
        yield (*at, "headers"), "each must be an HTTP header's name with a value of one line, in ASCII"


def hook_problem(hook: Hook) -> str | None:
    if not hook.command.strip() or "\0" in hook.command:
        return "a hook's command must not be empty, or hold a NUL"
    try:
        re.compile(hook.matcher.removeprefix("*"))
    except re.error as error:
        return f"the matcher {hook.matcher!r} is not a regular expression: {error}"
    try:
        for rule in hook.only_if:
            check_rule(rule)
    except ValueError as error:
        return str(error)
    return None


def server_faults(name: str, server: McpServer) -> Iterator[Fault]:
    at = ("mcp", name)
    if (server.command is None) == (server.url is None):
        yield at, "set exactly one of command and url"
    elif server.url is not None:
        if not (_is_url(server.url) or "${" in server.url):
            yield (*at, "url"), _A_URL
        if server.args or server.env:
            yield at, "args and env go with command, not with url"
        yield from _header_faults(at, server.headers)
        if server.oauth:
            yield from _oauth_faults((*at, "oauth"), server.oauth)
    elif server.command is not None:
        if not server.command.strip():
            yield (*at, "command"), "must not be empty"
        if server.headers or server.sse or server.oauth:
            yield at, "headers, sse and oauth go with url, not with command"


def _oauth_faults(at: tuple[str, ...], oauth: McpOauth) -> Iterator[Fault]:
    is_confidential = oauth.client_secret_env or oauth.private_key_file or oauth.grant != "authorization_code"
    if is_confidential and not (oauth.client_id and oauth.issuer):
        yield at, "a secret, a key or a grant needs client_id, and issuer: the authorization server that may get it"
    if oauth.client_secret_env and oauth.private_key_file:
        yield at, "set at most one of client_secret_env and private_key_file"
    if oauth.client_secret_env and not _VARIABLE.fullmatch(oauth.client_secret_env):
        yield (*at, "client_secret_env"), "must be the name of an environment variable"
    if (oauth.grant == "jwt_bearer") != bool(oauth.assertion_file):
        yield at, 'assertion_file and grant = "jwt_bearer" go together'
    for key in ("issuer", "client_metadata_url"):
        if (url := getattr(oauth, key)) is not None and not _is_url(url):
            yield (*at, key), _A_URL


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        reachable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and text.isprintable() and " " not in text


def _model_problem(model: str, settings: Settings) -> str | None:
    provider, _, name = model.partition("/")
    if not name or model != model.strip():
        return 'must be "provider/model", with no spaces around it'
    if provider not in settings.providers:
        return f"names an unknown provider; {suggestion(provider, list(settings.providers))}"
    return None


def _permission_faults(permissions: Permissions) -> Iterator[Fault]:
    for index, variable in enumerate(permissions.pass_env):
        if not _VARIABLE.fullmatch(variable):
            yield ("permissions", "pass_env", index), "must be the name of an environment variable"
    for name, rules in (("allow", permissions.allow), ("deny", permissions.deny)):
        for rule in rules:
            try:
                check_rule(rule)
            except ValueError as error:
                yield ("permissions", name), str(error)
