"""Making an image one that every provider accepts, before it becomes part of a history that is sent again and again."""

import base64
import io

from protocol.content import ImageBlock

# Anthropic is the strictest: 2,000 pixels a side once a request has over 20 images, and 5 MB of base64 for each.
MAX_SIDE = 2_000
MAX_BYTES = 1 << 20  # a whole request may have 32 MB, so this leaves room for a session's worth of screenshots
MAX_PIXELS = 80_000_000  # decoded, that is 320 MB
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
ORIENTATION = 0x0112  # the EXIF tag


def fit(data: bytes) -> ImageBlock:
    """The image as it is if it fits, or else upright, still and scaled down. Blocks. Raises ValueError."""
    from PIL import Image, ImageOps, UnidentifiedImageError  # 25 ms and 4 MB that most sessions never need

    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has {image.width}x{image.height} pixels, over {MAX_PIXELS // 10**6} million")
            is_plain = not getattr(image, "is_animated", False) and image.getexif().get(ORIENTATION, 1) == 1
            if is_plain and image.mode != "CMYK" and max(image.size) <= MAX_SIDE and len(data) <= MAX_BYTES:
                image.load()  # a provider would refuse a damaged one
                return _block(image.format or "", data)
            is_photo = image.format == "JPEG"
            image.draft(None, (MAX_SIDE, MAX_SIDE))
            picture = ImageOps.exif_transpose(image)
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, GIF or WebP image") from None
    except (OSError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise ValueError(f"it cannot be decoded: {error}") from None
    if picture.mode == "I;16":  # converting would clip it to white
        picture = picture.point(lambda level: level / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    side, kind = MAX_SIDE, "JPEG" if is_photo else "PNG"
    while True:
        picture.thumbnail((side, side))
        if kind == "JPEG" and picture.mode == "RGBA":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
        picture.save(encoded := io.BytesIO(), kind, quality=85, compress_level=3)
        if encoded.tell() <= MAX_BYTES:
            return _block(kind, encoded.getvalue())
        side, kind = (side, "JPEG") if kind == "PNG" else (max(picture.size) * 3 // 4, kind)


def _block(kind: str, data: bytes) -> ImageBlock:
    subtype = "jpeg" if kind == "MPO" else kind.lower()  # a camera's JPEG with a preview inside
    return ImageBlock(data=base64.b64encode(data).decode(), mime_type=f"image/{subtype}")
