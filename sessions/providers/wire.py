"""What a wire API's module provides, and the parts of encoding that they share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from protocol.events import ToolCall
from sessions.providers.draft import Draft
from sessions.providers.facts import Facts
from sessions.providers.messages import AssistantMessage, Image, Request, ToolResult, UserMessage
from sessions.settings.schema import Effort, ProviderSettings

Json = dict[str, Any]
Quirk = Literal[
    "demands_reasoning",
    "no_user_after_tool",
    "no_summaries",
    "no_moving_cache",
    "no_cache_control",
    "plain_ids",
    "new_cap_name",
    "effort_clamped",
]

DEFAULT_WINDOW = 128_000
DEFAULT_OUTPUT_CAP = 32_000


class Target(Struct, frozen=True):
    """The model that a request goes to."""

    model: str  # provider/name
    provider_id: str
    name: str
    provider: ProviderSettings
    base_url: str = ""
    vendor: str = ""
    facts: Facts = Facts()
    is_listed: bool = False  # in the built-in table
    is_claude: bool = False
    bills_itself: bool = False  # each reply says what it cost
    output_cap: int | None = None  # the user's
    effort: Effort | None = None
    quirks: frozenset[Quirk] = frozenset()  # learnt from its refusals

    @property
    def is_gemini(self) -> bool:
        return "gemini" in self.name.lower()

    @property
    def is_priced(self) -> bool:
        return bool(self.facts.prices) or self.bills_itself

    @property
    def required_output_cap(self) -> int:
        """For a model that needs one. It fits beside a conversation that is about to be compacted."""
        window = self.facts.context_window or DEFAULT_WINDOW
        if self.facts.max_output_tokens:
            return self.output_cap or min(self.facts.max_output_tokens, window // 5)
        return self.output_cap or min(DEFAULT_OUTPUT_CAP, window // 4)

    @property
    def cache_control(self) -> Json:
        return {"type": "ephemeral", "ttl": "1h"} if self.provider.cache_ttl == "1h" else {"type": "ephemeral"}


class Exchange(Struct):
    """Adjacent replies and what follows them, made fit for the target: nothing is blank, and nothing foreign."""

    replies: list[AssistantMessage] = []
    results: list[ToolResult] = []
    prompts: list[UserMessage] = []

    def parts(self) -> list[str | Image]:
        return [part for prompt in self.prompts for part in prompt.parts]


class Api(Struct, frozen=True):
    path: str
    headers: Callable[[str | None], dict[str, str]]  # given the key
    envelope: Callable[[Target, Request], Json]  # a body whose last field is the list that the history goes on
    items: Callable[[Target, Exchange], Iterator[Json]]
    draft: Callable[[], Draft]
    binds_thinking: bool = False  # to the conversation before it
    mark_end: Callable[[Target, bytes], bytes] | None = None  # may change the encoding of the last exchange


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def dollars(cost: object) -> float | None:
    """Servers put all sorts of things in a field named `cost`."""
    return float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def in_order(reply: AssistantMessage, layout: Sequence[Json]) -> Iterator[tuple[Json, str | ToolCall | None]]:
    """Pair each entry of `layout` with the text or call that it stands for, then yield whatever is left over.

    Signed reasoning must go back between the same neighbours. So a layout lists a reply's parts as they came:
    reasoning in full, and for the rest, which the reply already holds, `{"type": "text", "length": N}` or
    `{"type": "call"}`.
    """
    text, calls = reply.text, iter(reply.calls)
    texts_left = sum(entry["type"] == "text" for entry in layout)
    for entry in layout:
        if entry["type"] == "text":
            texts_left -= 1
            end = entry["length"] if texts_left else len(text)  # redaction may have changed the length
            if text[:end].strip():
                yield entry, text[:end]
            text = text[end:]
        elif entry["type"] != "call":
            yield entry, None
        elif call := next(calls, None):
            yield entry, call
    if text.strip():
        yield {}, text
    for call in calls:
        yield {}, call
