"""Ops that give their input other spatial sizes."""

import math
from typing import Any

import numpy as np

from .free_sizes import product
from .op import Op, Tensor, exports

_FILTERS = ("nearest", "linear", "cubic")
_COORDINATES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
# What each rounding of Resize adds to a position before it is rounded down.
_ROUNDINGS = {
    "floor": 0,
    "ceil": 1,
    "round_prefer_floor": 0.5 - 1e-6,
    "round_prefer_ceil": 0.5 + 1e-6,
}


def _results(op: Op) -> int:
    return op.fixed([op.result_shape[op["axis"]]])[0]


def _has_positions(op: Op, coordinates: str, rounding: float) -> bool:
    """Whether Resize with these settings samples where the op does."""
    shift, step, offset = op["positions"]
    results = _results(op)
    if coordinates == "align_corners":
        wanted = (0.0, (op["sources"] - 1) / max(results - 1, 1), 0.0)
    elif coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and results == 1):
        wanted = (0.0, step, 0.0)
    else:
        wanted = (0.5, step, -0.5)
    return bool(np.allclose((shift, step, offset - rounding), wanted, rtol=0, atol=1e-8))


def _resize_attributes(axes: list[Op]) -> dict[str, Any]:
    op = axes[0]
    attributes: dict[str, Any] = {"mode": _FILTERS[op["filter"]]}
    if attributes["mode"] == "cubic":
        attributes["cubic_coeff_a"] = op["cubic_coefficient"]
        attributes["exclude_outside"] = op["exclude_outside"]
    for coordinates in _COORDINATES:
        for name, rounding in _ROUNDINGS.items() if attributes["mode"] == "nearest" else [("", 0)]:
            if all(
                each["stretch"] == 1 and _has_positions(each, coordinates, rounding)
                for each in axes
            ):
                nearest = {"nearest_mode": name} if name else {}
                return {**attributes, **nearest, "coordinate_transformation_mode": coordinates}
    return op.refuse("antialias or HALF_PIXEL_SYMMETRIC in opset 13")


def _scale(op: Op) -> float:
    shift, step, _ = op["positions"]
    # A lone position of 0 is the same at any scale that gives one pixel.
    return float(1.5 / op["sources"] if shift == 0 and _results(op) == 1 else 1 / step)


@exports("Interpolate")
def _interpolate(op: Op) -> Tensor:
    """A layer has one of these for each spatial axis, and they become one Resize."""
    op.fixed(op.shape[2:])
    axes = [op]
    while (after := axes[-1].sole_reader("Interpolate")) and after.layer is op.layer:
        after.absorbed = True
        axes.append(after)
    shape = axes[-1].result_shape
    axes.sort(key=lambda each: each["axis"])

    x, sources = op.x, [each["sources"] for each in axes]
    if sources != list(op.shape[2:]):
        starts = [each["first"] for each in axes]
        x = op.add("Slice", x, starts, np.add(starts, sources), list(range(2, len(shape))))
    attributes, sizes = _resize_attributes(axes), op.fixed(shape[2:])
    # Runtimes disagree on where the corners lie after scales that give a fraction of a pixel, and
    # a scale that is a rounded ratio may give one pixel too few.
    if attributes["coordinate_transformation_mode"] != "align_corners":
        scales = np.array([_scale(each) for each in axes], np.float32)
        exact = scales.astype(np.float64) * sources
        is_ratio = np.isclose(exact, sizes, rtol=1e-7, atol=0) | (np.array(sizes) == 1)
        if (np.floor(exact) == sizes).all() or not is_ratio.all():
            return Tensor(op.add("Resize", x, "", np.array([1, 1, *scales]), **attributes), shape)
    planes = op.slice(op.add("Shape", x), 0, 0, 2)
    whole = op.add("Concat", planes, sizes, axis=0)
    return Tensor(op.add("Resize", x, "", "", whole, **attributes), shape)


@exports("Unpool")
def _unpool(op: Op) -> Tensor:
    planes = product(op.shape[:2])
    old, new = (math.prod(op.fixed(shape[2:])) for shape in (op.shape, op.result_shape))
    values, places = (op.input(index, (planes, old)) for index in (0, 1))
    # One pixel more takes the values whose place is -1.
    zeros = op.add("Tile", op.add("Mul", op.slice(places, 1, 0, 1), 0), [1, new + 1])
    y = op.add("ScatterElements", zeros, op.as_indices(places), values, axis=1)
    return Tensor(op.slice(y, 1, 0, -1), (planes, new))
