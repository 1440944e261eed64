"""One attempt at a model request, from sending it to its last event, under the two timeouts.

`first_event_ms` runs until the first real event and `idle_ms` between later ones; there is no cap on the total.
The clock restarts after the listener has returned, so its time is not charged. However the attempt ends, its
request is released, and the listener hears nothing more.
"""

from collections.abc import Callable

import trio

from sessions.providers.connections import Transfer
from sessions.providers.draft import Draft, is_json_object
from sessions.providers.failures import AttemptFailed, http_failure
from sessions.providers.messages import Listener
from sessions.providers.response import Post
from sessions.providers.sse import EventSplitter
from sessions.providers.transport import Transport
from sessions.settings.schema import ProviderTimeouts

TRAILER_SECONDS = 2  # for what follows a whole reply: its usage, and the end that lets the connection be used again
MAX_ERROR_BYTES = 16 * 1024


async def watch(
    transport: Transport,
    post: Post,
    draft: Draft,
    listener: Listener,
    limits: ProviderTimeouts,
    begun: Callable[[], None],
) -> None:
    """Stream the answer to `post` into `draft` until the reply is whole, or raise AttemptFailed.

    `begun` is called once the server has accepted the request.
    """
    transfer = transport.request(post)
    try:
        await _stream(transfer, draft, listener, limits, begun)
    except BaseException:
        transfer.release(0)
        raise
    transfer.release(TRAILER_SECONDS)


async def _stream(
    transfer: Transfer, draft: Draft, listener: Listener, limits: ProviderTimeouts, begun: Callable[[], None]
) -> None:
    splitter, response = EventSplitter(), transfer.response
    opening: bytes | None = b""  # the body so far, until it proves to be an event stream
    deadline = trio.current_time() + limits.first_event_ms / 1000
    while data := await transfer.take(deadline):
        if opening is not None:
            opening = (opening + data)[:MAX_ERROR_BYTES]
        size, stop = draft.size, draft.stop
        if response.status == 200 and (events := splitter.feed(data)):
            if opening is not None:
                begun()
            opening = None
            _feed(draft, events, listener)
        if draft.ended:
            return
        if draft.size > size or draft.stop != stop:
            deadline = trio.current_time() + (TRAILER_SECONDS if draft.stop else limits.idle_ms / 1000)
        elif trio.current_time() >= deadline:
            break  # a flood of keepalives leaves `take` no time to notice
        elif response.status != 200:
            deadline = min(deadline, trio.current_time() + TRAILER_SECONDS)
    if response.status not in (0, 200):
        raise http_failure(response.status, response.headers, opening or b"")
    for event in splitter.finish() if transfer.ended else ():
        if event == b"[DONE]" or is_json_object(event.decode(errors="replace")):  # and not half of an event
            opening = None
            _feed(draft, [event], listener)
    if not draft.stop:
        raise _unfinished(transfer, draft, opening, limits)


def _feed(draft: Draft, events: list[bytes], listener: Listener) -> None:
    try:
        for event in events:
            if event and not draft.ended:
                draft.feed(event)
    except RecursionError:
        raise AttemptFailed("an event of the stream is nested too deeply") from None
    finally:
        draft.deliver(listener)  # the text that came before an error is kept


def _unfinished(transfer: Transfer, draft: Draft, opening: bytes | None, limits: ProviderTimeouts) -> AttemptFailed:
    if not transfer.ended:
        setting, limit = ("idle_ms", limits.idle_ms) if draft.size else ("first_event_ms", limits.first_event_ms)
        what = "the reply stalled for" if draft.size else "no reply began within"
        message = f"{what} {limit / 1000:g} s; to wait longer, raise provider_timeouts.{setting}"
        return AttemptFailed(message, "timeout", passing="outage")
    if transfer.failure:
        return transfer.failure
    headers = transfer.response.headers
    if opening is not None and b"event-stream" not in headers.get(b"content-type", b""):
        return http_failure(200, headers, opening)
    return AttemptFailed("the stream ended before the reply did", passing="outage")
