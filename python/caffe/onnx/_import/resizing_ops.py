"""Resize, and its predecessor Upsample."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._wrappers._net import Net
from ...net_spec import NetSpec, layers
from ...proto import caffe_pb2
from . import moves
from .constants import measured_blobs, reevaluate
from .draft import Blob
from .node import Node, imports
from .windows import window_fields

_SIZES = 3  # The input that holds them.


def _method(node: Node, shrinks: bool) -> dict[str, Any]:
    """The fields of an interpolate_param, but for its sizes and those that have their default."""
    is_old = node.opset < 11
    rule = node.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    if rule.upper() not in caffe_pb2.InterpolateParameter.Coordinates.DESCRIPTOR.values_by_name:
        node.refuse(f'the coordinate_transformation_mode "{rule}"')
    rounding = "round_prefer_floor" if not is_old else "ceil" if shrinks else "floor"
    fields = {"mode": node.get("mode", "nearest").upper(), "coordinates": rule.upper()}
    if fields["mode"] == "NEAREST":
        return fields | {"rounding": node.get("nearest_mode", rounding).upper()}
    if fields["mode"] == "CUBIC":
        fields["cubic_coefficient"] = node.get("cubic_coeff_a", -0.75)
    return fields | {flag: True for flag in ("exclude_outside", "antialias") if node.get(flag)}


def _interpolate(node: Node, x: Blob, top: Sequence[int], field: str, values: list[Any]) -> Blob:
    """`values` is a scale or a size, as `field` says, for each axis of `x`."""
    method = _method(node, shrinks=any(np.less(top, x.shape)))
    if node.draft.portable:
        return _from_bvlc_layers(node, x, [method | {field: value} for value in values])
    if values[1] != (1 if field == "scale" else x.shape[1]) or x.ndim < 3:
        x = moves.reshape(node, x, (x.shape[0], 1, *x.shape[1:]))
        y = _interpolate(node, x, (top[0], 1, *top[1:]), field, [values[0], 1, *values[1:]])
        return moves.reshape(node, y, top)
    spatial = values[2:] if len(set(values[2:])) > 1 else values[2]
    return node.add("Interpolate", x, top=top, **method, **{field: spatial})


def _by_scales(node: Node, x: Blob, scales: list[float]) -> Blob:
    if scales[0] != 1:
        node.refuse("resizing the batch")
    if (
        node.opset < 11
        and node.get("mode", "nearest") == "nearest"
        and min(scales) < 1 < max(scales)
    ):
        # These opsets round one way when they shrink, and the other way when they enlarge.
        x = _by_scales(node, x, [min(scale, 1) for scale in scales])
        scales = [max(scale, 1) for scale in scales]
    exact = np.multiply(x.shape, scales, dtype=np.float32)
    top = exact.astype(int).tolist()
    aligns = node.get("coordinate_transformation_mode") == "align_corners"
    if aligns and (exact != top).any() and node.draft.producer != "pytorch":
        node.refuse(
            "align_corners with scales that give a fraction of a pixel, on which ONNX's runtimes "
            "disagree; give the node sizes instead"
        )
    return x if set(scales) == {1} else _interpolate(node, x, top, "scale", scales)


def _by_sizes(node: Node, x: Blob, top: list[int]) -> Blob:
    """Where the model computes the sizes from a blob's shape, the layer follows that blob."""
    if top[0] != x.shape[0]:
        node.refuse("resizing the batch")
    may_follow = top[1] == x.shape[1] and x.ndim > 2
    for like in measured_blobs(node, _SIZES) if may_follow else ():
        doubled = Blob(like.name, (*like.shape[:2], *(2 * size for size in like.shape[2:])))
        sizes = _for_each_axis(node, reevaluate(node, _SIZES, doubled).ravel().tolist(), x.shape)
        if sizes[2:] != [2 * size for size in top[2:]]:
            continue
        if like.shape[2:] == x.shape[2:] != tuple(top[2:]) and not np.mod(top, x.shape).any():
            return _by_scales(node, x, np.divide(top, x.shape).tolist())
        if like.shape[2:] == tuple(top[2:]) and not node.draft.portable:
            method = _method(node, shrinks=False)
            return node.add("Interpolate", x, like, top=top, **method)
    return _interpolate(node, x, top, "size", top)


def _for_each_axis(node: Node, values: list[Any], defaults: Sequence[Any]) -> list[Any]:
    given = dict(zip(node.get("axes", range(node.x.ndim)), values, strict=True))
    given = {moves.axis_of(node.x, axis): value for axis, value in given.items()}
    return [given.get(axis, default) for axis, default in enumerate(defaults)]


@imports("Resize", "Upsample")
def _resize(node: Node) -> Blob:
    x = node.x
    if sizes := node.get("sizes", index=_SIZES):
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            node.refuse(f'the keep_aspect_ratio_policy "{policy}"')
        return _by_sizes(node, x, _for_each_axis(node, sizes, x.shape))
    scales = node.get("scales", index=2 if node.opset >= 11 else 1)
    return _by_scales(node, x, _for_each_axis(node, scales, [1] * x.ndim))


def _matrix(old: int, fields: dict[str, Any]) -> NDArray[Any]:
    """What an Interpolate layer multiplies one axis by: new x old."""
    spec = NetSpec()
    spec.x = layers.Input(shape={"dim": [1, old, old]})
    spec.y = layers.Interpolate(spec.x, **fields)
    return np.array(Net(spec, caffe_pb2.TEST).forward(x=np.eye(old)[None])["y"][0].T)


def _from_bvlc_layers(node: Node, x: Blob, fields: list[dict[str, Any]]) -> Blob:
    """With fixed weights. `fields` is an interpolate_param for each axis."""
    matrices = {axis: _matrix(x.shape[axis], fields[axis]) for axis in range(1, x.ndim)}
    times = [len(matrix) // x.shape[axis] for axis, matrix in matrices.items()]
    repeats = (
        np.repeat(np.eye(size), n, axis=0) for size, n in zip(x.shape[1:], times, strict=True)
    )
    if times[0] == 1 and x.ndim > 2 and all(map(np.array_equal, matrices.values(), repeats)):
        return _repeat(node, x, times[1:])
    for axis, matrix in matrices.items():
        if not np.array_equal(matrix, np.eye(x.shape[axis])):
            x = _multiply_along(node, x, axis, matrix)
    return x


def _multiply_along(node: Node, x: Blob, axis: int, matrix: NDArray[Any]) -> Blob:
    new, old = matrix.shape
    top = moves.resized(x.shape, axis, new)
    fields: dict[str, Any] = {"weights": [matrix], "num_output": new, "bias_term": False}
    if axis == x.ndim - 1:
        return node.add("InnerProduct", x, top=top, axis=axis, **fields)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    x = moves.reshape(node, x, (outer, old, inner, 1), rest=0)
    y = node.add("Convolution", x, top=(outer, new, inner, 1), kernel_size=1, **fields)
    return moves.reshape(node, y, top, rest=0)


def _repeat(node: Node, x: Blob, times: list[int]) -> Blob:
    channels = x.shape[1]
    return node.add(
        "Deconvolution",
        x,
        top=(*x.shape[:2], *np.multiply(x.shape[2:], times)),
        weights=[np.ones((channels, 1, *times))],
        num_output=channels,
        group=channels,
        bias_term=False,
        weight_filler={"value": 1},
        **window_fields(times, times, ()),
    )
