"""How positions in one top of a NetSpec relate to those in another; `crop` aligns two tops.

A map is (axis, a, b): along the axes after `axis`, position x lies at a * x + b. A layer's own map
takes positions in its bottom to positions in its top. `axis` is None if the map suits any.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._definitions import read_window
from ._errors import Error
from .net_spec import Function, Top, layers, to_proto

CoordMap: TypeAlias = tuple[int | None, Any, Any]

# Layers that leave every position where it is.
PASS_THROUGH_LAYERS = (  # noqa: SIM905
    "AbsVal BNLL BatchNorm Bias Clip Dropout ELU Eltwise Exp LRN Log MVN PReLU Power ReLU Scale "
    "Sigmoid Split Swish TanH Threshold"
).split()
_IDENTITY: CoordMap = (None, 1, 0)


class UndefinedMapException(Exception):  # noqa: N818
    """The layer's top has no spatial relation to its bottom."""


class AxisMismatchException(Exception):  # noqa: N818
    """Two maps disagree on which axes are spatial."""


def conv_params(fn: Function) -> tuple[int, NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The (axis, stride, dilated kernel size, pad) of a convolution or pooling."""
    layer = to_proto(Function(fn.type_name, [], {**fn.params, "ntop": 0})).layer[0]
    if layer.pooling_param.global_pooling:
        raise UndefinedMapException("a global pooling has no coordinate map")
    try:
        window = read_window(layer)
    except Error as error:
        raise UndefinedMapException(f"the {fn.type_name} layer is wrong: {error}") from error
    kernel, stride, pad, dilation = (np.array(x if len(set(x)) > 1 else x[:1]) for x in window)
    return layer.convolution_param.axis, stride, 1 + dilation * (kernel - 1), pad


def crop_params(fn: Function) -> tuple[int, NDArray[Any]]:
    """The (first cropped axis, offset) of a Crop layer."""
    fields = {**fn.params, **fn.params.get("crop_param", {})}
    return fields.get("axis", 2), np.atleast_1d(fields.get("offset", 0))


def coord_map(fn: Function) -> CoordMap:
    """The map of one layer. Raises UndefinedMapException if it has none."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        first_cropped, offset = crop_params(fn)
        return first_cropped - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"a {fn.type_name} layer has no coordinate map")
    axis, stride, span, pad = conv_params(fn)
    window_to_centre = (axis, stride, (span - 1) / 2 - pad)
    return window_to_centre if fn.type_name == "Deconvolution" else inverse(window_to_centre)


def compose(base_map: CoordMap, next_map: CoordMap) -> CoordMap:
    """The map that applies `next_map`, then `base_map`."""
    axes = {axis for axis in (base_map[0], next_map[0]) if axis is not None}
    if len(axes) > 1:
        raise AxisMismatchException(f"one map has axis {base_map[0]}, the other {next_map[0]}")
    _, scale, shift = base_map
    return next(iter(axes), None), scale * next_map[1], scale * next_map[2] + shift


def inverse(coord_map: CoordMap) -> CoordMap:
    """The map that undoes `coord_map`."""
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _maps_into(top: Top) -> dict[Top, CoordMap]:
    """The map into `top` from itself and from each of its spatial ancestors, nearest first."""
    maps = {top: _IDENTITY}
    reached = [top]
    for current in reached:
        try:
            step = compose(maps[current], coord_map(current.fn))
        except UndefinedMapException:
            continue
        # Only the shape of a Crop's second bottom matters.
        for bottom in current.fn.inputs[: 1 if current.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = step
                reached.append(bottom)
    return maps


def coord_map_from_to(top_from: Top, top_to: Top) -> CoordMap:
    """The map from positions in `top_from` to those in `top_to`, by way of a common ancestor."""
    into_source = _maps_into(top_from)
    for ancestor, into_target in _maps_into(top_to).items():
        if ancestor in into_source:
            return compose(into_target, inverse(into_source[ancestor]))
    raise RuntimeError("the two tops have no common ancestor that spatial layers lead to")


class _CannotCrop(AssertionError, ValueError):  # noqa: N818
    """Also an AssertionError, which is what scripts for BVLC Caffe catch."""


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that cuts `top_from` to the part that lies over `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = np.rint(np.atleast_1d(-shift))
    if not np.allclose(scale, 1):
        raise _CannotCrop(f"the tops differ in scale by a factor of {scale}")
    if not np.allclose(offset, -shift, rtol=0, atol=1e-6):
        raise _CannotCrop(f"the offset between the tops, {-shift}, is not a whole number")
    if (offset < 0).any():
        raise _CannotCrop(f"the offset between the tops, {offset}, is negative; pad the first")
    fields = {"axis": 2 if axis is None else axis + 1, "offset": offset.astype(int).tolist()}
    cropped: Top = layers.Crop(top_from, top_to, crop_param=fields)
    return cropped
