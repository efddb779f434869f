"""Ways to rearrange a blob, from which many ops are made. They keep the batch size free."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .draft import Blob, Pads, Shape
from .node import Node

LARGEST = float(np.finfo(np.float32).max)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def axis_of(x: Blob, axis: int) -> int:
    """Counted from the front."""
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"there is no axis {axis} among {x.ndim}")
    return axis % x.ndim


def reshape(node: Node, x: Blob, shape: Sequence[int], rest: int | None = None) -> Blob:
    """The batch is taken to lie in axis 0. The axis `rest` may be left to take what remains."""
    shape, source = tuple(map(int, shape)), x
    while source.shape != shape and node.draft.moved.get(source, (x, ()))[1] is None:
        source = node.draft.moved[source][0]
    if source.shape == shape:
        return source
    keeps_batch = shape[:1] == x.shape[:1] and rest != 0
    if keeps_batch and len(shape) == 2 and x.ndim > 1:
        y = node.add("Flatten", x, top=shape)
    elif keeps_batch:
        dims = (0, *(shape if rest is None else resized(shape, rest, -1))[1:])
        y = node.add("Reshape", x, top=shape, shape={"dim": dims})
    else:
        y = node.add("Reshape", x, top=shape, shape={"dim": (-1, *shape[1:]) if shape else ()})
    node.draft.moved[y] = x, None
    return y


def parameter(node: Node, values: NDArray[Any], learns: bool) -> Blob:
    """A constant as a blob."""
    shape = values.shape
    return node.add(
        "Parameter", top=shape, weights=[values], learned=[learns], shape={"dim": shape}
    )


def split(node: Node, x: Blob, axis: int, cuts: Sequence[int]) -> list[Blob]:
    if not cuts:
        return [x]
    sizes = np.diff([0, *cuts, x.shape[axis]])
    tops = [resized(x.shape, axis, size) for size in sizes]
    return node.add_many("Slice", [x], tops, axis=axis, slice_point=list(cuts))


def concat(node: Node, parts: Sequence[Blob], axis: int) -> Blob:
    if len(parts) == 1:
        return parts[0]
    top = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return node.add("Concat", *parts, top=top, axis=axis)


def take(node: Node, x: Blob, axis: int, places: Sequence[int]) -> Blob:
    """Those places of an axis, in that order."""
    if not places:
        node.refuse("an empty result")
    if min(places) < 0 or max(places) >= x.shape[axis]:
        raise ValueError(f"an index lies outside the {x.shape[axis]} of axis {axis}")
    edges = {0, x.shape[axis], places[0], places[-1] + 1}
    for before, after in itertools.pairwise(places):
        if after != before + 1:
            edges.update((before + 1, after))
    starts = sorted(edges)[:-1]
    parts = dict(zip(starts, split(node, x, axis, starts[1:]), strict=True))
    return concat(node, [parts[place] for place in places if place in parts], axis)


def reverse(node: Node, x: Blob, axis: int) -> Blob:
    if node.draft.portable:
        return take(node, x, axis, range(x.shape[axis])[::-1])
    return node.add("Reverse", x, axis=axis)


def tile(node: Node, x: Blob, axis: int, copies: int) -> Blob:
    if copies == 1:
        return x
    top = resized(x.shape, axis, x.shape[axis] * copies)
    return node.add("Tile", x, top=top, axis=axis, tiles=copies)


def with_rank(node: Node, x: Blob, rank: int) -> Blob:
    return reshape(node, x, (1,) * (rank - x.ndim) + x.shape)


def expand(node: Node, x: Blob, shape: Shape) -> Blob:
    """As NumPy broadcasts."""
    x = with_rank(node, x, len(shape))
    for axis, size in enumerate(shape):
        x = tile(node, x, axis, size // x.shape[axis])
    return x


def filled(node: Node, like: Blob, axis: int, value: float) -> Blob:
    """`value` everywhere, in the shape of `like` but 1 along `axis`."""
    shift = float(np.clip(value, -LARGEST, LARGEST))
    return node.add("Power", take(node, like, axis, [0]), scale=0, shift=shift)


def pad(node: Node, x: Blob, pads: Pads, mode: str = "constant", value: float = 0) -> Blob:
    """The modes are NumPy's. A negative padding cuts."""
    for axis, (before, after) in enumerate(pads):
        places = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
        added = max(before, 0), max(after, 0)
        if mode != "constant":
            places = np.pad(places, added, mode)  # type: ignore[call-overload]
        x = take(node, x, axis, places.tolist())
        if mode == "constant" and any(added):
            strip = filled(node, x, axis, value)
            front, back = ([tile(node, strip, axis, size)] if size else [] for size in added)
            x = concat(node, [*front, x, *back], axis)
    return x


def crop(node: Node, x: Blob, starts: Sequence[int], sizes: Sequence[int]) -> Blob:
    """Along the axes from 2 on."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 2):
        x = take(node, x, axis, range(start, start + size))
    return x


def transpose(node: Node, x: Blob, order: Sequence[int]) -> Blob:
    shape = [x.shape[axis] for axis in order]
    source, before = node.draft.moved.get(x, (x, None))
    if before is not None:
        x, order = source, [before[axis] for axis in order]
    moving = [axis for axis in order if x.shape[axis] > 1]
    if order[0] == 0 and moving == sorted(moving):
        return reshape(node, x, shape)
    if node.draft.portable:
        node.refuse("a transposition among BVLC's layers, which lack Permute")
    y = node.add("Permute", x, top=shape, order=list(order))
    node.draft.moved[y] = x, order
    return y
