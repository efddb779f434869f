"""Pictures for people: images with their labels, masks or boxes drawn on them."""

import colorsys
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageDraw, ImageOps

Colour = tuple[int, int, int]
_QUARTER_TURNS = (5, 6, 7, 8)
_GOLDEN_RATIO = 0.618034


def upright_size(path: Path) -> tuple[int, int]:
    """The width and height, without decoding the pixels."""
    with Image.open(path) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.height, image.width) if turned else image.size


def open_picture(path: Path, least: int = 0, most: int | None = None) -> Image.Image:
    """In RGB and upright, with a longer side from `least` to `most` pixels."""
    with Image.open(path) as stored:
        picture = (ImageOps.exif_transpose(stored) or stored).convert("RGB")
    longer = max(picture.size)
    factor = min(max(longer, least), most or max(longer, least)) / longer
    return picture.resize(
        (max(round(picture.width * factor), 1), max(round(picture.height * factor), 1))
    )


def colour_of(label: int) -> Colour:
    """Black for class 0, and white for a mask's pixels that do not count."""
    if label in (0, 255):
        return (label,) * 3
    red, green, blue = colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.75, 1 - label % 3 * 0.12)
    return round(255 * red), round(255 * green), round(255 * blue)


def indexed(mask: NDArray[np.uint8]) -> Image.Image:
    image = Image.fromarray(mask)
    image.putpalette([level for label in range(256) for level in colour_of(label)])
    return image


def with_mask(picture: Image.Image, mask: NDArray[np.uint8]) -> Image.Image:
    """Tints all classes but the first."""
    tint, opacity = indexed(mask).convert("RGB"), Image.fromarray((mask != 0) * np.uint8(150))
    tint, opacity = (
        each.resize(picture.size, Image.Resampling.NEAREST) for each in (tint, opacity)
    )
    return Image.composite(tint, picture, opacity)


def with_boxes(
    picture: Image.Image, boxes: Iterable[tuple[int, Sequence[float], str]]
) -> Image.Image:
    """Each box has a label, edges in fractions of the picture, and a caption."""
    picture = picture.copy()
    pen, size = ImageDraw.Draw(picture), max(min(picture.size) // 30, 11)
    for label, edges, caption in boxes:
        left, top, right, bottom = (e * s for e, s in zip(edges, picture.size * 2, strict=True))
        colour = colour_of(label % 254 or 254)
        pen.rectangle(
            (left, top, max(right, left), max(bottom, top)), outline=colour, width=size // 6
        )
        _, _, width, height = pen.textbbox((0, 0), caption, font_size=size)
        x, y = max(min(left, picture.width - width - 4), 0), max(top - height - 2, 0)
        pen.rectangle((x, y, x + width + 4, y + height + 2), fill=colour)
        pen.text((x + 2, y), caption, fill="black", font_size=size)
    return picture


def encoded(picture: Image.Image, file_format: str) -> bytes:
    contents = io.BytesIO()
    picture.save(contents, file_format, quality=90)
    return contents.getvalue()
