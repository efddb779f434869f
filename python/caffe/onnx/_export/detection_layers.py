"""Layers that work with boxes."""

import math

import numpy as np

from ...proto import caffe_pb2
from .layer import Layer, exports

# The score of a box that is out of the running.
_LOWEST = float(np.finfo(np.float32).min)


@exports("PriorBox")
def _prior_box(layer: Layer) -> str:
    return layer.op("Identity", layer.run())


@exports("ROIPooling")
def _roi_pooling(layer: Layer) -> str:
    p = layer.param.roi_pooling_param
    regions = layer.reshape(layer.bottoms[1], layer.bottom_shapes[1], (layer.top_shape[0], 5))
    grid = [p.pooled_h, p.pooled_w]
    return layer.op(
        "MaxRoiPool", layer.x, regions, pooled_shape=grid, spatial_scale=p.spatial_scale
    )


def _decode(layer: Layer, count: int) -> tuple[str, str]:
    """The boxes' first and second corners, each N x `count` x 2."""
    p, codes = layer.param.detection_output_param, caffe_pb2.PriorBoxParameter
    table = layer.op("Reshape", layer.bottoms[2], [-1, count, 4])
    offsets = layer.op("Reshape", layer.x, [0, count, 4])
    if not p.variance_encoded_in_target:
        offsets = layer.op("Mul", offsets, layer.slice(table, 0, 1, 2))
    low, high = layer.ops("Split", 2, layer.slice(table, 0, 0, 1), axis=2)
    first, second = layer.ops("Split", 2, offsets, axis=2)
    sides = layer.op("Sub", high, low)
    if p.code_type == codes.CENTER_SIZE:
        centre = layer.op("Add", low, layer.op("Mul", layer.affine(first, 1, 0.5), sides))
        radii = layer.op("Mul", layer.op("Exp", second), layer.affine(sides, 0.5))
        low, high = layer.op("Sub", centre, radii), layer.op("Add", centre, radii)
    else:
        if p.code_type == codes.CORNER_SIZE:
            first, second = layer.op("Mul", first, sides), layer.op("Mul", second, sides)
        low, high = layer.op("Add", low, first), layer.op("Add", high, second)
    if p.clip:
        return layer.op("Clip", low, 0, 1), layer.op("Clip", high, 0, 1)
    return low, high


def _like(layer: Layer, x: str, value: float) -> str:
    return layer.op("Expand", value, layer.op("Shape", x))


def _only_best(layer: Layer, scores: str, most: int) -> str:
    """All but the `most` best along the last axis drop out."""
    values, places = layer.ops("TopK", 2, scores, [most], axis=-1)
    return layer.op("ScatterElements", _like(layer, scores, _LOWEST), places, values, axis=-1)


def _rows_where(layer: Layer, rows: str, wanted: str) -> str:
    return layer.op("Gather", rows, layer.op("Reshape", layer.op("NonZero", wanted), [-1]))


def _choose(layer: Layer, boxes: str, scores: str, count: int) -> str:
    """Rows of an image, a class and a prior. `scores` is N x classes x `count`."""
    p = layer.param.detection_output_param
    nms = p.nms_param
    if 0 <= p.background_label_id < p.num_classes:
        limits = np.full((p.num_classes, 1), -_LOWEST)
        limits[p.background_label_id] = _LOWEST
        scores = layer.op("Min", scores, limits)
    if nms.HasField("top_k") and 0 <= nms.top_k < count:
        scores = _only_best(layer, scores, nms.top_k)
    least = p.confidence_threshold if p.HasField("confidence_threshold") else _LOWEST
    thresholds = np.array([min(nms.nms_threshold, 1.0)]), np.array([least])
    chosen = layer.op("NonMaxSuppression", boxes, scores, [count], *thresholds)
    if not 0 <= p.keep_top_k < count * p.num_classes:
        return chosen
    values = layer.op("GatherND", scores, chosen)
    survivors = layer.op("ScatterND", _like(layer, scores, _LOWEST), chosen, values)
    best = _only_best(layer, layer.op("Flatten", survivors), p.keep_top_k)
    kept = layer.op("GatherND", layer.op("Reshape", best, [0, p.num_classes, count]), chosen)
    return _rows_where(layer, chosen, layer.op("Greater", kept, _LOWEST))


@exports("DetectionOutput")
def _detection_output(layer: Layer) -> str:
    p = layer.param.detection_output_param
    if not p.share_location or p.nms_param.eta != 1 or len(layer.bottoms) > 3:
        layer.refuse("share_location: false, an eta below 1, or more than three bottoms")
    count = math.prod(layer.fixed(layer.shape[1:])) // 4
    low, high = _decode(layer, count)
    by_prior = layer.op("Reshape", layer.bottoms[1], [0, count, p.num_classes])
    scores = layer.op("Transpose", by_prior, perm=[0, 2, 1])
    # Here a box that is inside out has no area, but NonMaxSuppression would turn it around.
    upright = layer.op("Concat", low, layer.op("Max", low, high), axis=2)
    chosen = _choose(layer, upright, scores, count)

    places = layer.op("Gather", chosen, [0, 2], axis=1)
    rows = layer.op(
        "Concat",
        layer.as_floats(layer.slice(chosen, 1, 0, 2)),
        layer.op("Unsqueeze", layer.op("GatherND", scores, chosen), [1]),
        layer.op("GatherND", layer.op("Concat", low, high, axis=2), places),
        axis=1,
    )
    # If nothing is found at all, each image gets a row of its index and -1s.
    ones = layer.op("Expand", 1, layer.slice(layer.op("Shape", scores), 0, 0, 1))
    images = layer.as_floats(layer.op("Transpose", layer.op("NonZero", ones)))
    blanks = layer.op("Pad", images, [0, 0, 0, 6], -1)
    is_empty = layer.op("Equal", layer.slice(layer.op("Shape", chosen), 0, 0, 1), [0])
    blanks = _rows_where(layer, blanks, layer.op("Mul", ones, layer.as_floats(is_empty)))
    return layer.op("Reshape", layer.op("Concat", rows, blanks, axis=0), [1, 1, -1, 7])
