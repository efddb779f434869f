"""Finds the layers that exporters spell out as several nodes.

A pattern is a call of ONNX's ops, in Python's syntax. In it, a number stands for a constant of
that value, a name of _PARTS for any of its patterns, and any other name for one value throughout.
"""

import ast
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from .draft import Blob
from .node import Node, Value
from .normalizing_ops import group_norm, layer_norm

# From a variable to the name of its value, and from an op to those of its nodes' results.
Bindings: TypeAlias = dict[str, tuple[str, ...]]

_PARTS = {
    "centred": ["Sub(x, ReduceMean(x))"],
    "cube": ["Pow(x, 3)", "Mul(x, Mul(x, x))"],
    "deviation": ["Sqrt(Add(ReduceMean(square_of_centred), eps))"],
    "inverse_deviation": ["Reciprocal(deviation)", "Div(1, deviation)"],
    "inverse_size": ["Reciprocal(size)", "Div(1, size)"],
    "size": ["Sqrt(Add(ReduceMean(square), eps))"],
    "square": ["Pow(x, 2)", "Mul(x, x)"],
    "square_of_centred": ["Pow(centred, 2)", "Mul(centred, centred)"],
    "erf": ["Erf(Div(x, 1.41421356))", "Erf(Mul(x, 0.70710678))"],
    "tanh": ["Tanh(Mul(0.79788456, Add(x, Mul(0.044715, cube))))"],
}
_GELU = [
    "Mul(Mul(x, Add({}, 1)), 0.5)",
    "Mul(Mul(x, 0.5), Add({}, 1))",
    "Mul(x, Mul(0.5, Add({}, 1)))",
    "Mul(x, Add(Mul({}, 0.5), 0.5))",
]
_ACTIVATIONS: list[tuple[str, str, dict[str, Any]]] = [
    *((form.format("erf"), "GELU", {}) for form in _GELU),
    *((form.format("tanh"), "GELU", {"approximate": "TANH"}) for form in _GELU),
    (
        "Mul(x, Sigmoid(Mul(x, Add(Mul(0.07135482, square), 1.59576912))))",
        "GELU",
        {"approximate": "TANH"},
    ),
    ("Mul(x, Tanh(Softplus(x)))", "Mish", {}),
    ("Mul(x, Sigmoid(x))", "Swish", {}),
]
_NORMS = {
    "LayerNorm": ["Div(centred, deviation)", "Mul(centred, inverse_deviation)"],
    "RMSNorm": ["Div(x, size)", "Mul(x, inverse_size)"],
}


@functools.cache
def _parse(pattern: str) -> ast.expr:
    return ast.parse(pattern, mode="eval").body


def _match_all(
    node: Node, pairs: list[tuple[ast.expr, str]], bound: Bindings
) -> Iterator[Bindings]:
    """Each way in which the values of these names fit their patterns."""
    if not pairs:
        yield bound
        return
    (pattern, name), *rest = pairs
    value = node.values[name]
    match pattern:
        case ast.Constant(float(number) | int(number)):
            if not isinstance(value, Blob) and np.allclose(value, number, rtol=1e-6, atol=0):
                yield from _match_all(node, rest, bound)
        case ast.Name(part) if part in _PARTS:
            for form in _PARTS[part]:
                yield from _match_all(node, [(_parse(form), name), *rest], bound)
        case ast.Name(variable):
            if node.values[bound.get(variable, (name,))[0]] is value:
                yield from _match_all(node, rest, {**bound, variable: (name,)})
        case ast.Call(ast.Name(op), arguments):
            maker = node.maker(name)
            if maker is None or maker.proto.op_type != op:
                return
            inputs = list(maker.proto.input[: len(arguments)])
            for order in (inputs, inputs[::-1]) if op in ("Add", "Mul") else (inputs,):
                inner = list(zip(arguments, order, strict=True))
                yield from _match_all(node, inner + rest, {**bound, op: (*bound.get(op, ()), name)})


def match(node: Node, pattern: str, name: str) -> Bindings | None:
    return next(_match_all(node, [(_parse(pattern), name)], {}), None)


def _makers(node: Node, bound: Bindings, op: str) -> list[Node]:
    return list(filter(None, map(node.maker, bound[op])))


def _norm(node: Node, kind: str, x: Blob, bound: Bindings) -> Blob | None:
    eps, means = node.values[bound["eps"][0]], _makers(node, bound, "ReduceMean")
    axes, *others = {tuple(sorted(a % x.ndim for a in m.get("axes", [], 1))) for m in means}
    is_run = bool(axes) and axes == tuple(range(axes[0], axes[-1] + 1)) and not others
    if not is_run or isinstance(eps, Blob) or eps.size != 1 or eps.item() < 0:
        return None
    if not all(mean.get("keepdims", 1) for mean in means):
        return None
    return layer_norm(node, kind, x, axes[0], len(axes), eps.item())


def find_layer(node: Node, result: Value) -> Blob | None:
    """One layer that gives `result`, which `node` has computed by the last of several."""

    def found(pattern: str) -> tuple[Blob, Bindings] | None:
        bound = match(node, pattern, node.proto.output[0])
        x = node.values[bound["x"][0]] if bound else None
        return (x, bound) if bound and isinstance(x, Blob) and x.shape == result.shape else None

    for pattern, kind, fields in _ACTIVATIONS:
        if both := found(pattern):
            return node.add(kind, both[0], **fields)
    if both := found("Mul(x, HardSigmoid(x))"):
        (gate,) = _makers(node, both[1], "HardSigmoid")
        if np.allclose([gate.get("alpha", 0.2), gate.get("beta", 0.5)], [1 / 6, 0.5]):
            return node.add("HardSwish", both[0])
    for kind, patterns in _NORMS.items():
        if both := next(filter(None, map(found, patterns)), None):
            return _norm(node, kind, *both)
    if both := found("Reshape(InstanceNormalization(Reshape(x), 1, 0))"):
        x, (norm,) = both[0], _makers(node, both[1], "InstanceNormalization")
        batch, groups = norm.x.shape[:2]
        if x.ndim > 1 and batch == x.shape[0] and x.shape[1] % groups == 0:
            return group_norm(node, x, groups, norm.get("epsilon", 1e-5))
    return None
