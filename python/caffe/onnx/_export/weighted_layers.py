"""Convolutions, inner products and tables."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .free_sizes import product
from .layer import Layer, exports


def per_axis(p: Any, name: str, stem: str, default: int, rank: int) -> list[int]:
    """A setting of a convolution or a pooling, from any of the ways to give it."""
    if stem and (p.HasField(f"{stem}_h") or p.HasField(f"{stem}_w")):
        return [getattr(p, f"{stem}_h"), getattr(p, f"{stem}_w")]
    if stem and p.HasField(f"{stem}_shape"):
        given = getattr(p, f"{stem}_shape").dim
    else:
        given = p.hole if name == "dilation" and p.HasField("hole") else getattr(p, name)
    values = [given] if isinstance(given, int) else list(given) or [default]
    return values * rank if len(values) == 1 else values


def convolve(layer: Layer, op: str, blobs: list[NDArray[Any]], group: int) -> list[str]:
    """Applies filters, and maybe a bias, to each bottom."""
    p = layer.param.convolution_param
    axis = layer.axis(p.axis)
    rank = len(layer.shape) - axis - 1
    filters, batch = blobs[0], product(layer.shape[:axis])
    image = (batch, *layer.fixed(layer.shape[axis:]))
    result = (batch, *layer.top_shape[axis:])
    if rank == 0:
        filters, image, result = filters[..., None], (*image, 1), (*result, 1)
        window = {"kernel_shape": [1]}
    else:
        window = {
            "kernel_shape": list(filters.shape[2:]),
            "strides": per_axis(p, "stride", "stride", 1, rank),
            "pads": per_axis(p, "pad", "pad", 0, rank) * 2,
            "dilations": per_axis(p, "dilation", "", 1, rank),
        }
    tops = []
    for x in layer.bottoms:
        x = layer.reshape(x, layer.shape, image)
        y = layer.op(op, x, filters, *blobs[1:], group=group, **window)
        tops.append(layer.reshape(y, result, layer.top_shape))
    return tops


@exports("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "NdConvolution")
def _convolution(layer: Layer) -> list[str]:
    (channels,) = layer.fixed([layer.shape[layer.param.convolution_param.axis]])
    return convolve(layer, "Conv", layer.blobs, channels // layer.blobs[0].shape[1])


@exports("Deconvolution")
def _deconvolution(layer: Layer) -> list[str]:
    return convolve(layer, "ConvTranspose", layer.blobs, layer.param.convolution_param.group)


@exports("Im2col")
def _im2col(layer: Layer) -> list[str]:
    """Each channel gets one filter for each place in the window, which picks that place."""
    p = layer.param.convolution_param
    channels, *image = layer.fixed(layer.shape[layer.axis(p.axis) :])
    kernel = per_axis(p, "kernel_size", "kernel", 1, len(image))
    filters = np.tile(np.eye(math.prod(kernel)), (channels, 1)).reshape(-1, 1, *kernel)
    return convolve(layer, "Conv", [filters], channels)


@exports("InnerProduct")
def _inner_product(layer: Layer) -> str:
    p = layer.param.inner_product_param
    axis = layer.axis(p.axis)
    rows = product(layer.shape[:axis])
    x = layer.reshape(layer.x, layer.shape, (rows, product(layer.shape[axis:])))
    y = layer.op("Gemm", x, *layer.blobs, transB=int(not p.transpose))
    return layer.reshape(y, (rows, p.num_output), layer.top_shape)


@exports("Embed")
def _embed(layer: Layer) -> str:
    rows = layer.op("Gather", layer.blobs[0], layer.as_indices(layer.x))
    return layer.op("Add", rows, layer.blobs[1]) if len(layer.blobs) > 1 else rows
