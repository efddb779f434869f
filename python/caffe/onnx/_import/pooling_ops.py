"""Poolings, and sums and maxima over whole axes."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import arithmetic, moves
from .draft import Blob
from .node import Node, imports
from .windows import Windows, absorb_padding, read_windows, window_fields


def _unpooled(size: int) -> Windows:
    return Windows(size, kernel=1, stride=1, dilation=1, before=0, after=0, count=size)


def _counts(axes: list[Windows], round_up: bool) -> list[int]:
    """How many windows a Pooling layer has, if it pads both sides with `before`."""
    counts = []
    for axis in axes:
        room = axis.size + 2 * axis.before - axis.kernel
        last = -(-room // axis.stride) if round_up else room // axis.stride
        is_beyond = last * axis.stride >= axis.size + axis.before
        counts.append(last if is_beyond and any(each.before for each in axes) else last + 1)
    return counts


def _divisors(axis: Windows, first: int, end: int) -> NDArray[Any]:
    """How much of each window lies between two places on the image."""
    starts = np.arange(axis.count) * axis.stride - axis.before
    return np.asarray(np.minimum(starts + axis.kernel, end) - np.maximum(starts, first))


def _pool_image(node: Node, x: Blob, method: str, axes: list[Windows], with_padding: bool) -> Blob:
    """`with_padding` is whether an average counts it."""
    wanted = [axis.count for axis in axes]
    meant = [
        _divisors(axis, -axis.before, axis.size + axis.after)
        if with_padding
        else _divisors(axis, 0, axis.size)
        for axis in axes
    ]
    lacks_room = any(np.less(_counts(axes, round_up=True), wanted))
    if lacks_room or any(axis.before >= axis.kernel for axis in axes):
        pads = [(0, 0)] * 2 + [(axis.before, axis.after) for axis in axes]
        x = moves.pad(node, x, pads, value=-np.inf if method == "MAX" else 0)
        sizes = zip(axes, x.shape[2:], strict=True)
        axes = [dataclasses.replace(axis, size=size, before=0, after=0) for axis, size in sizes]

    strides = [axis.stride for axis in axes]
    fields = window_fields([axis.kernel for axis in axes], strides, [axis.before for axis in axes])
    may_floor = not node.draft.portable and not node.get("ceil_mode") and max(strides) > 1
    floor = may_floor and _counts(axes, round_up=False) == wanted
    if floor:
        fields["round_mode"] = "FLOOR"
    y = node.add("Pooling", x, top=(*x.shape[:2], *_counts(axes, not floor)), pool=method, **fields)
    y = moves.crop(node, y, (0, 0), wanted)

    if method == "AVE":
        taken = (_divisors(axis, -axis.before, axis.size + axis.before) for axis in axes)
        gains = np.outer(*map(np.divide, taken, meant))
        if (gains != 1).any():
            y = arithmetic.multiply(node, y, gains)
    return y


def pool(node: Node, x: Blob, method: str, axes: list[Windows], with_padding: bool = False) -> Blob:
    """Along any number of last axes. Other numbers than two are taken one axis at a time."""
    if x.ndim == 4 and len(axes) == 2:
        return _pool_image(node, x, method, axes, with_padding)
    for index, axis in enumerate(axes, x.ndim - len(axes)):
        if axis == _unpooled(axis.size):
            continue
        planes, inner = math.prod(x.shape[1:index]), math.prod(x.shape[index + 1 :])
        image = moves.reshape(node, x, (x.shape[0], planes, axis.size, inner))
        y = _pool_image(node, image, method, [axis, _unpooled(inner)], with_padding)
        x = moves.reshape(node, y, moves.resized(x.shape, index, axis.count))
    return x


def reduce(node: Node, x: Blob, method: str, axes: Iterable[int]) -> Blob:
    """The AVE or MAX over these axes, which stay with a size of 1."""
    axes = sorted({moves.axis_of(x, axis) for axis in axes})
    if 0 in axes:
        node.refuse("a reduction over the batch")
    if axes == list(range(axes[0], x.ndim)):
        image, top = x, x.shape[: axes[0]] + (1,) * len(axes)
        if (x.ndim, axes[0]) != (4, 2):
            sizes = math.prod(x.shape[1 : axes[0]]), math.prod(x.shape[axes[0] :])
            image = moves.reshape(node, x, (x.shape[0], *sizes, 1))
        y = node.add(
            "Pooling", image, top=(*image.shape[:2], 1, 1), pool=method, global_pooling=True
        )
        return moves.reshape(node, y, top)
    windows = [
        dataclasses.replace(_unpooled(size), kernel=size, count=1)
        if axis in axes
        else _unpooled(size)
        for axis, size in enumerate(x.shape)
    ]
    return pool(node, x, method, windows[1:])


@imports("MaxPool", "AveragePool")
def _pooling(node: Node) -> Blob:
    x, axes = node.x, read_windows(node, node.get("kernel_shape"))
    if any(axis.reach != axis.kernel for axis in axes):
        node.refuse("a dilated pooling")
    if node.proto.op_type == "MaxPool":
        return pool(node, x, "MAX", axes)
    with_padding = node.get("count_include_pad") or not any(a.before or a.after for a in axes)
    if with_padding:
        x, axes = absorb_padding(node, axes)
    return pool(node, x, "AVE", axes, with_padding)


@imports("GlobalMaxPool", "GlobalAveragePool")
def _global_pooling(node: Node) -> Blob:
    method = "MAX" if node.proto.op_type == "GlobalMaxPool" else "AVE"
    return reduce(node, node.x, method, range(2, node.x.ndim))


def _dropping_axes(node: Node, y: Blob, axes: list[int]) -> Blob:
    if node.get("keepdims", 1):
        return y
    return moves.reshape(node, y, np.delete(y.shape, axes).tolist())


@imports(*(f"Reduce{name}" for name in ("L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare")))
def _reduction(node: Node) -> Blob:
    x, axes, kind = node.x, node.get("axes", index=1), node.proto.op_type.removeprefix("Reduce")
    if not axes:
        node.refuse("a reduction that names no axes")
    if kind in ("Max", "Min"):
        sign = 1 if kind == "Max" else -1
        y = reduce(node, arithmetic.power(node, x, scale=sign), "MAX", axes)
        return _dropping_axes(node, arithmetic.power(node, y, scale=sign), axes)
    if kind in ("L1", "L2", "SumSquare"):
        x = node.add("AbsVal", x) if kind == "L1" else arithmetic.power(node, x, 2)
    count = 1 if kind == "Mean" else math.prod(x.shape[axis] for axis in axes)
    y = arithmetic.power(node, reduce(node, x, "AVE", axes), 0.5 if kind == "L2" else 1, count)
    return _dropping_axes(node, y, axes)


@imports("ArgMax")
def _argmax(node: Node) -> Blob:
    x, axis = node.x, moves.axis_of(node.x, node.get("axis", 0))
    top, last = moves.resized(x.shape, axis, 1), x.shape[axis] - 1
    if node.get("select_last_index"):
        y = node.add("ArgMax", x, top=top, axis=axis)
    elif node.draft.portable:
        backwards = moves.take(node, x, axis, range(last, -1, -1))
        y = arithmetic.power(node, node.add("ArgMax", backwards, top=top, axis=axis), 1, -1, last)
    else:
        y = node.add("ArgMax", x, top=top, axis=axis, prefer_first=True)
    return _dropping_axes(node, y, [axis])
