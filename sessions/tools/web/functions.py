"""The host function `fetch`: its declaration. The work is in fetching.py, which is imported at the first call."""

from typing import Annotated

from msgspec import Meta

from sessions.system.importing import import_in_thread
from sessions.tools.function import HostFunction, ToolContext
from sessions.tools.web.values import MAX_BODY_BYTES, MAX_REDIRECTS, TIMEOUT_MS, Fetched, Loopback, RequestInit

RESPONSE_TYPE = (
    "{ok: boolean, status: number, url: string, headers: {get(name: string): string | null}, "
    "text(): Promise<string>, json(): Promise<any>}"
)
DOC = f"""\
Make an HTTP request. Both bodies are text.

A response is read as UTF-8, up to {MAX_BODY_BYTES >> 20} MiB; for anything else use sh("curl -o FILE ..."). \
`timeoutMs` defaults to {TIMEOUT_MS}. Up to {MAX_REDIRECTS} redirects are followed, and each needs permission as the \
first request does. A server that a jailed command runs on localhost needs none."""


class Web:
    def __init__(self, loopback: Loopback) -> None:
        self._loopback = loopback
        self.function = HostFunction("fetch", self.fetch, DOC)

    async def fetch(
        self, context: ToolContext, url: str, init: RequestInit | None = None
    ) -> Annotated[Fetched, Meta(extra_json_schema={"tsType": RESPONSE_TYPE})]:
        await import_in_thread("sessions.tools.web.fetching")
        from sessions.tools.web import fetching

        return await fetching.fetch(context, url, init or RequestInit(), self._loopback)
