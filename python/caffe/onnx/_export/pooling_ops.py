"""Poolings. Runtimes disagree about `ceil_mode`, so a last, clipped window gets padding instead."""

import dataclasses
import math

import numpy as np

from .op import Data, Op, exports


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


def _average(op: Op, x: Data, axes: list[Windows]) -> str:
    """Caffe counts padding, but no overhang. So the former is real: OpenCV would not count it."""
    if any(axis.pad for axis in axes):
        x = op.add("Pad", x, [0, 0, *(axis.pad for axis in axes)] * 2)
    return op.add("AveragePool", x, **_attributes(axes, [0] * len(axes)))


def _attributes(axes: list[Windows], pads: list[int]) -> dict[str, list[int]]:
    return {
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": [axis.stride for axis in axes],
        "pads": pads + [pad + axis.overhang for pad, axis in zip(pads, axes, strict=True)],
    }


@exports("MaxPool", "AveragePool", "ExpectedPool")
def _pool(op: Op) -> list[Data]:
    """The windows are over the last two axes."""
    image, pooled = op.fixed(op.shape[2:]), op.fixed(op.result_shape[2:])
    others = len(image) - 2
    kernel, stride = ([1] * others + op[name] for name in ("kernel", "stride"))
    axes = list(map(Windows, image, kernel, stride, [0] * others + op["pad"], pooled))
    x, mask = op.x, op.fields.get("public_argmax", False)
    is_global = kernel == image and not any(op["pad"]) and set(pooled) == {1}
    results: list[Data]
    if op.name == "ExpectedPool":
        sums = op.add("Add", _average(op, x, axes), float(np.finfo(np.float32).tiny))
        results = [op.add("Div", _average(op, op.add("Mul", x, x), axes), sums)]
    elif is_global and not mask:
        results = [op.add(f"Global{op.name}", x)]
    elif op.name == "AveragePool":
        results = [_average(op, x, axes)]
    else:
        window = _attributes(axes, [axis.pad for axis in axes])
        results = [*op.add_many("MaxPool", 1 + mask, x, **window)]
        if mask:
            results[1] = op.as_floats(op.add("Mod", results[1], [math.prod(image)]))

    if any(empty := [axis.count - axis.on_image for axis in axes]):
        pads = [0] * (len(axes) + 4) + empty
        return [op.add("Pad", y, pads, fill) for y, fill in zip(results, (0, -1), strict=False)]
    return results
