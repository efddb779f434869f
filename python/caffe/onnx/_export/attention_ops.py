"""Attention, spelled out as the products and the Softmax that runtimes fuse again."""

import numpy as np
from numpy.typing import NDArray

from .free_sizes import product
from .moving_ops import channels_first, channels_last
from .op import Data, Op, Tensor, exports

_KEYS, _BIAS, _POSITIONS = 1, 3, 4


def _windows(op: Op) -> NDArray[np.int64]:
    """For each window, the token at each of its places, or -1 beyond the image."""
    side, (height, width) = op["window"], op.fixed(op.shape[2:])
    leads = [-op["shift"] % side if size > side else 0 for size in (height, width)]
    pads = [
        (lead, -(lead + size) % side) for lead, size in zip(leads, (height, width), strict=True)
    ]
    grid = np.pad(np.arange(height * width).reshape(height, width), pads, constant_values=-1)
    return grid.reshape(len(grid) // side, side, -1, side).swapaxes(1, 2).reshape(-1, side * side)


def _terms_in_windows(op: Op, windows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Windows x heads x queries x keys."""
    terms = np.where(windows < 0, np.float32("-inf"), np.float32(0))[:, None, None]
    if not op.has(_POSITIONS):
        return terms
    side = op["window"]
    codes = np.add.outer(np.arange(side) * (2 * side - 1), np.arange(side)).ravel()
    rows = np.subtract.outer(codes, codes) + 2 * side * (side - 1)
    table: NDArray[np.float32] = np.asarray(op.input(_POSITIONS))[rows].transpose(2, 0, 1)
    return (table + terms if terms.any() else table).astype(np.float32)


@exports("Attention")
def _attention(op: Op) -> Tensor:
    batch, heads = op.shape[0], op["heads"]
    windows = _windows(op) if op["window"] else None
    outer = [batch] if windows is None else [batch, len(windows)]
    swapped = [*range(len(outer)), len(outer) + 1, len(outer), len(outer) + 2]

    def tokens_of(index: int) -> Tensor:
        source = channels_last(op, op.tensor(index), op.value(index).shape)
        shape = (batch, product(source.shape[1:-1]), source.shape[-1])
        x = op.reshape(source, shape)
        if windows is None:
            return Tensor(x, shape)
        gathered = op.add("Gather", x, windows.clip(0), axis=1)
        return Tensor(gathered, (batch, *windows.shape, shape[-1]))

    def by_head(x: Tensor, order: list[int]) -> Data:
        depth = op.fixed(x.shape[-1:])[0] // heads
        return op.add("Transpose", op.reshape(x, (*x.shape[:-1], heads, depth)), perm=order)

    if op.has(_KEYS):
        queries, keys, values = map(tokens_of, range(3))
    else:
        packed, shape = tokens_of(0)
        third = (*shape[:-1], op.fixed(shape[-1:])[0] // 3)
        queries, keys, values = (Tensor(x, third) for x in op.add_many("Split", 3, packed, axis=-1))
    transposed = [*swapped[:-2], swapped[-1], swapped[-2]]
    scaled = op.affine(by_head(queries, swapped), op["scale"])
    scores = op.add("MatMul", scaled, by_head(keys, transposed))
    if op.has(_BIAS):
        scores = op.add("Add", scores, op.input(_BIAS))
    if windows is not None:
        scores = op.add("Add", scores, _terms_in_windows(op, windows))
    weights = op.add("Softmax", scores, axis=-1)
    if op.has(_BIAS):  # Where all keys are hidden, a Softmax gives NaN.
        largest = op.add("ReduceMax", op.input(_BIAS), axes=[-1])
        weights = op.add("Where", op.add("Equal", largest, -np.inf), 0.0, weights)
    y = op.add("Transpose", op.add("MatMul", weights, by_head(values, swapped)), perm=swapped)

    channels, *image = op.result_shape[1:]
    if windows is not None:
        places = np.argsort(windows.ravel())[np.count_nonzero(windows < 0) :]
        in_rows = op.reshape(Tensor(y, ()), (batch, windows.size, channels))
        y = op.add("Gather", in_rows, places, axis=1)
    shape = (batch, *image, channels)
    return channels_first(op, Tensor(op.reshape(Tensor(y, ()), shape), shape))
