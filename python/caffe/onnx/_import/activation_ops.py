"""Ops that treat each element by itself."""

import numpy as np

from .arithmetic import clip, multiply, power
from .draft import Blob
from .formula import formula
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
# The inputs are x, y and z. A truth value is 1 or 0.
_FORMULAS = {
    "Acosh": "log(x + sqrt((x - 1) * (x + 1)))",
    "And": "x * y",
    "Atanh": "0.5 * (log1p(x) - log1p(-x))",
    "Cos": "cos(x)",
    "Cosh": "0.5 * (exp(x) + exp(-x))",
    "Equal": "x == y",
    "Erf": "erf(x)",
    "Greater": "x > y",
    "GreaterOrEqual": "x >= y",
    "HardSigmoid": "clip(alpha * x + beta, 0, 1)",
    "HardSwish": "x * clip(0.16666667 * x + 0.5, 0, 1)",
    "IsNaN": "x != x",
    "Less": "x < y",
    "LessOrEqual": "x <= y",
    "Mish": "x * tanh(softplus(x))",
    "Not": "x == 0",
    "Or": "x + y > 0",
    "Shrink": "where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))",
    "Sign": "(x > 0) - (x < 0)",
    "Sin": "sin(x)",
    "Sinh": "0.5 * (expm1(x) - expm1(-x))",
    "Softsign": "x / (1 + abs(x))",
    "Tan": "sin(x) / cos(x)",
    "ThresholdedRelu": "where(x > alpha, x, 0)",
    "Where": "where(x, y, z)",
    "Xor": "x != y",
}
# Their attributes, with the defaults.
_ATTRIBUTES: dict[str, dict[str, float]] = {
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Shrink": {"bias": 0, "lambd": 0.5},
    "ThresholdedRelu": {"alpha": 1},
}


@imports(*_FORMULAS)
def _by_formula(node: Node) -> Blob:
    op = node.proto.op_type
    if op in ("HardSigmoid", "HardSwish", "Mish") and not node.draft.portable:
        fields = {name: node.get(name, x) for name, x in _ATTRIBUTES.get(op, {}).items()}
        return node.add(op, node.x, **fields)
    values = dict(zip("xyz", map(node.input, range(len(node.inputs))), strict=False))
    for name, default in _ATTRIBUTES.get(op, {}).items():
        values[name] = np.array(node.get(name, default))
    if op == "Where" and any(
        not isinstance(values[name], Blob) and np.asarray(values[name]).dtype.kind in "iu"
        for name in "yz"
    ):
        node.refuse("a choice between integers")
    return formula(node, _FORMULAS[op], **values)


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


@imports("Swish")
def _swish(node: Node) -> Blob:
    if not node.draft.portable:
        return node.add("Swish", node.x, beta=node.get("alpha", 1))
    gate = node.add("Sigmoid", power(node, node.x, scale=node.get("alpha", 1)))
    return multiply(node, node.x, gate)


@imports("Gelu")
def _gelu(node: Node) -> Blob:
    by_tanh = node.get("approximate") == "tanh"
    if not node.draft.portable:
        return node.add("GELU", node.x, approximate="TANH") if by_tanh else node.add("GELU", node.x)
    if by_tanh:
        curve = "tanh(0.7978845608 * (x + 0.044715 * x * x * x))"
    else:
        curve = "erf(x * 0.7071067812)"
    return formula(node, f"0.5 * x * (1 + {curve})", x=node.x)
