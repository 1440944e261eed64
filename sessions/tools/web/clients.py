"""HTTP clients for `fetch` and MCP, which use the turn's proxy and certificates as model requests do.

Importing this module loads the HTTP stack, and building a client may load certificates: do both in a thread.
"""

from collections.abc import Mapping
from urllib.parse import urlsplit

import httpx2

from sessions.system.outbound import USER_AGENT, BadVariable, parse_proxy, route_for, tls_context
from sessions.tools.function import ToolError

HEADERS = {"user-agent": USER_AGENT, "accept": "*/*", "accept-encoding": "gzip"}


def new_client(url: httpx2.URL, environ: Mapping[str, str], headers: Mapping[str, str]) -> httpx2.AsyncClient:
    """A client for the origin of `url`. It has no timeouts: the caller sets a deadline, and closes it."""
    try:
        route = route_for(urlsplit(f"{url.scheme}://{url.netloc.decode()}"), environ)
        if route.proxy:
            parse_proxy(route.proxy)  # httpx2's own refusal would show the address
        client = httpx2.AsyncClient(verify=tls_context(route.trusted), proxy=route.proxy, timeout=None, trust_env=False)
    except (ValueError, BadVariable, httpx2.InvalidURL) as error:
        raise ToolError(f"cannot reach {url.host or url}: {error}") from None
    client.headers.update(HEADERS)
    client.headers.update(headers)
    return client
