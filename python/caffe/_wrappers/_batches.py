"""Fitting arrays to a net's batch size."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._blob import Array
from ._dlpack import to_numpy


def fit(name: str, values: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """One batch for the blob `name`, broadcast to its shape."""
    array = to_numpy(values)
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
    if 0 in counts.values():
        raise ValueError("the arrays hold no samples")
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


def join(batches: list[dict[str, Array]], arrays: Mapping[str, Any], size: int) -> dict[str, Array]:
    """Joins a net's results for `split(arrays, size)`, without the rows that came from padding."""
    results = {}
    for name in batches[0]:
        parts = [batch[name] for batch in batches]
        whole = np.concatenate(parts) if parts[0].ndim else np.stack(parts)
        if parts[0].ndim and all(len(part) == len(parts[0]) for part in parts):
            rows_per_sample, rest = divmod(len(parts[0]), size)
            whole = whole if rest else whole[: sample_count(arrays) * rows_per_sample]
        results[name] = whole
    return results
