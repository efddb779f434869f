"""Fitting arrays to a net's batch size."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._blob import Array


def fit(name: str, values: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """One batch for the blob `name`, broadcast to its shape."""
    array = np.asarray(values)
    if array.shape == shape:
        return array
    if not shape and array.size == 1:
        return array.reshape(())
    if shape and array.shape[:1] == shape[:1]:
        try:
            while array.ndim > len(shape) and len(array) == 1:
                array = array[0]
            return np.broadcast_to(array, shape)
        except ValueError:
            pass
    raise ValueError(
        f"the array for {name!r} has the shape {np.shape(values)}, but the blob has {shape}; "
        f"to change that, call net.blobs[{name!r}].reshape(...) first"
    )


def sample_count(arrays: Mapping[str, Any]) -> int:
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) != 1:
        raise ValueError(f"the arrays must hold the same number of samples, but hold {counts}")
    return next(iter(counts.values()))


def split(arrays: Mapping[str, Any], size: int) -> Iterator[dict[str, Array]]:
    """Cuts the arrays into batches. Zeros fill up the last one."""
    for start in range(0, sample_count(arrays), size):
        batch = {}
        for name, array in arrays.items():
            part = np.asarray(array[start : start + size], dtype=np.float32)
            if len(part) < size:
                part = np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1))
            batch[name] = part
        yield batch


class Collector:
    """Joins what a net gives for each batch of `split(arrays, size)`."""

    def __init__(self, arrays: Mapping[str, Any], size: int) -> None:
        self._samples, self._size = sample_count(arrays), size
        if self._samples == 0:
            raise ValueError("the arrays hold no samples")
        self._parts: dict[str, list[Array]] = defaultdict(list)

    def add(self, results: Mapping[str, Array]) -> None:
        for name, view in results.items():
            self._parts[name].append(view.copy())

    def joined(self) -> dict[str, Array]:
        """Each blob's batches, without the rows that came from padding."""
        padded = math.ceil(self._samples / self._size) * self._size
        results = {}
        for name, parts in self._parts.items():
            whole = np.concatenate(parts) if parts[0].ndim else np.stack(parts)
            if parts[0].ndim and all(len(part) == len(parts[0]) for part in parts):
                rows_per_sample, rest = divmod(len(whole), padded)
                whole = whole if rest else whole[: self._samples * rows_per_sample]
            results[name] = whole
        return results
