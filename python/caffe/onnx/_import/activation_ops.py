"""Ops that treat each element by itself."""

import math

import numpy as np

from .arithmetic import add, clip, multiply, power
from .draft import Blob
from .node import Node, imports

_PLAIN = {
    "Abs": "AbsVal",
    "Exp": "Exp",
    "Log": "Log",
    "Relu": "ReLU",
    "Sigmoid": "Sigmoid",
    "Softplus": "BNLL",
    "Tanh": "TanH",
}


@imports(*_PLAIN)
def _plain(node: Node) -> Blob:
    return node.add(_PLAIN[node.proto.op_type], node.x)


@imports("Dropout")
def _dropout(node: Node) -> Blob:
    ratio = node.number("ratio", 0.5, index=1)
    return node.add("Dropout", node.x, dropout_ratio=ratio) if ratio else node.x


@imports("LeakyRelu")
def _leaky_relu(node: Node) -> Blob:
    return node.add("ReLU", node.x, negative_slope=node.get("alpha", 0.01))


@imports("PRelu")
def _prelu(node: Node) -> Blob:
    x, slopes = node.x, node.constant(1)
    if slopes.size == 1:
        return node.add(
            "PReLU", x, weights=[slopes], learned=[node.is_stored(1)], channel_shared=True
        )
    if not 0 < x.ndim - 1 <= slopes.ndim or slopes.shape[1 - x.ndim] != slopes.size:
        node.refuse("slopes along other axes than the channels")
    return node.add("PReLU", x, weights=[slopes], learned=[node.is_stored(1)])


@imports("Elu")
def _elu(node: Node) -> Blob:
    return node.add("ELU", node.x, alpha=node.get("alpha", 1))


@imports("Selu")
def _selu(node: Node) -> Blob:
    y = node.add("ELU", node.x, alpha=node.get("alpha", 1.6732632))
    return power(node, y, scale=node.get("gamma", 1.050701))


@imports("Celu")
def _celu(node: Node) -> Blob:
    alpha = node.get("alpha", 1)
    return power(node, node.add("ELU", power(node, node.x, scale=1 / alpha)), scale=alpha)


@imports("Clip")
def _clip(node: Node) -> Blob:
    return clip(node, node.x, node.number("min", -np.inf, 1), node.number("max", np.inf, 2))


@imports("HardSigmoid")
def _hard_sigmoid(node: Node) -> Blob:
    line = power(node, node.x, scale=node.get("alpha", 0.2), shift=node.get("beta", 0.5))
    return clip(node, line, 0, 1)


@imports("HardSwish")
def _hard_swish(node: Node) -> Blob:
    return multiply(node, node.x, clip(node, power(node, node.x, scale=1 / 6, shift=0.5), 0, 1))


@imports("Swish")
def _swish(node: Node) -> Blob:
    gate = node.add("Sigmoid", power(node, node.x, scale=node.get("alpha", 1)))
    return multiply(node, node.x, gate)


@imports("Mish")
def _mish(node: Node) -> Blob:
    return multiply(node, node.x, node.add("TanH", node.add("BNLL", node.x)))


@imports("Softsign")
def _softsign(node: Node) -> Blob:
    return multiply(node, node.x, power(node, node.add("AbsVal", node.x), -1, shift=1))


@imports("Gelu")
def _gelu(node: Node) -> Blob:
    if node.get("approximate") != "tanh":
        node.refuse('the exact GELU; the one with approximate="tanh" can be imported')
    cubic = add(node, node.x, power(node, node.x, 3, scale=0.044715 ** (1 / 3)))
    gate = node.add("Sigmoid", power(node, cubic, scale=2 * math.sqrt(2 / math.pi)))
    return multiply(node, node.x, gate)
