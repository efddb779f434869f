"""Layers that give their bottom other spatial sizes."""

import math
from typing import Any

import numpy as np

from .free_sizes import product
from .layer import Layer, exports


def _resize_to_top(layer: Layer, x: str, **attributes: Any) -> str:
    planes = layer.slice(layer.op("Shape", x), 0, 0, 2)
    sizes = layer.op("Concat", planes, layer.fixed(layer.top_shape[2:]), axis=0)
    return layer.op("Resize", x, "", "", sizes, **attributes)


@exports("Interpolate")
def _interpolate(layer: Layer) -> str:
    p = layer.param.interpolate_param
    if p.antialias or p.coordinates == p.HALF_PIXEL_SYMMETRIC:
        layer.refuse("antialias or HALF_PIXEL_SYMMETRIC in opset 13")
    attributes: dict[str, Any] = {
        "mode": p.Mode.Name(p.mode).lower(),
        "coordinate_transformation_mode": p.Coordinates.Name(p.coordinates).lower(),
    }
    if p.mode == p.NEAREST:
        attributes["nearest_mode"] = p.Rounding.Name(p.rounding).lower()
    elif p.mode == p.CUBIC:
        attributes |= {"cubic_coeff_a": p.cubic_coefficient, "exclude_outside": p.exclude_outside}
    # Runtimes disagree on where the corners lie after scales that give a fraction of a pixel.
    if not p.scale or p.coordinates == p.ALIGN_CORNERS:
        return _resize_to_top(layer, layer.x, **attributes)
    scales = np.array([1, 1, *np.broadcast_to(p.scale, len(layer.shape) - 2)])
    return layer.op("Resize", layer.x, "", scales, **attributes)


@exports("Interp")
def _interp(layer: Layer) -> str:
    p, x = layer.param.interp_param, layer.x
    if p.pad_beg or p.pad_end:
        ends = [size + p.pad_end for size in layer.fixed(layer.shape[2:])]
        x = layer.op("Slice", x, [-p.pad_beg] * 2, ends, [2, 3])
    return _resize_to_top(layer, x, mode="linear", coordinate_transformation_mode="align_corners")


@exports("Upsample")
def _upsample(layer: Layer) -> str:
    old, new = layer.fixed(layer.shape[2:]), layer.fixed(layer.top_shape[2:])
    if len(layer.bottoms) == 1:
        factors = np.array([1, 1, *np.divide(new, old)])
        rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return layer.op("Resize", layer.x, "", factors, mode="nearest", **rules)
    rows = (product(layer.shape[:2]), math.prod(old))
    values, places = (layer.reshape(each, layer.shape, rows) for each in layer.bottoms)
    # One pixel more takes the values whose place is -1.
    zero = layer.op("Mul", layer.slice(places, 1, 0, 1), 0)
    zeros = layer.op("Tile", zero, [1, math.prod(new) + 1])
    y = layer.op("ScatterElements", zeros, layer.as_indices(places), values, axis=1)
    return layer.reshape(layer.slice(y, 1, 0, -1), None, layer.top_shape)
