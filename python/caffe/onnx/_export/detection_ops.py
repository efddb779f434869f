"""Ops that work with boxes."""

import math

import numpy as np

from ...proto import caffe_pb2
from .op import Op, exports

# The score of a box that is out of the running.
_LOWEST = float(np.finfo(np.float32).min)


@exports("RegionMaxPool")
def _roi_pooling(op: Op) -> str:
    regions, grid = op.input(1, (op.result_shape[0], 5)), op.result_shape[2:]
    return op.add("MaxRoiPool", op.x, regions, pooled_shape=grid, spatial_scale=op["scale"])


def _decode(op: Op, count: int) -> tuple[str, str]:
    """The boxes' first and second corners, each N x `count` x 2."""
    p, codes = op.layer.detection_output_param, caffe_pb2.PriorBoxParameter
    table = op.add("Reshape", op.input(2), [-1, count, 4])
    offsets = op.add("Reshape", op.x, [0, count, 4])
    if not p.variance_encoded_in_target:
        offsets = op.add("Mul", offsets, op.slice(table, 0, 1, 2))
    low, high = op.add_many("Split", 2, op.slice(table, 0, 0, 1), axis=2)
    first, second = op.add_many("Split", 2, offsets, axis=2)
    sides = op.add("Sub", high, low)
    if p.code_type == codes.CENTER_SIZE:
        centre = op.add("Add", low, op.add("Mul", op.affine(first, 1, 0.5), sides))
        radii = op.add("Mul", op.add("Exp", second), op.affine(sides, 0.5))
        low, high = op.add("Sub", centre, radii), op.add("Add", centre, radii)
    else:
        if p.code_type == codes.CORNER_SIZE:
            first, second = op.add("Mul", first, sides), op.add("Mul", second, sides)
        low, high = op.add("Add", low, first), op.add("Add", high, second)
    if p.clip:
        return op.add("Clip", low, 0, 1), op.add("Clip", high, 0, 1)
    return low, high


def _like(op: Op, x: str, value: float) -> str:
    return op.add("Expand", value, op.add("Shape", x))


def _only_best(op: Op, scores: str, most: int) -> str:
    """All but the `most` best along the last axis drop out."""
    values, places = op.add_many("TopK", 2, scores, [most], axis=-1)
    return op.add("ScatterElements", _like(op, scores, _LOWEST), places, values, axis=-1)


def _rows_where(op: Op, rows: str, wanted: str) -> str:
    return op.add("Gather", rows, op.add("Reshape", op.add("NonZero", wanted), [-1]))


def _choose(op: Op, boxes: str, scores: str, count: int) -> str:
    """Rows of an image, a class and a prior. `scores` is N x classes x `count`."""
    p = op.layer.detection_output_param
    nms = p.nms_param
    if 0 <= p.background_label_id < p.num_classes:
        limits = np.full((p.num_classes, 1), -_LOWEST)
        limits[p.background_label_id] = _LOWEST
        scores = op.add("Min", scores, limits)
    if nms.HasField("top_k") and 0 <= nms.top_k < count:
        scores = _only_best(op, scores, nms.top_k)
    least = p.confidence_threshold if p.HasField("confidence_threshold") else _LOWEST
    thresholds = np.array([min(nms.nms_threshold, 1.0)]), np.array([least])
    chosen = op.add("NonMaxSuppression", boxes, scores, [count], *thresholds)
    if not 0 <= p.keep_top_k < count * p.num_classes:
        return chosen
    values = op.add("GatherND", scores, chosen)
    survivors = op.add("ScatterND", _like(op, scores, _LOWEST), chosen, values)
    best = _only_best(op, op.add("Flatten", survivors), p.keep_top_k)
    kept = op.add("GatherND", op.add("Reshape", best, [0, p.num_classes, count]), chosen)
    return _rows_where(op, chosen, op.add("Greater", kept, _LOWEST))


@exports("DetectionOutput")
def _detection_output(op: Op) -> str:
    p = op.layer.detection_output_param
    if not p.share_location or p.nms_param.eta != 1 or len(op.bottoms) > 3:
        op.refuse("share_location: false, an eta below 1, or more than three bottoms")
    count = math.prod(op.fixed(op.shape[1:])) // 4
    low, high = _decode(op, count)
    by_prior = op.add("Reshape", op.input(1), [0, count, p.num_classes])
    scores = op.add("Transpose", by_prior, perm=[0, 2, 1])
    # Here a box that is inside out has no area, but NonMaxSuppression would turn it around.
    upright = op.add("Concat", low, op.add("Max", low, high), axis=2)
    chosen = _choose(op, upright, scores, count)

    places = op.add("Gather", chosen, [0, 2], axis=1)
    rows = op.add(
        "Concat",
        op.as_floats(op.slice(chosen, 1, 0, 2)),
        op.add("Unsqueeze", op.add("GatherND", scores, chosen), [1]),
        op.add("GatherND", op.add("Concat", low, high, axis=2), places),
        axis=1,
    )
    # If nothing is found at all, each image gets a row of its index and -1s.
    ones = op.add("Expand", 1, op.slice(op.add("Shape", scores), 0, 0, 1))
    images = op.as_floats(op.add("Transpose", op.add("NonZero", ones)))
    blanks = op.add("Pad", images, [0, 0, 0, 6], -1)
    is_empty = op.add("Equal", op.slice(op.add("Shape", chosen), 0, 0, 1), [0])
    blanks = _rows_where(op, blanks, op.add("Mul", ones, op.as_floats(is_empty)))
    return op.add("Reshape", op.add("Concat", rows, blanks, axis=0), [1, 1, -1, 7])
