"""ACP content blocks, which make up a prompt, and the base of every wire type."""

from typing import Literal

import msgspec

Mode = Literal["plan", "ask", "auto", "yolo"]
ADDED_TEXT = ("Sharing `", "Sharing the following file as context", "<turnd>")  # the first two are CodeCompanion's


class Wire(msgspec.Struct, rename="camel", omit_defaults=True):
    """Fields are camelCase on the wire, and one that holds its default is left out."""


class TextBlock(Wire, tag="text"):
    text: str


class ImageBlock(Wire, tag="image"):
    data: str  # base64
    mime_type: str


class ResourceLink(Wire, tag="resource_link"):
    uri: str
    name: str


class Resource(Wire):
    uri: str
    text: str | None = None
    blob: str | None = None  # base64
    mime_type: str | None = None


class ResourceBlock(Wire, tag="resource"):
    resource: Resource


Block = TextBlock | ImageBlock | ResourceLink | ResourceBlock


def own_words(prompt: list[Block]) -> str:
    """What the person typed, without the texts that an editor or turnd has put beside it."""
    texts = [block.text for block in prompt if isinstance(block, TextBlock)]
    return "\n".join([text for text in texts if not text.startswith(ADDED_TEXT)] or texts)


def text_of(prompt: list[Block]) -> str:
    """The words of a prompt, without its attachments."""
    return "\n".join(block.text for block in prompt if isinstance(block, TextBlock))
