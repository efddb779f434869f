"""Giving a net's inputs the shapes and values of arrays from any library."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ._blob import Blob
from ._dlpack import to_numpy

# An array for each input, by name or in order. For a single input, the array alone will do.
Batch: TypeAlias = Any


def by_name(batch: Batch, inputs: Sequence[str]) -> dict[str, NDArray[Any]]:
    if not inputs:
        raise ValueError("the net has no Input layer to take the arrays")
    if not hasattr(batch, "keys"):
        parts = batch if isinstance(batch, list | tuple) else [batch]
        if len(parts) != len(inputs):
            raise ValueError(f"got {len(parts)} arrays, but the inputs are {list(inputs)}")
        batch = dict(zip(inputs, parts, strict=True))
    if batch.keys() != set(inputs):
        raise ValueError(f"got arrays for {sorted(batch)}, but the inputs are {sorted(inputs)}")
    arrays = {name: to_numpy(batch[name]) for name in inputs}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise TypeError(f"the array for {name!r} holds {array.dtype}, not real numbers")
    return arrays


def _shape_for(name: str, array: NDArray[Any], blob: tuple[int, ...]) -> tuple[int, ...]:
    """The array's own, unless it has other axes for samples of the same size, as labels may."""
    if array.ndim == len(blob):
        return array.shape
    if array.ndim and blob and math.prod(array.shape[1:]) == math.prod(blob[1:]):
        return (len(array), *blob[1:])
    raise ValueError(
        f"the array for {name!r} has the shape {array.shape}, but that input has {len(blob)} axes, "
        f"as in {blob}"
    )


def feed(blobs: Mapping[str, Blob], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Reshapes and fills the blobs: all of them, or on an error none."""
    other_shapes = {
        name: _shape_for(name, array, shape)
        for name, array in arrays.items()
        if array.shape != (shape := tuple(blobs[name]._handle.shape()))
    }
    for name, array in arrays.items():
        if name in other_shapes:
            blobs[name].reshape(other_shapes[name])
            array = array.reshape(other_shapes[name])
        blobs[name]._assign(array)


class BatchFeeder:
    """Feeds a solver's passes, of which `passes` make an iteration."""

    def __init__(
        self,
        blobs: Mapping[str, Blob],
        inputs: Sequence[str],
        batches: Iterator[Batch],
        passes: int,
    ) -> None:
        self._blobs, self._inputs, self._batches, self._passes = blobs, inputs, batches, passes
        self._group: list[dict[str, NDArray[Any]]] = []

    def __call__(self, index: int) -> bool:
        """Returns False if too few batches are left to start an iteration."""
        if index == 0:
            self._group = [self._take(batch) for batch in islice(self._batches, self._passes)]
            if len(self._group) < self._passes:
                return False
        feed(self._blobs, self._group[index])
        return True

    def _take(self, batch: Batch) -> dict[str, NDArray[Any]]:
        arrays = by_name(batch, self._inputs)
        if self._passes == 1:
            return arrays
        return {name: array.copy() for name, array in arrays.items()}  # A source may reuse them.
