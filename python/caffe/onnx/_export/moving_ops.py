"""Ops that move or copy elements, and compute nothing."""

import itertools
from collections.abc import Sequence

import numpy as np

from .free_sizes import Free, Shape, product
from .op import END, Data, Op, Tensor, exports


@exports("View", "PoolMask")
def _view(op: Op) -> Tensor:
    return op.tensor(0)


@exports("Concat")
def _concat(op: Op) -> str:
    axis, shape = op["axis"], op.result_shape
    parts = (
        op.input(index)
        if op.has(index)
        else np.zeros(op.fixed([*shape[:axis], size, *shape[axis + 1 :]]))
        for index, size in enumerate(op["sizes"])
    )
    return op.add("Concat", *parts, axis=axis)


@exports("Slice")
def _slice(op: Op) -> list[Data]:
    axis = op["axis"]
    sizes = [part.shape[axis] for part in op.outputs]
    if len(set(sizes)) == 1 and all(part.readers for part in op.outputs):
        return [*op.add_many("Split", len(sizes), op.x, axis=axis)]
    cuts = [0, *itertools.accumulate(op.fixed(sizes[:-1])), END]
    return [op.slice(op.x, axis, start, end) for start, end in itertools.pairwise(cuts)]


@exports("Tile")
def _tile(op: Op) -> str:
    tiles = op["tiles"]
    changes = [old != new for old, new in zip(op.shape, op.result_shape, strict=True)]
    if isinstance(tiles, Free) and (source := op.graph.input_with(tiles)):
        name, axis, factor = source
        size = op.slice(op.add("Shape", name), 0, axis, axis + 1)
        size = size if factor == 1 else op.add("Mul", size, [factor])
        counts = op.add("Concat", *(size if each else [1] for each in changes), axis=0)
        return op.add("Tile", op.x, counts)
    return op.add("Tile", op.x, op.fixed(tiles if each else 1 for each in changes))


@exports("Reverse")
def _reverse(op: Op) -> str:
    return op.add("Slice", op.x, [-1], [-END], [op["axis"]], [-1])


@exports("Gather")
def _gather(op: Op) -> str:
    return op.add("Gather", op.x, op.as_indices(op.input(1)))


def _reordered(op: Op, x: Data, shape: Shape, order: Sequence[int]) -> Tensor:
    y = op.graph.transposed(op.layer.name or op.layer.type, x, order)
    return Tensor(y, tuple(shape[axis] for axis in order))


def channels_last(op: Op, image: Tensor, shape: Shape) -> Tensor:
    return _reordered(op, op.reshape(image, shape), shape, [0, *range(2, len(shape)), 1])


def channels_first(op: Op, tokens: Tensor) -> Tensor:
    last = len(tokens.shape) - 1
    return _reordered(op, *tokens, [0, last, *range(1, last)])


def _transposed(op: Op, shape: Shape, order: list[int]) -> Tensor:
    return _reordered(op, op.input(0, shape), shape, order)


@exports("Transpose")
def _transpose(op: Op) -> Tensor:
    shape = tuple(op["from"])
    in_blocks = op["order"] == [0, 3, 4, 1, 5, 2] and shape[1] == shape[2]
    if in_blocks and op.shape == (shape[0], product(shape[1:4]), *shape[4:]):
        y = op.add("DepthToSpace", op.x, blocksize=op.fixed(shape[1:2])[0])
        return Tensor(y, op.result_shape)
    return _transposed(op, shape, op["order"])


@exports("ShuffleChannels")
def _shuffle_channels(op: Op) -> Tensor:
    channels, *image = op.fixed(op.shape[1:]) or [1]
    shape = (product(op.shape[:1]), op["groups"], channels // op["groups"], *image)
    return _transposed(op, shape, [0, 2, 1, *range(3, len(shape))])


@exports("Filter")
def _filter(op: Op) -> list[Data]:
    *tensors, selector = op.inputs_from(0)
    counts = [bottom.shape[0] for bottom in op.bottoms]
    if not all(isinstance(count, Free) for count in counts):
        op.fixed(counts)
    chosen = op.add("Reshape", op.add("NonZero", op.add("Reshape", selector, [-1])), [-1])
    return [op.add("Gather", x, chosen) for x in tensors]
