"""Where a provider is, and the headers that it gets, given a client's environment."""

import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from sessions.providers.messages import ProviderError
from sessions.secrets import Secrets
from sessions.settings.schema import ProviderSettings

# These vendors' own clients add a path to what the variable holds.
PATHS = {"ANTHROPIC_BASE_URL": "/v1", "GOOGLE_GEMINI_BASE_URL": "/v1beta/openai", "OLLAMA_HOST": "/v1"}
OLD_NAMES = {"OPENAI_BASE_URL": "OPENAI_API_BASE"}  # which many gateways' guides still give
OLLAMA_PORT = 11434
LOCAL_DOMAINS = (".local", ".localhost", ".lan", ".home.arpa", ".docker.internal")


def base_url(provider: ProviderSettings, environ: Mapping[str, str]) -> str:
    """A variable that is set is used even if it is malformed: the key beside it is not meant for the public API."""
    variable = provider.base_url_env or ""
    url = (environ.get(variable) or environ.get(OLD_NAMES.get(variable, ""), "")).strip().strip("\"'").rstrip("/")
    if not url:
        return provider.base_url.strip()
    if variable == "OLLAMA_HOST":
        url = _ollama_url(url)
    url, mark, query = url.partition("?")
    path = PATHS.get(variable, "")
    return f"{url.removesuffix(path)}{path}{mark}{query}"


def _ollama_url(value: str) -> str:
    """The variable also tells the server where to listen, so it may be `0.0.0.0` or just `:8000`."""
    if "://" not in value:
        address, slash, path = value.partition("/")
        address = f"[{address}]" if address.count(":") > 1 and "[" not in address else address
        port = "" if re.search(r":\d+$", address) else f":{OLLAMA_PORT}"
        value = f"http://{address}{port}{slash}{path}"
    return re.sub(r"://(0\.0\.0\.0|\[::\]|)(?=:\d|/|$)", "://127.0.0.1", value, count=1)


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:  # sending the request names the fault
        return ""


def is_local(host: str) -> bool:
    """On this machine or its network, where a server is started by hand."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(LOCAL_DOMAINS)


def key_variable(provider: ProviderSettings, environ: Mapping[str, str]) -> str | None:
    has_token = provider.auth_token_env and environ.get(provider.auth_token_env, "").strip()
    return provider.auth_token_env if has_token else provider.api_key_env or provider.auth_token_env


def has_credentials(provider: ProviderSettings, environ: Mapping[str, str]) -> bool:
    variable = key_variable(provider, environ)
    return bool(provider.api_key_command or not variable or environ.get(variable, "").strip())


def own_headers(
    provider_id: str, provider: ProviderSettings, environ: Mapping[str, str], secrets: Secrets
) -> dict[str, str]:
    """The provider's `headers`, with their variables filled in. Those that may be credentials become secrets."""

    def fill(reference: re.Match[str]) -> str:
        value = environ.get(reference[1], "").strip()
        if not (value and value.isascii() and value.isprintable()):
            problem = "is not one line of printable ASCII" if value else "is not set"
            raise ProviderError(f"providers.{provider_id}.headers needs {reference[1]}, which {problem}.", "config")
        secrets.add(value)
        return value

    headers = {name.lower(): re.sub(r"\$\{(\w+)\}", fill, value.strip()) for name, value in provider.headers.items()}
    for name, value in headers.items():
        if re.search("auth|key|token|secret|cookie", name):
            secrets.add(value.rpartition(" ")[2])  # without a scheme, such as Bearer
    return headers
