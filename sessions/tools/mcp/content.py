"""What a server returns, as a cell's value or as a prompt. Images go to the model as images."""

import base64
from collections.abc import Callable, Iterator
from typing import Any

import trio

from protocol.content import Block, ImageBlock, Resource, ResourceBlock, ResourceLink, TextBlock
from sessions.images import fit
from sessions.tools.function import ToolError

PROMPT_CHARS = 1_000_000
PROMPT_IMAGES = 20

Json = dict[str, Any]


def value_of(structured: Any, blocks: list[Json]) -> Any:
    if structured is not None:
        return structured
    if all(block.get("type") == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return blocks


async def show_images(blocks: list[Json], attach: Callable[[ImageBlock], None]) -> str | None:
    """Returns why one could not be shown. That is no error, since the call has had its effect."""
    problem = None
    for data in _images(blocks):
        try:
            attach(await _fitted(data))
        except ToolError as error:  # the cell has shown all that it may
            return str(error)
        except ValueError as error:
            problem = str(error)
    return problem


async def as_prompt(messages: list[Json]) -> list[Block]:
    """One prompt for all the messages: a server does not get to write the model's side of the history."""
    blocks = [message["content"] for message in messages]
    characters = sum(len(block.get("resource", block).get("text", "")) for block in blocks)
    if characters > PROMPT_CHARS or len(list(_images(blocks))) > PROMPT_IMAGES:
        raise ToolError(f"the prompt has over {PROMPT_CHARS:,} characters or {PROMPT_IMAGES} images")
    prompt: list[Block] = []
    for message in messages:
        block = message["content"]
        if message["role"] != "user":
            prompt.append(TextBlock("An example of your answer:"))
        if data := next(_images([block]), None):
            try:
                prompt.append(await _fitted(data))
            except ValueError as error:
                raise ToolError(f"its image cannot be used: {error}") from None
        elif block["type"] == "text":
            prompt.append(TextBlock(block["text"]))
        elif block["type"] == "resource_link":
            prompt.append(ResourceLink(block["uri"], block["name"]))
        elif "text" in (resource := block.get("resource", {})):
            prompt.append(ResourceBlock(Resource(resource["uri"], resource["text"], None, resource.get("mimeType"))))
        else:
            prompt.append(TextBlock(f"[{resource.get('uri', block['type'])} is left out: it is not text or an image]"))
    return prompt


def _images(blocks: list[Json]) -> Iterator[str]:
    for block in blocks:
        held = block.get("resource", block)
        if held.get("mimeType", "").startswith("image/") and (data := held.get("data") or held.get("blob")):
            yield data


async def _fitted(data: str) -> ImageBlock:
    return await trio.to_thread.run_sync(lambda: fit(base64.b64decode(data)), abandon_on_cancel=True)
