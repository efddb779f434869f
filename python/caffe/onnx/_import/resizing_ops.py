"""Resizing. Along each axis it is a product with a fixed matrix, whatever the method."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import moves
from .draft import Blob
from .node import Node, imports
from .windows import window_fields

_ROUNDINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
}


def _sources(node: Node, old: int, new: int, factor: float) -> NDArray[Any]:
    """Where each new pixel lies among the old ones. Runtimes work this out in fp32."""
    default = "half_pixel" if node.opset >= 11 else "asymmetric"
    rule = node.get("coordinate_transformation_mode", default)
    places, scale = np.arange(new, dtype=np.float32), np.float32(factor)
    if rule == "asymmetric":
        return places / scale
    if rule == "align_corners":
        return places * np.float32(old - 1) / np.float32(max(new - 1, 1))
    if rule == "pytorch_half_pixel" and new == 1:
        return places
    if rule not in ("half_pixel", "pytorch_half_pixel"):
        node.refuse(f'the coordinate_transformation_mode "{rule}"')
    return (places + np.float32(0.5)) / scale - np.float32(0.5)


def _matrix(node: Node, old: int, new: int, factor: float) -> NDArray[Any]:
    """new x old"""
    sources, mode = _sources(node, old, new, factor)[:, None], node.get("mode", "nearest")
    if mode == "nearest":
        older = "floor" if factor >= 1 else "ceil"
        rounding = node.get("nearest_mode", "round_prefer_floor" if node.opset >= 11 else older)
        taps, shares = _ROUNDINGS[rounding](sources), np.ones((new, 1))
    else:
        taps = np.floor(sources) + np.arange(-1, 3)
        far, a = np.abs(taps - sources), node.get("cubic_coeff_a", -0.75)
        shares = np.maximum(1 - far, 0)
        if mode == "cubic":
            near = ((a + 2) * far - (a + 3)) * far**2 + 1
            shares = np.where(far <= 1, near, a * (((far - 5) * far + 8) * far - 4))
        if node.get("exclude_outside"):
            shares *= (taps >= 0) & (taps < old)
            shares /= shares.sum(axis=1, keepdims=True)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], np.clip(taps, 0, old - 1).astype(int)), shares)
    return matrix


def _mix(node: Node, x: Blob, axis: int, matrix: NDArray[Any]) -> Blob:
    """Multiplies along `axis`."""
    new, old = matrix.shape
    top = moves.resized(x.shape, axis, new)
    fields: dict[str, Any] = {"frozen": True, "num_output": new, "bias_term": False}
    if axis == x.ndim - 1:
        return node.add("InnerProduct", x, top=top, weights=[matrix], axis=axis, **fields)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    x = moves.reshape(node, x, (outer, old, inner, 1), rest=0)
    shape = (outer, new, inner, 1)
    y = node.add("Convolution", x, top=shape, weights=[matrix], kernel_size=1, **fields)
    return moves.reshape(node, y, top, rest=0)


def _repeat(node: Node, x: Blob, times: list[int]) -> Blob:
    channels = x.shape[1]
    return node.add(
        "Deconvolution",
        x,
        top=(*x.shape[:2], *np.multiply(x.shape[2:], times)),
        weights=[np.ones((channels, 1, *times))],
        frozen=True,
        num_output=channels,
        group=channels,
        bias_term=False,
        weight_filler={"value": 1},
        **window_fields(times, times, ()),
    )


@imports("Resize", "Upsample")
def _resize(node: Node) -> Blob:
    x = node.x
    if node.get("antialias") or node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        node.refuse("antialias or keep_aspect_ratio_policy")
    axes = [moves.axis_of(x, axis) for axis in node.get("axes", range(x.ndim))]
    old = np.take(x.shape, axes)
    if new := node.get("sizes", index=3):
        factors = np.divide(new, old).tolist()
    else:
        factors = node.get("scales", index=2 if node.opset >= 11 else 1)
        new = np.multiply(old, factors, dtype=np.float32).astype(int).tolist()
    matrices = {
        axis: _matrix(node, x.shape[axis], size, factor)
        for axis, size, factor in zip(axes, new, factors, strict=True)
        if factor != 1
    }
    if 0 in matrices:
        node.refuse("resizing the batch")

    times = {axis: len(matrix) // x.shape[axis] for axis, matrix in matrices.items()}
    repeats = (np.repeat(np.eye(x.shape[axis]), count, axis=0) for axis, count in times.items())
    if min(matrices, default=0) >= 2 and all(map(np.array_equal, matrices.values(), repeats)):
        return _repeat(node, x, [times.get(axis, 1) for axis in range(2, x.ndim)])
    for axis, matrix in matrices.items():
        x = _mix(node, x, axis, matrix)
    return x
