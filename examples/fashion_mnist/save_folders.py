#!/usr/bin/env python3
"""Saves images of Fashion-MNIST as PNG files, in a folder for each class."""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat"]
CLASSES += ["sandal", "shirt", "sneaker", "bag", "ankle boot"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=Path, help="a new folder")
    add("--count", type=int, default=2000, help="how many, from the first on (default: 2000)")
    add("--part", choices=("train", "t10k"), default="train", help="t10k is the test set")
    add("--source", type=Path, default="/usr/share/datasets/fashion-mnist", help="the .gz files")
    flags = parser.parse_args()
    if flags.count < 1:
        parser.error(f"--count is {flags.count}; give 1 or more")
    if flags.output.exists():
        sys.exit(f"{flags.output} exists already")

    def read(name: str, header: int, size: int) -> bytes:
        path = flags.source / f"{flags.part}-{name}-ubyte.gz"
        if not path.is_file():
            sys.exit(f"{path} is missing. Install dataset-fashion-mnist, or give --source.")
        with gzip.open(path) as file:
            return file.read(header + size * flags.count)[header:]

    labels = read("labels-idx1", 8, 1)
    images = np.frombuffer(read("images-idx3", 16, 28 * 28), np.uint8).reshape(-1, 28, 28)
    for index, (label, image) in enumerate(zip(labels, images, strict=True)):
        folder = flags.output / CLASSES[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    print(f"{len(labels)} images are in {flags.output}")


if __name__ == "__main__":
    main()
