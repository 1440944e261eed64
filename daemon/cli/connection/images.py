"""Image files as blocks of a prompt."""

import base64
import re

from daemon.cli.errors import UsageError
from protocol.client import Json

MOST_BYTES = 20 << 20  # in base64, that still fits one message
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_SIGNATURE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL)


def image_block(path: str) -> Json:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MOST_BYTES or not (found := _SIGNATURE.match(data)):
        raise UsageError(f"{path} is not a PNG, JPEG, GIF or WebP image of at most {MOST_BYTES >> 20} MiB")
    return {"type": "image", "mimeType": f"image/{found.lastgroup}", "data": base64.b64encode(data).decode()}
