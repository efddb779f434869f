"""Composes a detection set: Fashion-MNIST's garments, at random sizes and places on a canvas."""

import gzip
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Box = tuple[int, int, int, int]

CANVAS, SMALLEST, LARGEST = 112, 28, 56
MOST_GARMENTS = 4
CLASSES = 10


def read_garments(folder: Path, part: str) -> tuple[Bytes, Bytes]:
    """The images and labels of `part`, which is "train" or "t10k"."""

    def read(name: str, header: int) -> Bytes:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, SMALLEST, SMALLEST)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8)


def enlarger(size: int) -> NDArray[np.float32]:
    """The matrix that interpolates a garment's 28 pixels to `size`."""
    centres = np.clip((np.arange(size) + 0.5) * SMALLEST / size - 0.5, 0, SMALLEST - 1)
    weights = np.maximum(1 - np.abs(centres[:, None] - np.arange(SMALLEST)), 0)
    return np.asarray(weights, np.float32)


ENLARGERS = [enlarger(size) for size in range(SMALLEST, LARGEST + 1)]


def touch(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def compose(images: Bytes, labels: Bytes, random: np.random.Generator) -> tuple[Bytes, str]:
    """A scene, and a line for each garment in it: the label from 1, then its tight box."""
    canvas = np.full((CANVAS, CANVAS), random.integers(40), np.uint8)
    placed: dict[Box, int] = {}
    for index in random.integers(len(images), size=MOST_GARMENTS):
        matrix = ENLARGERS[random.integers(len(ENLARGERS))]
        garment = (matrix @ images[index] @ matrix.T).astype(np.uint8)
        rows, columns = (np.flatnonzero(garment.max(axis) > 32) for axis in (1, 0))
        if len(rows) == 0:
            continue
        garment = garment[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        height, width = garment.shape
        top, left = (int(random.integers(CANVAS - side + 1)) for side in garment.shape)
        box = (left, top, left + width, top + height)
        if any(touch(box, other) for other in placed):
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
            Path(scratch, f"{n}.pgm").write_bytes(
                b"P5 %d %d 255 " % (CANVAS, CANVAS) + pixels.tobytes()
            )
            Path(scratch, f"{n}.txt").write_text(boxes)
        listing = Path(scratch, "list")
        listing.write_text("".join(f"{n}.pgm {n}.txt\n" for n in range(count)))
        flags = ["--anno_type=detection", "--label_type=txt", "--encode_type=jpg"]
        subprocess.run([converter, *flags, f"{scratch}/", listing, database], check=True)
