"""The host function `fetch`: its declaration. The work is in fetching.py, which is imported at the first call."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from sessions.importing import import_in_thread
from sessions.settings.schema import DAY_MS
from sessions.tools.function import HostFunction, ToolContext

MAX_BODY_BYTES = 10 << 20
MAX_REDIRECTS = 10
TIMEOUT_MS = 60_000
RESPONSE_TYPE = (
    "{ok: boolean, status: number, url: string, headers: {get(name: string): string | null}, "
    "text(): Promise<string>, json(): Promise<any>}"
)
DOC = f"""\
Make an HTTP request. Both bodies are text.

A response is read as UTF-8, up to {MAX_BODY_BYTES >> 20} MiB; for anything else use sh("curl -o FILE ..."). \
`timeoutMs` defaults to {TIMEOUT_MS}. Up to {MAX_REDIRECTS} redirects are followed, and each needs permission as the \
first request does."""


class RequestInit(Struct, rename="camel", frozen=True):
    """The standard's other fields, such as `cache`, are ignored."""

    method: Annotated[str, Meta(pattern=r"^[A-Za-z]{1,20}\Z")] = "GET"
    headers: dict[str, str] = {}
    body: str | None = None
    redirect: Literal["follow", "manual", "error"] = "follow"
    timeout_ms: Annotated[int, Meta(ge=1, le=DAY_MS)] = TIMEOUT_MS


class Response(Struct, rename="camel", tag="turnd.response"):
    """glue.js turns this into what `RESPONSE_TYPE` describes."""

    status: int
    status_text: str
    url: str
    redirected: bool
    headers: dict[str, str]
    body: str


async def fetch(
    context: ToolContext, url: str, init: RequestInit | None = None
) -> Annotated[Response, Meta(extra_json_schema={"tsType": RESPONSE_TYPE})]:
    await import_in_thread("sessions.tools.web.fetching")
    from sessions.tools.web import fetching

    return await fetching.fetch(context, url, init or RequestInit())


FUNCTIONS = (HostFunction("fetch", fetch, DOC),)
