"""How an HTTP request leaves: which proxy and which certificates a turn's environment names for a URL."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import SplitResult

Route = tuple[str, str, str | None, str | None]  # scheme, host and port, proxy, file of trusted certificates


def route_for(url: SplitResult, environ: Mapping[str, str]) -> Route:
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("it must start with http:// or https:// and a host")
    if "@" in url.netloc:
        raise ValueError("a key belongs in api_key_env or api_key_command, not in the URL")
    if not all("!" <= character <= "~" for character in url.geturl()):
        raise ValueError("spaces and characters outside ASCII must be percent-encoded")
    proxy = _variable(environ, f"{url.scheme}_proxy")
    if proxy and not _is_loopback(url.hostname):
        from urllib import request  # slow to import, and needed only behind a proxy

        exempt = {"no": _variable(environ, "no_proxy")}
        if not request.proxy_bypass_environment(url.netloc, exempt):  # type: ignore[attr-defined]
            proxy = proxy if "://" in proxy else f"http://{proxy}"
            return url.scheme, url.netloc, proxy, environ.get("SSL_CERT_FILE")
    return url.scheme, url.netloc, None, environ.get("SSL_CERT_FILE")


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name) or environ.get(name.upper(), "")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
