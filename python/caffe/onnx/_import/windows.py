"""The sliding windows of convolutions and poolings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .draft import Blob, Pads
from .node import Node


@dataclasses.dataclass(frozen=True)
class Windows:
    """The `count` windows along an axis of `size` pixels, padded `before` and `after`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


def split_padding(node: Node, total: int) -> tuple[int, int]:
    """Padding that the node leaves to be worked out, before and after."""
    less, more = total // 2, total - total // 2
    return (less, more) if node.get("auto_pad") == "SAME_UPPER" else (more, less)


def read_steps(node: Node, rank: int) -> tuple[list[int], list[int], Pads]:
    """The strides, dilations and explicit padding."""
    pads = node.get("pads", [0] * 2 * rank)
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    return node.get("strides", [1] * rank), node.get("dilations", [1] * rank), pairs


def read_windows(node: Node, kernel: Sequence[int]) -> list[Windows]:
    axes = []
    settings = zip(node.x.shape[2:], kernel, *read_steps(node, len(kernel)), strict=True)
    for size, taps, stride, dilation, (before, after) in settings:
        reach = dilation * (taps - 1) + 1
        if node.get("auto_pad", "").startswith("SAME"):
            before, after = split_padding(
                node, max((size - 1) // stride * stride + reach - size, 0)
            )
        room = size + before + after - reach
        last = room // stride
        if node.get("ceil_mode") and room % stride and (last + 1) * stride < size + before:
            last += 1
        if last < 0:
            raise ValueError(f"a kernel of {reach} does not fit {size} pixels")
        axes.append(Windows(size, taps, stride, dilation, before, after, last + 1))
    return axes


def absorb_padding(node: Node, axes: list[Windows]) -> tuple[Blob, list[Windows]]:
    """Where a Pad has put zeros around the input: what it padded, and the same windows on that."""
    x, pads = node.draft.zero_padded.get(node.x, (node.x, [(0, 0)] * len(axes)))
    return x, [
        dataclasses.replace(axis, size=size, before=axis.before + before, after=axis.after + after)
        for axis, size, (before, after) in zip(axes, x.shape[2:], pads, strict=True)
    ]


def window_fields(
    kernel: Sequence[int], stride: Sequence[int], pad: Sequence[int], dilation: Sequence[int] = ()
) -> dict[str, Any]:
    """For convolution_param or pooling_param, as briefly as they can be said."""
    fields: dict[str, Any] = {}
    settings = (("kernel_size", kernel, 0), ("stride", stride, 1), ("pad", pad, 0))
    for name, values, default in (*settings, ("dilation", dilation, 1)):
        if set(values) <= {default}:
            continue
        if len(set(values)) == 1:
            fields[name] = values[0]
        elif len(values) == 2 and name != "dilation":
            stem = name.removesuffix("_size")
            fields[f"{stem}_h"], fields[f"{stem}_w"] = values
        else:
            fields[name] = list(values)
    return fields
