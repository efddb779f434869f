"""Composes a detection set: Fashion-MNIST's garments, at random sizes and places on a canvas."""

import gzip
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Bytes = NDArray[np.uint8]
Box = tuple[int, int, int, int]

CANVAS, SMALLEST, LARGEST = 112, 28, 56
MAX_GARMENTS = 4
CLASSES = 10


def read_garments(folder: Path, part: str) -> tuple[Bytes, Bytes]:
    """The images and labels of `part`, which is "train" or "t10k"."""

    def read(name: str, header: int) -> Bytes:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, SMALLEST, SMALLEST)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8)


def overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def compose(images: Bytes, labels: Bytes, random: np.random.Generator) -> tuple[Bytes, str]:
    """A scene, and a line for each garment in it: the label from 1, then its tight box."""
    canvas = np.full((CANVAS, CANVAS), random.integers(40), np.uint8)
    placed: dict[Box, int] = {}
    for index in random.integers(len(images), size=MAX_GARMENTS):
        size = (SMALLEST + int(random.integers(LARGEST - SMALLEST + 1)),) * 2
        garment = np.asarray(Image.fromarray(images[index]).resize(size, Image.Resampling.BILINEAR))
        rows, columns = (np.flatnonzero(garment.max(axis) > 32) for axis in (1, 0))
        if len(rows) == 0:
            continue
        garment = garment[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        height, width = garment.shape
        top, left = (int(random.integers(CANVAS - side + 1)) for side in garment.shape)
        box = (left, top, left + width, top + height)
        if any(overlap(box, other) for other in placed):
            continue
        place = canvas[top : top + height, left : left + width]
        np.maximum(place, garment, out=place)
        placed[box] = int(labels[index]) + 1
    return canvas, "".join("{} {} {} {} {}\n".format(placed[box], *box) for box in placed)


def write_database(garments: Path, part: str, count: int, database: Path, converter: Path) -> None:
    """Stores `count` scenes as colour JPEGs, since detectors expect three channels."""
    images, labels = read_garments(garments, part)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for n in range(count):
            pixels, boxes = compose(images, labels, random)
            Image.fromarray(pixels).save(f"{scratch}/{n}.pgm")
            Path(scratch, f"{n}.txt").write_text(boxes)
        listing = Path(scratch, "list")
        listing.write_text("".join(f"{n}.pgm {n}.txt\n" for n in range(count)))
        flags = ["--anno_type=detection", "--label_type=txt", "--encode_type=jpg"]
        subprocess.run([converter, *flags, f"{scratch}/", listing, database], check=True)
