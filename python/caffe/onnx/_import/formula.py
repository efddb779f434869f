"""Element-wise math that has no layer of its own."""

import ast
import math
import re

import numpy as np

from . import arithmetic, moves
from .draft import Blob
from .node import Node, Value

_FUNCTION_LAYERS = {"abs": "AbsVal", "softplus": "BNLL", "tanh": "TanH"}
_NOT_FINITE = {"inf": "1/0", "-inf": "-1/0", "nan": "0/0"}


def formula(node: Node, expression: str, **values: Value) -> Blob:
    """`expression` is a Formula layer's, and also Python's. `values` broadcast as in NumPy."""
    if node.draft.portable:
        result = _in_older_layers(node, ast.parse(expression, mode="eval").body, values)
        assert isinstance(result, Blob)
        return result

    shape = np.broadcast_shapes(*(value.shape for value in values.values()))
    blobs = {name: value for name, value in values.items() if isinstance(value, Blob)}
    first = max(blobs, key=lambda name: math.prod(blobs[name].shape))
    bottoms = {first: moves.expand(node, blobs[first], shape)}
    for name, value in values.items():
        if name == first:
            continue
        if isinstance(value, Blob):
            # The layer itself broadcasts what has no pixels.
            x = moves.with_rank(node, value, len(shape))
            bottoms[name] = x if math.prod(x.shape[2:]) == 1 else moves.expand(node, x, shape)
        elif value.size == 1:
            number = str(np.float32(value.item()))
            number = _NOT_FINITE.get(number, number)
            text = number if re.fullmatch(r"[\d.]+", number) else f"({number})"
            expression = re.sub(rf"\b{name}\b", text, expression)
        else:
            zeros = node.add("Formula", bottoms[first], expression="0")
            bottoms[name] = arithmetic.add(node, zeros, value, node.has_parameter())
    names = [] if list(bottoms) == ["x", "y", "z"][: len(bottoms)] else list(bottoms)
    return node.add("Formula", *bottoms.values(), expression=expression, variable=names)


def _in_older_layers(node: Node, tree: ast.expr, values: dict[str, Value]) -> Value:
    def part(subtree: ast.expr) -> Value:
        return _in_older_layers(node, subtree, values)

    match tree:
        case ast.Name(name):
            return values[name]
        case ast.Constant(number):
            return np.array(number)
        case ast.BinOp(a, ast.Add(), b):
            return arithmetic.add(node, part(a), part(b))
        case ast.BinOp(a, ast.Mult(), b):
            return arithmetic.multiply(node, part(a), part(b))
        case ast.BinOp(a, ast.Div(), b):
            return arithmetic.multiply(node, part(a), arithmetic.invert(node, part(b)))
        case ast.Call(ast.Name(function), [a, *others]):
            match function, part(a), *map(part, others):
                case _, Blob() as x if function in _FUNCTION_LAYERS:
                    return node.add(_FUNCTION_LAYERS[function], x)
                case "clip", Blob() as x, np.ndarray() as low, np.ndarray() as high:
                    return arithmetic.clip(node, x, low.item(), high.item())
                case "min", Blob() as x, Blob() as y:
                    negated = (arithmetic.power(node, each, scale=-1) for each in (x, y))
                    return arithmetic.negate(node, arithmetic.eltwise(node, "MAX", *negated))
    return node.refuse(f'"{ast.unparse(tree)}" among BVLC\'s layers, which lack Formula')
