"""Poolings. Runtimes disagree about `ceil_mode`, so a last, clipped window gets padding instead."""

import dataclasses

import numpy as np

from ..._definitions import read_window
from ...proto import caffe_pb2
from .layer import Layer, exports

MAX, AVE = caffe_pb2.PoolingParameter.MAX, caffe_pb2.PoolingParameter.AVE


@dataclasses.dataclass(frozen=True)
class Windows:
    """The `count` windows along an axis of `size` pixels."""

    size: int
    kernel: int
    stride: int
    pad: int
    count: int

    @property
    def on_image(self) -> int:
        """With a stride above the kernel, the last window can lie wholly beyond the image."""
        return min(self.count, -(-(self.size + self.pad) // self.stride))

    @property
    def overhang(self) -> int:
        """How far the last of those reaches beyond the padding."""
        return max((self.on_image - 1) * self.stride + self.kernel - self.size - 2 * self.pad, 0)


def average(layer: Layer, x: str, axes: list[Windows]) -> str:
    """Caffe counts padding, but no overhang. So the former is real: OpenCV would not count it."""
    if any(axis.pad for axis in axes):
        x = layer.op("Pad", x, [0, 0, *(axis.pad for axis in axes)] * 2)
    return layer.op("AveragePool", x, **_attributes(axes, [0] * len(axes)))


def _attributes(axes: list[Windows], pads: list[int]) -> dict[str, list[int]]:
    return {
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": [axis.stride for axis in axes],
        "pads": pads + [pad + axis.overhang for pad, axis in zip(pads, axes, strict=True)],
    }


def pool(layer: Layer, method: int, axes: list[Windows], mask: bool = False) -> list[str]:
    """Pools the bottom. `mask` adds each maximum's place in its channel."""
    if method == AVE:
        tops = [average(layer, layer.x, axes)]
    elif method == MAX:
        window = _attributes(axes, [axis.pad for axis in axes])
        tops = layer.ops("MaxPool", 1 + mask, layer.x, **window)
        if mask:
            plane = int(np.prod([axis.size for axis in axes]))
            tops[1] = layer.as_floats(layer.op("Mod", tops[1], [plane]))
    else:
        sums = layer.op("Add", average(layer, layer.x, axes), float(np.finfo(np.float32).tiny))
        tops = [layer.op("Div", average(layer, layer.op("Mul", layer.x, layer.x), axes), sums)]

    if any(empty := [axis.count - axis.on_image for axis in axes]):
        pads = [0] * (len(axes) + 4) + empty
        tops = [layer.op("Pad", top, pads, fill) for top, fill in zip(tops, (0, -1), strict=False)]
    return tops


@exports("Pooling", "NdPooling")
def _pooling(layer: Layer) -> str | list[str]:
    p = layer.param.pooling_param
    image, pooled = layer.fixed(layer.shape[2:]), layer.fixed(layer.top_shape[2:])
    mask = len(layer.top_shapes) == 2
    if p.global_pooling and not mask and p.pool in (MAX, AVE):
        return layer.op("GlobalMaxPool" if p.pool == MAX else "GlobalAveragePool", layer.x)
    kernel, stride, pad, _ = read_window(layer.param, image)
    return pool(layer, p.pool, list(map(Windows, image, kernel, stride, pad, pooled)), mask)


def _cells(size: int, cells: int) -> tuple[int, int]:
    """The kernel and the padding that cut `size` pixels into `cells` parts."""
    kernel = -(-size // cells)
    return kernel, (kernel * cells - size + 1) // 2


@exports("SPP")
def _pyramid(layer: Layer) -> str:
    p = layer.param.spp_param
    image, levels = layer.fixed(layer.shape[2:]), []
    for level in range(p.pyramid_height):
        axes = []
        for size in image:
            kernel, pad = _cells(size, 2**level)
            axes.append(Windows(size, kernel, kernel, pad, -(-(size + pad) // kernel)))
        levels += pool(layer, p.pool, axes)
    if len(levels) == 1:
        return levels[0]
    return layer.op("Concat", *(layer.op("Flatten", each, axis=1) for each in levels), axis=1)
