"""Ops that rescale their input by its statistics."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import moves
from .arithmetic import add, multiply, power, subtract
from .draft import Blob
from .node import Node, imports
from .pooling_ops import reduce


@imports("BatchNormalization")
def _batch_norm(node: Node) -> Blob:
    if not node.get("spatial", 1):
        node.refuse("statistics for each pixel")
    scale, shift, mean, variance = map(node.constant, range(1, 5))
    momentum = node.get("momentum", 0.9)
    # The sums that training would have reached, so that new batches get the same share as there.
    count = 2.0 ** round(-math.log2(1 - momentum)) if 0 < momentum < 1 else 1
    y = node.add(
        "BatchNorm",
        node.x,
        weights=[
            mean.astype(np.float32) * count,
            variance.astype(np.float32) * count,
            np.array([count]),
        ],
        eps=node.get("epsilon", 1e-5),
        moving_average_fraction=momentum,
    )
    learned = [node.is_stored(1), node.is_stored(2)]
    return node.add("Scale", y, weights=[scale, shift], learned=learned, bias_term=True)


def _standardize(node: Node, x: Blob, axes: Sequence[int]) -> Blob:
    """MVN will not do: it adds its eps to the deviation."""
    centred = subtract(node, x, reduce(node, x, "AVE", axes))
    variance = reduce(node, power(node, centred, 2), "AVE", axes)
    return multiply(node, centred, power(node, variance, -0.5, shift=node.get("epsilon", 1e-5)))


def layer_norm(node: Node, kind: str, x: Blob, first: int, count: int, eps: float) -> Blob:
    """Without a scale or a bias. Those that follow join it when the net is tidied."""
    fields: dict[str, Any] = {} if first == x.ndim - 1 else {"axis": first, "num_axes": count}
    return node.add(kind, x, eps=eps, scale_term=False, bias_term=False, **fields)


def group_norm(node: Node, x: Blob, groups: int, eps: float) -> Blob:
    return node.add("GroupNorm", x, group=groups, eps=eps, scale_term=False, bias_term=False)


@imports("InstanceNormalization", "GroupNormalization")
def _instance_norm(node: Node) -> Blob:
    batch, channels, *image = node.x.shape
    x, groups = node.x, node.get("num_groups", channels)
    if node.draft.portable:
        if groups != channels:
            x = moves.reshape(node, x, (batch, groups, math.prod(x.shape[1:]) // groups, 1))
        y = moves.reshape(node, _standardize(node, x, range(2, x.ndim)), node.x.shape)
    else:
        y = group_norm(node, x, groups, node.get("epsilon", 1e-5))
    scale, shift = (
        np.repeat(each, channels // each.size).reshape(channels, *[1] * len(image))
        for each in (node.constant(1), node.constant(2))
    )
    return add(node, multiply(node, y, scale, node.is_stored(1)), shift, node.is_stored(2))


@imports("LayerNormalization", "RMSNormalization")
def _layer_norm(node: Node) -> Blob:
    x, kind = node.x, node.proto.op_type.removesuffix("alization")
    first = moves.axis_of(x, node.get("axis", -1))
    if not node.draft.portable:
        y = layer_norm(node, kind, x, first, x.ndim - first, node.get("epsilon", 1e-5))
    elif kind == "LayerNorm":
        y = _standardize(node, x, range(first, x.ndim))
    else:
        node.refuse("RMSNorm among BVLC's layers")
    y = multiply(node, y, node.input(1), node.is_stored(1))
    return add(node, y, node.input(2), node.is_stored(2)) if node.has(2) else y


@imports("LRN")
def _lrn(node: Node) -> Blob:
    if node.get("size") % 2 == 0:
        node.refuse("a window of even size")
    fields = {"alpha": node.get("alpha", 1e-4), "beta": node.get("beta", 0.75)}
    return node.add("LRN", node.x, local_size=node.get("size"), k=node.get("bias", 1), **fields)


@imports("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Blob:
    x = node.x
    axis = moves.axis_of(x, node.get("axis", -1 if node.opset >= 13 else 1))
    if node.opset < 13 and math.prod(x.shape[axis + 1 :]) > 1:
        x = moves.reshape(node, x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    if node.proto.op_type == "Softmax":
        fields: dict[str, Any] = {} if axis == 1 else {"axis": axis}
        y = node.add("Softmax", x, **fields)
    else:  # The logarithm of a Softmax would be infinite for unlikely classes.
        x = subtract(node, x, reduce(node, x, "MAX", [axis]))
        mean = reduce(node, node.add("Exp", x), "AVE", [axis])
        y = subtract(node, x, node.add("Log", mean, scale=x.shape[axis]))
    return moves.reshape(node, y, node.x.shape)
