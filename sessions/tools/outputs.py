"""Shortens long output for the model, keeps the last few whole for `output`, and collects a cell's images."""

import os
from typing import Annotated

from msgspec import Meta

from protocol.content import ImageBlock
from sessions.tools.clipping import clip
from sessions.tools.function import HostFunction, ToolContext, ToolError

SHOWN_CHARS = 30_000
PAGE_CHARS = 25_000  # a page that is logged must not be cut again
KEPT_CHARS = 4_000_000
KEPT_OUTPUTS = 8
MOST_IMAGES = 8
DOC = f"""Read more of an output that was cut. `offset` and `limit` count characters.

`limit` defaults to {PAGE_CHARS}; a larger one suits searching the text in code. The last {KEPT_OUTPUTS} long \
outputs are kept, {KEPT_CHARS} characters in all, until the session has been idle for a while."""


class Outputs:
    def __init__(self) -> None:
        self._kept: dict[str, str] = {}  # oldest first
        self._images: list[ImageBlock] = []
        self.function = HostFunction("output", self._read, DOC)

    def show(self, output: str) -> str:
        if len(output) <= SHOWN_CHARS:
            return output
        name = os.urandom(3).hex()  # not a counter, which would start again after an eviction
        self._kept[name] = output[:KEPT_CHARS]
        while len(self._kept) > KEPT_OUTPUTS or sum(map(len, self._kept.values())) > KEPT_CHARS:
            del self._kept[next(iter(self._kept))]
        hint = f'read on with `await output("{name}", {{offset: {SHOWN_CHARS // 2}}})` in js'
        if len(output) > KEPT_CHARS:
            hint += f", up to offset {KEPT_CHARS}"
        return clip(output, SHOWN_CHARS, hint)

    def attach(self, image: ImageBlock) -> None:
        """Show an image with the running cell's output."""
        if len(self._images) >= MOST_IMAGES:
            raise ToolError(f"a cell can show {MOST_IMAGES} images; show the rest from another")
        self._images.append(image)

    def take_images(self) -> list[ImageBlock]:
        images, self._images = self._images, []
        return images

    def clear(self) -> None:
        self._images.clear()
        self._kept.clear()

    async def _read(
        self,
        context: ToolContext,
        id: str,
        *,
        offset: Annotated[int, Meta(ge=0)] = 0,
        limit: Annotated[int, Meta(ge=1)] = PAGE_CHARS,
    ) -> str:
        if id not in self._kept:
            raise ToolError(f"output {id!r} is not kept; the kept ones are: {', '.join(self._kept) or 'none'}")
        return self._kept[id][offset : offset + limit]
