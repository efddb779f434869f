"""Composes scenes of Fashion-MNIST's garments, at random sizes and places on a canvas.

As a program, it saves them as two data sets for `caffe finetune`: FOLDER/with_masks and
FOLDER/with_boxes. Their held-out scenes are of the test set's garments.
"""

import argparse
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
NAMES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)
CLASSES = len(NAMES)
DARKEST = 32


def read_garments(folder: Path, part: str) -> tuple[Bytes, Bytes]:
    """The images and labels of `part`, which is "train" or "t10k"."""

    def read(name: str, header: int) -> Bytes:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, SMALLEST, SMALLEST)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8)


def overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def compose(
    images: Bytes, labels: Bytes, random: np.random.Generator
) -> tuple[Bytes, Bytes, dict[Box, int]]:
    """A scene, its mask, and the label of each garment's tight box. Labels count from 1."""
    mask = np.zeros((CANVAS, CANVAS), np.uint8)
    canvas = np.full((CANVAS, CANVAS), random.integers(40), np.uint8)
    placed: dict[Box, int] = {}
    for index in random.integers(len(images), size=MAX_GARMENTS):
        size = (SMALLEST + int(random.integers(LARGEST - SMALLEST + 1)),) * 2
        garment = np.asarray(Image.fromarray(images[index]).resize(size, Image.Resampling.BILINEAR))
        rows, columns = (np.flatnonzero(garment.max(axis) > DARKEST) for axis in (1, 0))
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
        mask[top : top + height, left : left + width][garment > DARKEST] = placed[box]
    return canvas, mask, placed


def write_database(garments: Path, part: str, count: int, database: Path, converter: Path) -> None:
    """Stores `count` scenes as colour JPEGs, since detectors expect three channels."""
    images, labels = read_garments(garments, part)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for n in range(count):
            pixels, _, boxes = compose(images, labels, random)
            Image.fromarray(pixels).save(f"{scratch}/{n}.pgm")
            Path(scratch, f"{n}.txt").write_text(
                "".join("{} {} {} {} {}\n".format(boxes[box], *box) for box in boxes)
            )
        listing = Path(scratch, "list")
        listing.write_text("".join(f"{n}.pgm {n}.txt\n" for n in range(count)))
        flags = ["--anno_type=detection", "--label_type=txt", "--encode_type=jpg"]
        subprocess.run([converter, *flags, f"{scratch}/", listing, database], check=True)


def yolo_line(box: Box, label: int) -> str:
    left, top, right, bottom = (edge / CANVAS for edge in box)
    numbers = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    return f"{label - 1} {' '.join(f'{number:.6f}' for number in numbers)}\n"


def write_folders(garments: Path, part: str, count: int, folder: Path, side: int) -> None:
    images, labels = read_garments(garments, part)
    random = np.random.default_rng(0)
    kinds = ("with_masks/images", "with_masks/masks", "with_boxes/images", "with_boxes/labels")
    pictures, masks, copies, texts = (
        folder / kind / ("train" if part == "train" else "val") for kind in kinds
    )
    for each in (pictures, masks, copies, texts):
        each.mkdir(parents=True)
    for n in range(count):
        pixels, mask, boxes = compose(images, labels, random)
        Image.fromarray(pixels).resize((side, side)).convert("RGB").save(
            pictures / f"{n}.jpg", quality=90
        )
        Image.fromarray(mask).resize((side, side), Image.Resampling.NEAREST).save(
            masks / f"{n}.png"
        )
        (copies / f"{n}.jpg").hardlink_to(pictures / f"{n}.jpg")
        (texts / f"{n}.txt").write_text("".join(map(yolo_line, boxes, boxes.values())))
    (folder / "with_masks/classes.txt").write_text("\n".join(("background", *NAMES)))
    (folder / "with_boxes/classes.txt").write_text("\n".join(NAMES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--scenes", type=int, default=10000, help="to train on")
    parser.add_argument("--test_scenes", type=int, default=1000)
    parser.add_argument("--side", type=int, default=CANVAS, help="in pixels")
    flags = parser.parse_args()
    write_folders(flags.data, "train", flags.scenes, flags.folder, flags.side)
    write_folders(flags.data, "t10k", flags.test_scenes, flags.folder, flags.side)
