"""Convolutions, inner products and tables."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._definitions import read_window
from .free_sizes import product
from .layer import Layer, exports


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
        kernel, stride, pad, dilation = read_window(layer.param, layer.fixed(image[2:]))
        window = {"kernel_shape": kernel, "strides": stride, "pads": pad * 2, "dilations": dilation}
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
    kernel = read_window(layer.param, image).kernel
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
