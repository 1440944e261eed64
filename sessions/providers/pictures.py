"""The images of one conversation as one model gets them: scaled if too heavy, and left out if it refuses them.

A refusal seldom says which image is at fault. So ever more are left out on trial, and a trial stands only if
the request then succeeds.
"""

import base64
import contextlib
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence

import trio

from sessions.images import MAX_BYTES, fit
from sessions.providers.messages import AssistantMessage, Image, Message, ToolResult, UserMessage
from sessions.providers.wire import Target

LEFT_OUT = "(an image that this model could not read)"
MOST_TRIALS = 14  # every choice among four new images


class Pictures:
    def __init__(self, target: Target) -> None:
        self._model = target.model
        self._is_blind = target.facts.images is False
        self._scaled: dict[Image, Image] = {}
        self._refused: set[int] = set()  # by checksum, as stored with the replies
        self._on_trial: frozenset[int] = frozenset()
        self._trials: Iterator[Iterable[int]] | None = None

    def shown(self, image: Image) -> Image | None:
        left_out = self._refused | self._on_trial
        if self._is_blind or (left_out and _checksum(image) in left_out):
            return None
        return self._scaled.get(image, image) if self._scaled else image

    async def scale(self, messages: Sequence[Message]) -> None:
        """A tool's images were fitted when it read them, but a prompt's are as the client sent them."""
        for image in _images(messages):
            if len(image.data) * 3 // 4 > MAX_BYTES + 2 and image not in self._scaled and not self._is_blind:
                self._scaled[image] = await trio.to_thread.run_sync(_fitted, image, abandon_on_cancel=True)

    def keep_only(self, messages: Sequence[Message]) -> None:
        if self._scaled:
            self._scaled = {image: self._scaled[image] for image in _images(messages) if image in self._scaled}

    def recall(self, messages: Sequence[Message]) -> bool:
        """Learn from the model's earlier replies what it refused. Whether any of that is news."""
        known = len(self._refused)
        for message in messages:
            if isinstance(message, AssistantMessage) and message.native and message.model == self._model:
                self._refused.update(message.native.get("left_out", ()))
        return len(self._refused) > known

    def try_without(self, messages: Sequence[Message], *, only_new: bool) -> int:
        """Begin the next trial, and return how many images it leaves out. With none left, all are back."""
        if self._trials is None:
            self._trials = self._choices(messages, only_new)
        self._on_trial = frozenset(next(self._trials, ()))
        return len(self._on_trial)

    def end_trial(self, *, stands: bool) -> list[int]:
        """Returns the images that were on trial."""
        tried, self._on_trial, self._trials = sorted(self._on_trial), frozenset(), None
        if stands:
            self._refused.update(tried)
        return tried

    def _choices(self, messages: Sequence[Message], only_new: bool) -> Iterator[Iterable[int]]:
        replies = (i for i, m in enumerate(messages) if isinstance(m, AssistantMessage) and m.model == self._model)
        answered = max(replies, default=0)
        old, new = (self._suspects(part) for part in (messages[:answered], messages[answered:]))
        some = (itertools.combinations(reversed(new), count) for count in range(1, len(new)))
        choices: list[Iterable[int]] = [*itertools.islice(itertools.chain.from_iterable(some), MOST_TRIALS), new]
        if old and not only_new:
            # With too many in all, leaving out the new ones would work too, and blind the model for good.
            choices = [old, *choices, old + new] if new else [old]
        return filter(None, choices)

    def _suspects(self, messages: Sequence[Message]) -> list[int]:
        checksums = dict.fromkeys(_checksum(image) for image in _images(messages) if not self._is_blind)
        return [checksum for checksum in checksums if checksum not in self._refused]


def _images(messages: Sequence[Message]) -> Iterator[Image]:
    for message in messages:
        if isinstance(message, ToolResult):
            yield from message.images
        elif isinstance(message, UserMessage):
            yield from (part for part in message.parts if isinstance(part, Image))


def _checksum(image: Image) -> int:
    return zlib.crc32(image.data.encode())


def _fitted(image: Image) -> Image:
    with contextlib.suppress(ValueError):  # the provider has the last word on one that cannot be decoded here
        block = fit(base64.b64decode(image.data))
        return Image(block.mime_type, block.data)
    return image
