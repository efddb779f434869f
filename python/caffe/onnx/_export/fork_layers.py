"""The forks' layers, but for their convolutions, poolings and detections."""

import math

import numpy as np

from .free_sizes import Size, product
from .layer import Layer, exports
from .normalizing_layers import by_batch, normalize_channels, scale_channels


def _transposed(layer: Layer, shape: tuple[Size, ...], order: list[int]) -> str:
    y = layer.op("Transpose", layer.reshape(layer.x, layer.shape, shape), perm=order)
    return layer.reshape(y, tuple(shape[axis] for axis in order), layer.top_shape)


@exports("Permute")
def _permute(layer: Layer) -> str:
    named = list(layer.param.permute_param.order)
    rest = [axis for axis in range(len(layer.shape)) if axis not in named]
    return _transposed(layer, layer.shape, named + rest)


@exports("ShuffleChannel")
def _shuffle_channel(layer: Layer) -> str:
    groups, (channels, *image) = (
        layer.param.shuffle_channel_param.group,
        layer.fixed(layer.shape[1:]),
    )
    shape = (layer.shape[0], groups, channels // groups, *image)
    return _transposed(layer, shape, [0, 2, 1, *range(3, len(shape))])


@exports("Reorg")
def _reorg(layer: Layer) -> str:
    stride, (channels, height, width) = layer.param.reorg_param.stride, layer.fixed(layer.shape[1:])
    if layer.param.reorg_param.reverse:
        return layer.op("DepthToSpace", layer.x, blocksize=stride)
    shape = (layer.shape[0], channels // stride**2, height, stride, width, stride)
    return _transposed(layer, shape, [0, 3, 5, 1, 2, 4])


@exports("ReLU6")
def _relu6(layer: Layer) -> str:
    p = layer.param.relu6_param if layer.param.HasField("relu6_param") else layer.param.relu_param
    if not p.negative_slope:
        return layer.op("Clip", layer.x, 0, 6)
    return layer.op("LeakyRelu", layer.op("Min", layer.x, 6), alpha=p.negative_slope)


@exports("Axpy")
def _axpy(layer: Layer) -> str:
    a, x, y = layer.bottoms
    shape = layer.top_shape[:2] + (1,) * (len(layer.top_shape) - 2)
    return layer.op("Add", layer.op("Mul", x, layer.reshape(a, layer.shape, shape)), y)


@exports("Normalize")
def _normalize(layer: Layer) -> str:
    p = layer.param.norm_param
    axes = list(range(1, len(layer.shape))) if p.across_spatial else [1]
    squares = layer.op("ReduceSum", layer.op("Mul", layer.x, layer.x), axes)
    y = layer.op("Div", layer.x, layer.op("Sqrt", layer.affine(squares, 1, p.eps)))
    return scale_channels(layer, y, *layer.blobs)


@exports("BN")
def _bn(layer: Layer) -> str:
    p, scale_and_shift = layer.param.bn_param, layer.blobs[:2]
    if len(layer.top_shapes) > 1:
        layer.refuse("its second and third tops")
    if len(layer.blobs) == 2:
        y = by_batch(layer, 1e-9) if p.bn_mode == p.LEARN else layer.x
    elif layer.training and not p.frozen:
        y = by_batch(layer, p.eps)
    else:
        return normalize_channels(layer, p.eps, *layer.blobs)
    return scale_channels(layer, y, *scale_and_shift)


@exports("Interp")
def _interp(layer: Layer) -> str:
    p, x = layer.param.interp_param, layer.x
    if p.pad_beg or p.pad_end:
        ends = [size + p.pad_end for size in layer.fixed(layer.shape[2:])]
        x = layer.op("Slice", x, [-p.pad_beg] * 2, ends, [2, 3])
    planes = layer.slice(layer.op("Shape", x), 0, 0, 2)
    sizes = layer.op("Concat", planes, layer.fixed(layer.top_shape[2:]), axis=0)
    return layer.op(
        "Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode="align_corners"
    )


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
