import base64
import io
import random

import pytest
from PIL import Image

from sessions.images import MAX_BYTES, MAX_SIDE, ORIENTATION, fit


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def fitted(data):
    block = fit(data)
    raw = base64.b64decode(block.data)
    image = Image.open(io.BytesIO(raw))
    assert block.mime_type == image.get_format_mimetype() and len(raw) <= MAX_BYTES and max(image.size) <= MAX_SIDE
    return image


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_that_fits_keeps_its_bytes(kind):
    data = saved(Image.new("RGB", (40, 30), "red"), kind)
    assert (base64.b64decode(fit(data).data), fit(data).mime_type) == (data, f"image/{kind.lower()}")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "LA"])
def test_a_wide_image_is_scaled_and_keeps_its_shape(mode):
    assert fitted(saved(Image.new(mode, (4000, 100)), "PNG")).size == (2000, 50)


def test_sixteen_bits_keep_their_brightness():
    assert fitted(saved(Image.new("I;16", (4000, 10), 0x8000), "PNG")).getpixel((0, 0)) == (128, 128, 128)


def test_a_heavy_image_is_made_light():
    noise = Image.frombytes("RGBA", (700, 700), random.Random(1).randbytes(700 * 700 * 4))
    assert fitted(saved(noise, "PNG", compress_level=0)).size == (700, 700)


def test_a_photo_is_turned_upright_and_an_animation_stands_still():
    (exif := Image.Exif())[ORIENTATION] = 6
    assert fitted(saved(Image.new("RGB", (40, 30)), "JPEG", exif=exif)).size == (30, 40)
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert not fitted(saved(first, "GIF", save_all=True, append_images=[second])).is_animated


def test_a_bad_image_is_refused_with_the_cause():
    whole = saved(Image.linear_gradient("L"), "PNG")
    vast = saved(Image.new("1", (9000, 9000)), "PNG")
    for data, cause in [(b"<svg/>", "not a PNG"), (whole[:-200], "truncated"), (vast, "9000x9000")]:
        with pytest.raises(ValueError, match=cause):
            fit(data)
