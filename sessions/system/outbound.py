"""How an HTTP request leaves: through which proxy, trusting which certificates."""

import ipaddress
import ssl
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from protocol import VERSION

USER_AGENT = f"turnd/{VERSION}"
PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class BadVariable(Exception):
    """The environment names a proxy or certificates that cannot be used."""


class ProxyRefused(Exception):
    pass


class UpstreamProxy(NamedTuple):
    scheme: str
    host: str
    port: int
    auth: tuple[bytes, bytes] | None


class Route(NamedTuple):
    scheme: str
    host: str
    port: int
    proxy: str | None
    trusted: str | None  # a file of certificates


def route_for(url: SplitResult, environ: Mapping[str, str]) -> Route:
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("it must start with http:// or https:// and a host")
    if "@" in url.netloc:
        raise ValueError("a key belongs in api_key_env or api_key_command, not in the URL")
    if not all("!" <= character <= "~" for character in url.geturl()):
        raise ValueError("spaces and characters outside ASCII must be percent-encoded")
    url.hostname.encode("idna")  # which refuses an empty label, as TLS would later
    return Route(
        url.scheme, url.hostname, url.port or PORTS[url.scheme], _proxy_for(url, environ), environ.get("SSL_CERT_FILE")
    )


def parse_proxy(address: str) -> UpstreamProxy:
    try:
        url = urlsplit(address)
        if url.scheme not in PORTS or not url.hostname:
            raise ValueError("not a proxy")
        auth = (unquote(url.username).encode(), unquote(url.password or "").encode()) if url.username else None
        return UpstreamProxy(url.scheme, url.hostname.encode("idna").decode(), url.port or PORTS[url.scheme], auth)
    except ValueError:  # the address is not shown, as it may hold a password
        raise BadVariable("HTTPS_PROXY, HTTP_PROXY and ALL_PROXY must be http, https or socks5 URLs") from None


@lru_cache(maxsize=4)
def tls_context(trusted: str | None) -> ssl.SSLContext:
    """Blocks while it loads the certificates."""
    import httpcore2  # 30 ms that a local server never needs; it knows where each system keeps its authorities

    try:
        return ssl.create_default_context(cafile=trusted) if trusted else httpcore2.default_ssl_context()
    except OSError as error:
        raise BadVariable(f"the certificates of SSL_CERT_FILE cannot be loaded: {error}") from error


def root_cause(error: BaseException) -> BaseException:
    """The wrappers say "all attempts to connect failed", or nothing. A pool leaves the cause only in `__context__`."""
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    return root_cause(inner) if inner else error


def _proxy_for(url: SplitResult, environ: Mapping[str, str]) -> str | None:
    proxy = _variable(environ, f"{url.scheme}_proxy") or _variable(environ, "all_proxy")
    if not proxy or _is_loopback(url.hostname or ""):
        return None
    from urllib import request  # 7 ms and 0.4 MB, needed only behind a proxy

    if request.proxy_bypass_environment(url.netloc, {"no": _variable(environ, "no_proxy")}):  # type: ignore[attr-defined]
        return None
    return proxy.replace("socks://", "socks5://", 1) if "://" in proxy else f"http://{proxy}"  # as GNOME writes it


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name) or environ.get(name.upper(), "")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
