"""Why one attempt at a request failed, and whether another could succeed."""

import re
import time
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import msgspec

MAX_EXCERPT = 1000
OVERFLOW = (
    r"context[ _](length|window|size|limit)|prompt is too long|input is too long|prompt too long|request_too_large"
    r"|maximum (prompt length|number of tokens)|exceeded model token limit|reduce the length of the messages"
)
TRANSIENT = r"overloaded|rate_limit|server_error|api_error|timeout|unavailable"


class AttemptFailed(Exception):
    """The message may hold a secret: the router redacts it, and only then shortens it."""

    def __init__(
        self,
        message: str,
        kind: Literal["provider", "timeout", "overflow", "config"] = "provider",
        *,
        transient: bool = False,
        status: int | None = None,
        retry_after: float = 0,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.transient = transient
        self.status = status
        self.retry_after = retry_after


def http_failure(status: int, headers: dict[bytes, bytes], body: bytes) -> AttemptFailed:
    text = body.decode(errors="replace")
    try:
        said = _message(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        said = text
    if 300 <= status < 400:  # following it would hand the key to another server
        said = f"redirected to {headers.get(b'location', b'').decode(errors='replace')}; check base_url"
    elif status == 200:
        said = f"the answer is not an event stream: {said or 'it is empty'}"
    message = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    if status == 413 or (status != 429 and re.search(OVERFLOW, text, re.IGNORECASE)):
        return AttemptFailed(message, "overflow", status=status)
    retry_after = _seconds(headers.get(b"retry-after", b"0").decode(errors="replace"))
    return AttemptFailed(message, transient=_is_transient(status), status=status, retry_after=retry_after)


def stream_failure(error: Any) -> AttemptFailed:
    """The failure for an error object inside a 200 stream."""
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    labels = f"{fields.get('type')} {code}"
    message = _message(error)
    if re.search(OVERFLOW, f"{labels} {message}", re.IGNORECASE):
        return AttemptFailed(message, "overflow")
    transient = _is_transient(code) if isinstance(code, int) else bool(re.search(TRANSIENT, labels))
    return AttemptFailed(message, transient=transient)


def excerpt(text: str) -> str:
    """Another program's words as one printable line of bounded length."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * MAX_EXCERPT]).split())
    return line if len(line) <= MAX_EXCERPT else line[:MAX_EXCERPT] + "…"


def _is_transient(status: int) -> bool:
    return status in (408, 429) or 500 <= status < 600


def _message(error: Any) -> str:
    match error:
        case [inner] | {"error": dict() as inner}:  # Gemini wraps its error in a list
            return _message(inner)
        case {"message": str() as message, "metadata": {"raw": str() as upstream}}:  # OpenRouter
            return f"{message}: {upstream}"
        case {"message": str() as message} | {"error": str() as message} | {"detail": str() as message}:
            return message
    return str(error)


def _seconds(retry_after: str) -> float:
    """Retry-After is a number of seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
