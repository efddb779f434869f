"""The forks' layers, but for their convolutions, poolings, resampling and detections."""

from .free_sizes import Size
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
