"""HTTP clients for `fetch` and MCP, which use the turn's proxy and certificates as model requests do.

Importing this module loads the HTTP stack, and building a client may load certificates: do both in a thread.
"""

import ssl
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

import httpx2

from protocol import VERSION
from sessions.outbound import route_for
from sessions.tools.function import ToolError

HEADERS = {"user-agent": f"turnd/{VERSION}", "accept": "*/*", "accept-encoding": "gzip"}


def new_client(url: httpx2.URL, environ: Mapping[str, str], headers: Mapping[str, str]) -> httpx2.AsyncClient:
    """A client for the origin of `url`. It has no timeouts: the caller sets a deadline, and closes it."""
    try:
        _, _, proxy, trusted = route_for(urlsplit(f"{url.scheme}://{url.netloc.decode()}"), environ)
        tls = _tls_context(trusted)
    except (ValueError, OSError) as error:
        raise ToolError(f"cannot reach {url.host or url}: {error}") from None
    try:
        client = httpx2.AsyncClient(verify=tls, proxy=proxy, timeout=None, trust_env=False, headers=HEADERS)
    except (ValueError, ImportError, httpx2.InvalidURL):  # the address is not shown, as it may hold a password
        raise ToolError("HTTPS_PROXY and HTTP_PROXY must be http:// or https:// URLs") from None
    client.headers.update(headers)
    return client


@lru_cache(maxsize=4)
def _tls_context(trusted: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=trusted) if trusted else httpx2.create_ssl_context()
