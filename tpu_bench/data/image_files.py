"""Decodes an image file into its upright pixels."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from tpu_bench.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 100_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def decode(content: bytes) -> Image:
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"the image is larger than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError("this is not an image, or it is corrupt") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"the image is corrupt: {error}") from None
    if image.mode.startswith("I"):  # 16 bits, which a plain conversion would clip to white
        return image.convert("I").point(lambda value: value / 257 + 0.5)
    return image


def size_and_orientation(file: Path) -> tuple[tuple[int, int], int] | None:
    """Return the size that `decode` gives, and the EXIF orientation. Most formats need no decoding for that."""
    from PIL import ExifTags, Image

    try:
        with Image.open(file, formats=_FORMATS) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            if image.format == "TIFF":  # Pillow turns these by itself
                return decode(file.read_bytes()).size, orientation
            return (image.height, image.width) if orientation in (5, 6, 7, 8) else image.size, orientation
    except (OSError, SyntaxError, ValueError, InputError, Image.DecompressionBombError, Warning):
        return None
