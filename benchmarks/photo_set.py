"""Cuts a stand-in for ImageNet out of a few photographs: a folder of JPEGs for each class."""

import functools
import io
import multiprocessing
import random
from pathlib import Path

from PIL import Image

CLASSES = 1000
FILE_BYTES = 100_000
# Width and height; most of ImageNet's images have one of these.
SIZES = [(500, 375)] * 5 + [(375, 500)] * 2 + [(500, 333), (500, 400), (600, 400)]
# Each photograph is cut at these widths, so that the files differ in their detail.
WIDTHS = (900, 1280)
FULL_CHROMA, SUBSAMPLED_CHROMA = 0, 2


def find_photographs(folder: Path) -> list[Path]:
    found = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not found:
        raise FileNotFoundError(f"{folder} holds no JPEG or PNG photographs")
    return found


@functools.cache
def _scaled(photograph: Path, width: int) -> Image.Image:
    with Image.open(photograph) as image:
        least = max(max(size) for size in SIZES)
        factor = max(width / image.width, least / image.height)
        size = round(image.width * factor), round(image.height * factor)
        return image.convert("RGB").resize(size, Image.Resampling.LANCZOS)


def _cut(image: Image.Image, rng: random.Random) -> Image.Image:
    width, height = rng.choice(SIZES)
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def _encode(image: Image.Image, quality: int, chroma: int, progressive: bool = False) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, subsampling=chroma, progressive=progressive)
    return file.getvalue()


def _write_share(job: tuple[Path, Path, int, range]) -> int:
    """Writes the images of these numbers, steering the quality to keep their mean size."""
    folder, photograph, width, numbers = job
    quality, written = 95, 0
    for done, number in enumerate(numbers, start=1):
        rng = random.Random(number)
        image = _cut(_scaled(photograph, width), rng)
        # One in a hundred is gray, and one progressive, which hardware cannot decode.
        odd = rng.randrange(100)
        chroma = rng.choice((FULL_CHROMA, SUBSAMPLED_CHROMA))
        file = _encode(image.convert("L") if odd == 0 else image, quality, chroma, odd == 1)
        (folder / f"{number % CLASSES:04}" / f"{number:08}.jpg").write_bytes(file)
        written += len(file)
        behind = done * FILE_BYTES - written
        if behind * (FILE_BYTES - len(file)) > 0:  # This file has moved the mean further off.
            quality = min(quality + 1, 100) if behind > 0 else max(quality - 1, 70)
    return written


def write(photographs: list[Path], folder: Path, count: int) -> float:
    """Returns the files' mean size in bytes. The same photographs give the same files."""
    for label in range(min(CLASSES, count)):
        (folder / f"{label:04}").mkdir(parents=True)
    sources = [(photograph, width) for photograph in photographs for width in WIDTHS] * 2
    jobs = [(folder, *source, range(i, count, len(sources))) for i, source in enumerate(sources)]
    with multiprocessing.Pool() as pool:
        return sum(pool.imap_unordered(_write_share, jobs)) / count
