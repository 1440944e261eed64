"""Carries out a `fetch`. Importing this module loads the HTTP stack.

Each redirect hop is an action of its own: the policy sees the URL exactly as it will be sent, and no header that
could hold a credential follows a redirect to another origin. Calls share no cookie and no connection.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import httpx2
import trio

from protocol.events import Action
from sessions.policy.decision import ALLOW
from sessions.policy.urls import LOOPBACK
from sessions.system.outbound import root_cause
from sessions.tools.function import Report, ToolContext, ToolError, performing
from sessions.tools.web.clients import HEADERS, new_client
from sessions.tools.web.loopback import OverStream
from sessions.tools.web.values import MAX_BODY_BYTES, MAX_REDIRECTS, Fetched, Loopback, RequestInit

# With a Host of the cell's choosing, a shared server would route the request to a site that the policy never saw.
COMPUTED_HEADERS = {"host", "content-length", "transfer-encoding"}
CROSS_ORIGIN_HEADERS = {*HEADERS, *COMPUTED_HEADERS, "accept-language", "range", "content-type"}


async def fetch(context: ToolContext, first_url: str, init: RequestInit, loopback: Loopback) -> Fetched:
    try:
        given = {name.lower(): value.strip() for name, value in init.headers.items()}
        headers = HEADERS | {name: value for name, value in given.items() if name not in COMPUTED_HEADERS}
        request = httpx2.Request(init.method, first_url.strip(), headers=headers, content=init.body)
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"fetch: bad URL or header: {error}") from None

    seconds_left = init.timeout_ms / 1000
    for hop in range(MAX_REDIRECTS + 1):
        url = _address(request.url)
        async with _cleared(context, request, url, loopback) as (client, report):
            with trio.move_on_after(seconds_left) as clock:  # set only now, so that an approval costs no time
                response, body = await _exchange(client, request, init)
            if clock.cancelled_caught:
                raise ToolError(f"fetch: {url} took over {init.timeout_ms} ms; pass a larger timeoutMs")
            seconds_left = max(0, clock.deadline - trio.current_time())
            report.output = f"{response.status_code} {response.reason_phrase}"

        following = response.next_request
        if following is None or init.redirect == "manual":
            text = body.decode("utf-8-sig", "replace")
            return Fetched(response.status_code, response.reason_phrase, url, hop > 0, dict(response.headers), text)
        if init.redirect == "error":
            raise ToolError(f'fetch: {url} redirects to {following.url}, and `redirect` is "error"')
        if following.url.origin != request.url.origin:
            for name in set(following.headers) - CROSS_ORIGIN_HEADERS:
                del following.headers[name]
        elif "cookie" in request.headers:  # httpx2 drops the caller's at every redirect
            following.headers["cookie"] = request.headers["cookie"]
        request = following
    raise ToolError(f"fetch: more than {MAX_REDIRECTS} redirects")


@asynccontextmanager
async def _cleared(
    context: ToolContext, request: httpx2.Request, url: str, loopback: Loopback
) -> AsyncIterator[tuple[httpx2.AsyncClient, Report]]:
    """A client for one hop, once that may go ahead. What the session's own jail serves needs no approval."""
    decision, inside = context.policy.fetch(url), None
    if decision.verdict != "deny" and request.url.scheme == "http" and request.url.host in (*LOOPBACK, "0.0.0.0"):
        inside = await loopback(request.url.port or 80)
    action = Action(context.action_id(), "fetch", f"{request.method} {url}")
    with inside or nullcontext():
        async with performing(context, action, ALLOW if inside else decision) as report:
            if inside:
                client = httpx2.AsyncClient(transport=OverStream(trio.SocketStream(inside)), trust_env=False)
            else:
                client = await trio.to_thread.run_sync(
                    new_client, request.url, context.environ, {}, abandon_on_cancel=True
                )
            async with client:
                yield client, report


def _address(url: httpx2.URL) -> str:
    """The URL as the server will see it."""
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ToolError(f"fetch: {str(url)!r} is not an http:// or https:// URL")
    if url.userinfo:  # https://trusted.example@other.example would mislead whoever approves it
        raise ToolError("fetch: a URL cannot hold a user name or password; send an Authorization header")
    return f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode()}"


async def _exchange(
    client: httpx2.AsyncClient, request: httpx2.Request, init: RequestInit
) -> tuple[httpx2.Response, bytearray]:
    try:
        response = await client.send(request, stream=True)
        try:
            wanted = response.next_request is None or init.redirect == "manual"
            return response, await _read(response) if wanted else bytearray()
        finally:
            await response.aclose()
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        cause = root_cause(error)
        raise ToolError(f"fetch: {request.url}: {str(cause) or type(cause).__name__}") from None


async def _read(response: httpx2.Response) -> bytearray:
    body = bytearray()
    with trio.CancelScope() as too_large:  # httpx2's nested generators clean up on a cancel, but not on `break`
        async for chunk in response.aiter_bytes():
            if not too_large.cancel_called:
                body += chunk
            if len(body) > MAX_BODY_BYTES:
                too_large.cancel()
            await trio.lowlevel.cancel_shielded_checkpoint()  # one read can inflate to many chunks
    if too_large.cancel_called:
        raise ToolError(f'fetch: the body is over {MAX_BODY_BYTES >> 20} MiB; save it with sh("curl -o FILE ...")')
    return body
