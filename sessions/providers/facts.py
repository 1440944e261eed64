"""What is known of a model: its limits, its reasoning levels and its prices.

The built-in table has a line for each model. It is searched when a model is first used, and never held in memory.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from protocol.events import Tokens
from sessions.settings.schema import Effort

TABLE = os.path.join(os.path.dirname(__file__), "models.tsv")
EFFORTS: tuple[Effort, ...] = get_args(Effort)
MAKERS = ("anthropic", "openai", "gemini")  # whose models keep their names behind a gateway
VENDORS = {  # by the end of their host's name
    "anthropic.com": "anthropic",
    "openai.com": "openai",
    "generativelanguage.googleapis.com": "gemini",
    "openrouter.ai": "openrouter",
    "azure.com": "azure",
    "amazonaws.com": "bedrock",
    "api.aws": "bedrock",
    "cerebras.ai": "cerebras",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks_ai",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "moonshot.ai": "moonshot",
    "together.xyz": "together_ai",
    "x.ai": "xai",
    "z.ai": "zai",
}


class Prices(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Dollars per million tokens, for a prompt of more than `above`. A missing cache price is that of input."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    above: int = 0


class Facts(Struct, frozen=True, array_like=True):
    """None is unknown."""

    context_window: int | None = None
    max_output_tokens: int | None = None
    images: bool | None = None
    efforts: tuple[Effort, ...] | None = None
    thinking: Literal["budget", "adaptive", "unasked"] | None = None  # how Claude is asked to think
    prices: tuple[Prices, ...] = ()  # for ever longer prompts

    def clamp(self, effort: Effort | None) -> Effort | None:
        """The nearest level that the model has. Only `none` itself turns its reasoning off."""
        if effort is None or self.efforts is None or effort in self.efforts:
            return effort
        levels = [level for level in self.efforts if level != "none"]
        return min(levels, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)), default=None)

    def cost(self, tokens: Tokens, written: int = 0, written_1h: int = 0) -> float | None:
        """`written` of the input tokens went into the cache, and `written_1h` of those for an hour."""
        if not self.prices:
            return None
        prices = next(tier for tier in reversed(self.prices) if tokens.input > tier.above or not tier.above)
        read = prices.input if prices.cache_read is None else prices.cache_read
        write = prices.input if prices.cache_write is None else prices.cache_write
        write_1h = write if prices.cache_write_1h is None else prices.cache_write_1h
        parts = (
            (tokens.input - tokens.cached - written, prices.input),
            (tokens.cached, read),
            (written - written_1h, write),
            (written_1h, write_1h),
            (tokens.output, prices.output),
        )
        return round(sum(max(count, 0) * price for count, price in parts) / 1e6, 10)


def vendor_of(host: str) -> str | None:
    return next((vendor for domain, vendor in VENDORS.items() if f".{host}".endswith(f".{domain}")), None)


@lru_cache(maxsize=256)
def look_up(vendor: str, name: str) -> Facts | None:
    """The vendor's own entry for the model, or else that of its maker."""
    table = _table()
    for key in _keys(vendor, name):
        if (start := table.find(opening := f"\n{key}\t".encode())) >= 0:
            return msgspec.json.decode(table[start + len(opening) : table.index(b"\n", start + 1)], type=Facts)
    return None


def listed_names(vendor: str) -> list[str]:
    return re.findall(rf"^{re.escape(vendor)}/(.+?)\t", _table().decode(), re.MULTILINE)


def _table() -> bytes:
    with open(TABLE, "rb") as file:
        return file.read()


def _keys(vendor: str, name: str) -> Iterator[str]:
    yield f"{vendor}/{name}"
    for maker in MAKERS:
        yield f"{maker}/{claude_name(name) or name.rpartition('/')[2]}"


def claude_name(name: str) -> str | None:
    """Anthropic's own name for `us.anthropic.claude-haiku-4-5-v1:0` or `anthropic/claude-sonnet-5.5:thinking`."""
    found = re.search(r"claude[\w.-]*", name)
    return found and re.sub(r"-v\d+$", "", found[0]).replace(".", "-")
