"""Sums and products of blobs and constants, with NumPy's broadcasting."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import moves
from .draft import Blob
from .node import Node, Value


def power(node: Node, x: Blob, exponent: float = 1, scale: float = 1, shift: float = 0) -> Blob:
    """(shift + scale x) ^ exponent"""
    given = {"power": (exponent, 1), "scale": (scale, 1), "shift": (shift, 0)}
    fields: dict[str, Any] = {name: value for name, (value, idle) in given.items() if value != idle}
    return node.add("Power", x, **fields) if fields else x


def negate(node: Node, x: Value) -> Value:
    return power(node, x, scale=-1) if isinstance(x, Blob) else -x


def invert(node: Node, x: Value) -> Value:
    return power(node, x, -1) if isinstance(x, Blob) else np.asarray(1 / x.astype(np.float64))


def add(node: Node, a: Value, b: Value, learns: bool = False) -> Blob:
    """`learns` is whether a constant among the two is a parameter, here and below."""
    return _combine(node, "Bias", "SUM", a, b, learns)


def subtract(node: Node, a: Value, b: Value, learns: bool = False) -> Blob:
    if isinstance(a, Blob) and isinstance(b, Blob) and a.shape == b.shape:
        return node.add("Eltwise", a, b, coeff=[1, -1])
    return add(node, a, negate(node, b), learns)


def multiply(node: Node, a: Value, b: Value, learns: bool = False) -> Blob:
    return _combine(node, "Scale", "PROD", a, b, learns)


def eltwise(node: Node, operation: str, *blobs: Blob) -> Blob:
    shape = np.broadcast_shapes(*(blob.shape for blob in blobs))
    if node.draft.portable:
        bottoms = [moves.expand(node, x, shape) for x in blobs]
    else:
        bottoms = [moves.with_rank(node, x, len(shape)) for x in blobs]
    return node.add("Eltwise", *bottoms, top=shape, operation=operation)


def _combine(node: Node, kind: str, operation: str, a: Value, b: Value, learns: bool) -> Blob:
    shape = np.broadcast_shapes(a.shape, b.shape)
    if not isinstance(a, Blob) or (isinstance(b, Blob) and a.shape != shape == b.shape):
        a, b = b, a
    if not isinstance(a, Blob):
        node.refuse("arithmetic on two constants here")
    if not isinstance(b, Blob):
        return _with_constant(node, kind, moves.expand(node, a, shape), b, learns)
    if a.shape == shape != b.shape and b.ndim == a.ndim:
        # As in squeeze and excitation: one number for each item and channel.
        spanned = max((axis + 1 for axis, size in enumerate(b.shape) if size > 1), default=1)
        if b.shape[:spanned] == shape[:spanned]:
            return node.add(kind, a, moves.reshape(node, b, shape[:spanned]), axis=0)
    return eltwise(node, operation, a, b)


def _with_constant(node: Node, kind: str, x: Blob, constant: NDArray[Any], learns: bool) -> Blob:
    values = constant.reshape((1,) * (x.ndim - constant.ndim) + constant.shape)
    if values.ndim and (values == values[:1]).all():
        values = values[:1]
    if math.prod(values.shape) == 1:
        number = float(values.item())
        return power(node, x, scale=number) if kind == "Scale" else power(node, x, shift=number)
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    first, end = axes[0], axes[-1] + 1
    values = np.broadcast_to(values.reshape(values.shape[first:end]), x.shape[first:end])
    fields: dict[str, Any] = (
        {} if (first, end) == (1, 2) else {"axis": first, "num_axes": end - first}
    )
    return node.add(kind, x, weights=[values], learned=[learns], **fields)


def clip(node: Node, x: Blob, low: float, high: float) -> Blob:
    low, high = max(min(low, high), -moves.LARGEST), min(high, moves.LARGEST)
    if (low, high) == (0, moves.LARGEST):
        return node.add("ReLU", x)
    if not node.draft.portable:
        return node.add("Clip", x, min=low, max=high)
    if low > -moves.LARGEST:
        x = power(node, node.add("ReLU", power(node, x, shift=-low)), shift=low)
    if high < moves.LARGEST:
        room = node.add("ReLU", power(node, x, scale=-1, shift=high))
        x = power(node, room, scale=-1, shift=high)
    return x
