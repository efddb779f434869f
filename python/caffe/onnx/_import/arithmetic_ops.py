"""Ops that combine two or more values, element by element."""

import math
from typing import Any

from numpy.typing import NDArray

from . import arithmetic
from .arithmetic import add, invert, multiply, negate, power, subtract
from .draft import Blob
from .formula import formula
from .node import Node, Value, imports


@imports("Add", "Sum", "Mean")
def _sum(node: Node) -> Blob:
    total, *terms = node.blobs
    if len(terms) > 1:
        total, terms = arithmetic.eltwise(node, "SUM", *node.blobs), []
    rest: list[Value] = [*terms, *_constants(node)]
    for term in rest:
        total = add(node, total, term, node.has_parameter() or _is_bias(node, total, term))
    return power(node, total, scale=1 / len(node.inputs)) if node.proto.op_type == "Mean" else total


def _is_bias(node: Node, x: Blob, term: Value) -> bool:
    """Whether `term` is a stored value for each output of a learning layer that has no bias."""
    writer = next(layer for layer in reversed(node.draft.layers) if x.name in layer.top)
    p = writer.inner_product_param if writer.type == "InnerProduct" else writer.convolution_param
    if isinstance(term, Blob) or p.bias_term or term.size != p.num_output:
        return False
    learns = all(spec.lr_mult for spec in writer.param)
    return learns and any(map(node.is_stored, range(len(node.inputs))))


def _constants(node: Node) -> list[NDArray[Any]]:
    return [each for each in node.inputs if each is not None and not isinstance(each, Blob)]


@imports("Sub")
def _subtract(node: Node) -> Blob:
    return subtract(node, node.input(0), node.input(1), node.has_parameter())


@imports("Mul")
def _multiply(node: Node) -> Blob:
    return multiply(node, node.input(0), node.input(1), node.has_parameter())


@imports("Div")
def _divide(node: Node) -> Blob:
    if len(node.blobs) == 2:
        return formula(node, "x / y", x=node.input(0), y=node.input(1))
    return multiply(node, node.input(0), invert(node, node.input(1)), node.has_parameter())


@imports("Pow")
def _power(node: Node) -> Blob:
    x, y = node.input(0), node.input(1)
    if isinstance(x, Blob) and not isinstance(y, Blob) and y.size == 1:
        return power(node, x, float(y.item()))
    return formula(node, "x ** y", x=x, y=y)


@imports("Max", "Min")
def _extreme(node: Node) -> Blob:
    function = node.proto.op_type.lower()
    x, *others = node.blobs
    if function == "max" and others:
        x, others = arithmetic.eltwise(node, "MAX", *node.blobs), []
    rest: list[Value] = [*others, *_constants(node)]
    for y in rest:
        if isinstance(y, Blob) or y.size != 1:
            x = formula(node, f"{function}(x, y)", x=x, y=y)
        else:
            ends = sorted((float(y.item()), math.inf if function == "max" else -math.inf))
            x = arithmetic.clip(node, x, *ends)
    return x


@imports("Neg")
def _negate(node: Node) -> Value:
    return negate(node, node.x)


@imports("Reciprocal", "Sqrt")
def _root(node: Node) -> Blob:
    return power(node, node.x, 0.5 if node.proto.op_type == "Sqrt" else -1)
