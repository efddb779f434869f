"""Layers that rescale and shift their bottom, or sum it up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .free_sizes import product
from .graph import Operand
from .layer import END, Layer, exports
from .pooling_layers import Windows, average


def normalize_channels(layer: Layer, eps: float, *vectors: NDArray[Any]) -> str:
    """By a scale, a shift, a mean and a variance for each channel."""
    shape = layer.shape if len(layer.shape) > 1 else (*layer.shape, 1)
    x = layer.reshape(layer.x, layer.shape, shape)
    y = layer.op("BatchNormalization", x, *(each.ravel() for each in vectors), epsilon=eps)
    return layer.reshape(y, shape, layer.shape)


def standardize(layer: Layer, axes: list[int]) -> tuple[str, str]:
    """The bottom less its mean over `axes`, and its variance."""
    centred = layer.op("Sub", layer.x, layer.op("ReduceMean", layer.x, axes=axes))
    return centred, layer.op("ReduceMean", layer.op("Mul", centred, centred), axes=axes)


def by_batch(layer: Layer, eps: float) -> str:
    """The bottom, normalised by the batch's own statistics."""
    centred, variance = standardize(layer, [0, *range(2, len(layer.shape))])
    return layer.op("Div", centred, layer.op("Sqrt", layer.affine(variance, 1, eps)))


def scale_channels(layer: Layer, x: str, *scale_and_shift: NDArray[Any]) -> str:
    """By as many of the two as are given."""
    for op, vector in zip(("Mul", "Add"), scale_and_shift, strict=False):
        x = layer.op(op, x, vector.reshape(-1, *[1] * (len(layer.shape) - 2)))
    return x


@exports("BatchNorm")
def _batch_norm(layer: Layer) -> str:
    p = layer.param.batch_norm_param
    # NVCaffe's has a scale and a shift of its own, a floor under eps, and no use for count.
    means, variances, count, *affine = layer.blobs
    eps, count = (max(p.eps, 1e-5), np.ones_like(count)) if affine else (p.eps, count)
    if not (p.use_global_stats if p.HasField("use_global_stats") else not layer.training):
        return scale_channels(layer, by_batch(layer, eps), *affine)

    after = layer.sole_reader
    if not affine and after and after.param.type == "Scale" and after.blobs[0].ndim == 1:
        after.absorbed = after.axis(after.param.scale_param.axis) == 1
        affine = after.blobs if after.absorbed else []
    scale, shift = *affine, *(np.ones_like(means), np.zeros_like(means))[len(affine) :]
    factor = 1 / count.item() if count.item() else 0
    return normalize_channels(layer, eps, scale, shift, means * factor, variances * factor)


def _lined_up(layer: Layer, axis: int) -> list[Operand]:
    """The second bottom, if any, and the blobs, shaped to repeat along the first bottom."""
    spanned = layer.bottom_shapes[1] if len(layer.bottoms) == 2 else layer.blobs[0].shape
    if not spanned:
        return [*layer.bottoms[1:], *layer.blobs]
    axis = layer.axis(axis)
    shape = (1,) * axis + spanned + (1,) * (len(layer.shape) - axis - len(spanned))
    given = [layer.reshape(bottom, spanned, shape) for bottom in layer.bottoms[1:]]
    return [*given, *(blob.reshape(layer.fixed(shape)) for blob in layer.blobs)]


@exports("Scale")
def _scale(layer: Layer) -> str:
    scale, *bias = _lined_up(layer, layer.param.scale_param.axis)
    y = layer.op("Mul", layer.x, scale)
    return layer.op("Add", y, *bias) if bias else y


@exports("Bias")
def _bias(layer: Layer) -> str:
    return layer.op("Add", layer.x, *_lined_up(layer, layer.param.bias_param.axis))


@exports("LRN")
def _lrn(layer: Layer) -> str:
    p = layer.param.lrn_param
    if p.norm_region == p.ACROSS_CHANNELS:
        return layer.op("LRN", layer.x, size=p.local_size, alpha=p.alpha, beta=p.beta, bias=p.k)
    axes = [
        Windows(size, p.local_size, 1, p.local_size // 2, size)
        for size in layer.fixed(layer.shape[2:])
    ]
    mean = average(layer, layer.op("Mul", layer.x, layer.x), axes)
    return layer.op("Mul", layer.x, layer.op("Pow", layer.affine(mean, p.alpha, 1), -p.beta))


@exports("MVN")
def _mvn(layer: Layer) -> str:
    p = layer.param.mvn_param
    layer.bottoms[0] = layer.reshape(layer.x, layer.shape, layer.top_shape)
    centred, variance = standardize(layer, [1, 2, 3] if p.across_channels else [2, 3])
    if not p.normalize_variance:
        return centred
    return layer.op("Div", centred, layer.affine(layer.op("Sqrt", variance), 1, p.eps))


@exports("Softmax")
def _softmax(layer: Layer) -> str:
    return layer.op("Softmax", layer.x, axis=layer.axis(layer.param.softmax_param.axis))


@exports("Reduction")
def _reduction(layer: Layer) -> str:
    p = layer.param.reduction_param
    axes = list(range(layer.axis(p.axis), len(layer.shape)))
    if p.operation == p.MEAN:
        return layer.affine(layer.op("ReduceMean", layer.x, axes=axes, keepdims=0), p.coeff)
    terms = layer.x
    if p.operation != p.SUM:
        terms = layer.op("Abs", terms) if p.operation == p.ASUM else layer.op("Mul", terms, terms)
    return layer.affine(layer.op("ReduceSum", terms, axes, keepdims=0), p.coeff)


@exports("ArgMax")
def _argmax(layer: Layer) -> str:
    p = layer.param.argmax_param
    x, shape, axis = layer.x, layer.shape, layer.axis(p.axis)
    if not p.HasField("axis"):
        shape, axis = (shape[0], product(shape[1:])), 1
        x = layer.reshape(x, layer.shape, shape)
    if p.top_k == 1:
        values = layer.op("ReduceMax", x, axes=[axis])
        last = int(not p.prefer_first)
        places = layer.as_floats(layer.op("ArgMax", x, axis=axis, select_last_index=last))
    elif p.prefer_first:
        values, places = layer.ops("TopK", 2, x, [p.top_k], axis=axis)
        places = layer.as_floats(places)
    else:
        # Of equal values, TopK puts the first in front and Caffe the last.
        backwards = layer.op("Slice", x, [-1], [-END], [axis], [-1])
        values, places = layer.ops("TopK", 2, backwards, [p.top_k], axis=axis)
        places = layer.affine(layer.as_floats(places), -1, layer.fixed([shape[axis]])[0] - 1)
    if p.HasField("axis"):
        return values if p.out_max_val else places
    found = layer.op("Concat", places, values, axis=1) if p.out_max_val else places
    return layer.reshape(found, None, layer.top_shape)
