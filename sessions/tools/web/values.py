"""What `fetch` takes and returns, and its limits."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

import trio
from msgspec import Meta, Struct

from sessions.settings.schema import DAY_MS

MAX_BODY_BYTES = 10 << 20
MAX_REDIRECTS = 10
TIMEOUT_MS = 60_000

Loopback = Callable[[int], Awaitable[trio.socket.SocketType | None]]  # connects to a port in the session's jail


class RequestInit(Struct, rename="camel", frozen=True):
    """The standard's other fields, such as `cache`, are ignored."""

    method: Annotated[str, Meta(pattern=r"^[A-Za-z]{1,20}\Z")] = "GET"
    headers: dict[str, str] = {}
    body: str | None = None
    redirect: Literal["follow", "manual", "error"] = "follow"
    timeout_ms: Annotated[int, Meta(ge=1, le=DAY_MS)] = TIMEOUT_MS


class Fetched(Struct, rename="camel", tag="turnd.response"):
    """glue.js turns this into an object like the standard `Response`."""

    status: int
    status_text: str
    url: str
    redirected: bool
    headers: dict[str, str]
    body: str
