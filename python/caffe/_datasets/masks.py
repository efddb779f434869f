"""Images with masks, which are indexed or gray PNGs."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import Error, FileError
from .._pictures import upright_size
from .samples import IGNORED, Dataset, Sample, Task

Mask = NDArray[np.uint8]


def read_mask(path: Path, binary: bool = False) -> Mask:
    try:
        mask: Mask = _core.decode_mask(path.read_bytes())
    except Error as error:
        raise FileError(f"cannot read the mask {path}: {error}") from None
    return mask // np.uint8(IGNORED) if binary else mask


def _count_labels(image: Path, path: Path) -> NDArray[np.int64]:
    mask, (width, height) = read_mask(path), upright_size(image)
    if mask.shape != (height, width):
        raise FileError(
            f"the mask {path} is {mask.shape[1]} wide and {mask.shape[0]} high, but {image} is "
            f"{width} and {height}"
        )
    return np.bincount(mask.ravel(), minlength=IGNORED + 1)


def read_masks(pairs: dict[Path, Path], names: list[str]) -> Dataset:
    """`pairs` has each image's mask. Without `names`, the classes are named by their numbers."""
    with ThreadPoolExecutor() as pool:
        each = list(pool.map(_count_labels, pairs, pairs.values()))
    totals = np.sum(each, axis=0)
    binary = totals[IGNORED] > 0 and not totals[1:IGNORED].any() and len(names) in (0, 2)
    if binary:
        totals[1] = totals[IGNORED]
    for mask, counts in zip(pairs.values(), each, strict=True):
        if names and (beyond := np.flatnonzero(counts[len(names) : IGNORED])).size:
            raise FileError(
                f"the mask {mask} has the class {len(names) + beyond[0]}, but the last is "
                f'{len(names) - 1}, "{names[-1]}"; {IGNORED} marks pixels that do not count'
            )
    found = Counter({int(label): int(totals[label]) for label in np.flatnonzero(totals[:IGNORED])})
    classes = names or [str(label) for label in range(max(found, default=0) + 1)]
    samples = [Sample(image, mask=mask) for image, mask in pairs.items()]
    return Dataset(Task.SEGMENT, classes, samples, found, bool(binary))
