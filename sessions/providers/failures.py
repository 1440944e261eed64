"""Why one attempt at a request failed, and whether another could succeed."""

import re
import time
from typing import Any

import msgspec

from sessions.providers.messages import ErrorKind, Pause

MAX_EXCERPT = 1000
OVERFLOW = (
    r"context[ _](length|window|size|limit)|prompt is too long|input is too long|prompt too long|request_too_large"
    r"|maximum (prompt length|number of tokens|allowed input length)|exceeded model token limit|range of input length"
    r"|reduce the length of the messages|(input|prompt) length.{0,40}(exceed|longer than)|maximum model length"
    r"|no user query found"  # Ollama, having dropped the prompt from its window
)
TRANSIENT = r"overloaded|server_error|api_error|timeout|unavailable"
OVERLOAD = r"overloaded|at capacity|temporarily unavailable|try again later"
RATE_LIMIT = r"rate.?limit|too.many.requests|resource.exhausted|throttl"
# Gemini words a passing limit as OpenAI does an empty balance, "exceeded your current quota": only the code tells.
NO_CREDIT = (
    r"insufficient[_ ](quota|balance|credits|funds)|billing_(error|hard_limit|not_active)|credit balance is too low"
    r"|exceeded_current_quota|credits are depleted"
)
UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600}
DURATION = r"(\d{1,9}(?:\.\d{1,12})?) ?(milliseconds?|ms|seconds?|secs?|s|minutes?|mins?|m|hours?|h)(?![a-z])"


class AttemptFailed(Exception):
    """The message may hold a secret: the router redacts it, and only then shortens it."""

    def __init__(
        self,
        message: str,
        kind: ErrorKind = "provider",
        *,
        passing: Pause | None = None,
        status: int | None = None,
        retry_after: float = 0,
        remedy: str = "",
    ) -> None:
        """`passing` is set if waiting may help. An error inside a stream has the `status` 200, or its own code."""
        super().__init__(message)
        self.kind = kind
        self.passing = passing
        self.status = status
        self.retry_after = retry_after
        self.remedy = remedy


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
    failure = _classified(f"HTTP {status}: {said}" if said else f"HTTP {status}", status, text, _passing(status))
    if failure.passing:
        failure.retry_after = _header_wait(headers) or failure.retry_after
    return failure


def stream_failure(error: Any) -> AttemptFailed:
    """The failure for an error object inside a 200 stream."""
    fields = error if isinstance(error, dict) else {}
    code, message = fields.get("code"), _message(error)
    labels = f"{fields.get('type')} {code}"
    said = f"{labels} {message[: 4 * MAX_EXCERPT]}"
    if isinstance(code, int) and 400 <= code < 600:
        return _classified(message, code, said, _passing(code))
    if re.search(RATE_LIMIT, said, re.IGNORECASE):
        return _classified(message, 200, said, "rate_limit")
    is_outage = re.search(TRANSIENT, labels) or re.search(OVERLOAD, said, re.IGNORECASE)
    return _classified(message, 200, said, "outage" if is_outage else None)


def _classified(message: str, status: int, said: str, passing: Pause | None) -> AttemptFailed:
    said = said.lower()
    if status == 402 or re.search(NO_CREDIT, said):
        return AttemptFailed(message, status=402, remedy="add credit to the account, or choose another model")
    # A request that is larger than a whole minute's allowance will never be let through.
    never_fits = passing == "rate_limit" and "request too large" in said
    if status == 413 or never_fits or (passing != "rate_limit" and re.search(OVERFLOW, said)):
        return AttemptFailed(message, "overflow", status=status)
    return AttemptFailed(message, passing=passing, status=status, retry_after=_spoken_wait(said) if passing else 0)


def excerpt(text: str) -> str:
    """Another program's words as one printable line of bounded length."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * MAX_EXCERPT]).split())
    return line if len(line) <= MAX_EXCERPT else line[:MAX_EXCERPT] + "…"


def _passing(status: int) -> Pause | None:
    if status == 429:
        return "rate_limit"
    return "outage" if status in (408, 409) or (500 <= status < 600 and status not in (501, 505)) else None


def _message(error: Any) -> str:
    match error:
        case [inner] | {"error": dict() as inner}:  # Gemini wraps its error in a list
            return _message(inner)
        case {"message": str() as message, "metadata": {"raw": str() as upstream}}:  # OpenRouter
            return f"{message}: {upstream}"
        case {"message": str() as message} | {"error": str() as message} | {"detail": str() as message}:
            return message
    return str(error)


def _header_wait(headers: dict[bytes, bytes]) -> float:
    """Retry-After is a number of seconds or a date."""
    for name, unit in ((b"retry-after-ms", 0.001), (b"retry-after", 1)):
        if re.fullmatch(rb"[0-9]{1,15}(\.[0-9]+)?", value := headers.get(name, b"")):
            return float(value) * unit
    from email.utils import parsedate_to_datetime  # late: a few milliseconds of the daemon's start

    try:
        return max(parsedate_to_datetime(value.decode(errors="replace")).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return 0


def _spoken_wait(said: str) -> float:
    """As in "try again in 1m11.5s", "retry after 20 seconds" and Gemini's `"retryDelay": "7s"`."""
    found = re.search(rf"(?:(?:try again|retry) (?:in|after) |retrydelay\W+)((?:{DURATION} ?)+)", said)
    return sum(float(count) * UNITS[unit[:3]] for count, unit in re.findall(DURATION, found[1])) if found else 0
