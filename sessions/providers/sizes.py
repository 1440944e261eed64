"""How many tokens a prompt has, before a server has counted them."""

import string
from collections.abc import Iterable, Iterator

import msgspec

from sessions.providers.messages import AssistantMessage, Request, UserMessage

CHARACTERS_PER_TOKEN = 3.5  # for text of which only the length is known
TOKENS_PER_MESSAGE = 5
# Tokens for each byte of a kind. By length alone, a table of numbers or a page of Chinese would count a third.
WEIGHTS = {
    string.ascii_lowercase.encode(): 0.24,
    string.ascii_uppercase.encode(): 1.0,
    string.digits.encode() + b"\n": 1.1,
    string.punctuation.encode(): 0.7,
    bytes(range(128, 256)): 0.4,
}


def estimate_tokens(pieces: Iterable[str]) -> int:
    texts = list(pieces)
    data = "".join(texts).encode(errors="replace")
    by_kind = (weight * (len(data) - len(data.translate(None, kind))) for kind, weight in WEIGHTS.items())
    return int(sum(by_kind)) + TOKENS_PER_MESSAGE * len(texts)


def texts(request: Request, start: int = 0) -> Iterator[str]:
    """Those of the messages from `start` on, and with the first message also what comes before it."""
    if not start:
        yield request.system
        yield msgspec.json.encode(request.tools).decode()
    for message in request.messages[start:]:
        if isinstance(message, UserMessage):
            yield from (part for part in message.parts if isinstance(part, str))
        elif isinstance(message, AssistantMessage):
            yield from (message.text, *(call.arguments for call in message.calls))
        else:
            yield message.output
