"""Ops whose results are known beforehand: arithmetic on shapes, and on weights."""

import functools
import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .._conversion import ConversionError
from .draft import Blob
from .node import Node, Value, describe, op_name

SHAPE_READERS = ("Shape", "Size")
_RANDOM = ("Bernoulli", "Multinomial", "Random")


def can_evaluate(node: onnx.NodeProto) -> bool:
    """Whether constant inputs make constant outputs."""
    return op_name(node) == node.op_type and not node.op_type.startswith(_RANDOM)


def evaluate(node: Node, opsets: dict[str, int]) -> list[NDArray[Any]]:
    proto = node.proto
    if proto.op_type == "Shape":
        return [np.array(node.input(0).shape[node.get("start") : node.get("end")], np.int64)]
    if proto.op_type == "Size":
        return [np.array(math.prod(node.input(0).shape), np.int64)]
    if proto.op_type == "Identity":
        return [node.constant(0)]
    if proto.op_type == "Constant" and node.get("value") is not None:
        return [numpy_helper.to_array(node.get("value"))]

    from onnx.reference import ReferenceEvaluator  # It is slow to import, and seldom needed.

    feed = {name: node.constant(index) for index, name in enumerate(proto.input) if name}
    inputs, outputs = (map(helper.make_empty_tensor_value_info, x) for x in (feed, proto.output))
    graph = helper.make_graph([proto], "constant", list(inputs), list(outputs))
    if proto.op_type.endswith("uantizeLinear"):  # The evaluator lacks their first versions.
        opsets = {"": max(opsets[""], 19)}
    try:
        results = ReferenceEvaluator(graph, opsets=opsets).run(None, feed)
    except (AttributeError, RuntimeError) as error:
        raise ConversionError(f"{describe(proto)} cannot be evaluated: {error}") from error
    return [np.asarray(result) for result in results]


def measured_blobs(node: Node, index: int) -> list[Blob]:
    """The blobs from whose shapes a constant input is computed."""
    names = [node.proto.input[index]]
    for name in names:
        if proto := node.draft.evaluated.get(name):
            names += [each for each in proto.input if each and each not in names]
    return [value for name in names if isinstance(value := node.values[name], Blob)]


def reevaluate(node: Node, index: int, changed: Blob) -> NDArray[Any]:
    """What a constant input would be if one blob had another shape."""

    @functools.cache
    def value_of(name: str) -> Value:
        proto, value = node.draft.evaluated.get(name), node.values[name]
        if proto is None:
            return changed if isinstance(value, Blob) and value.name == changed.name else value
        inputs = {each: value_of(each) for each in proto.input if each}
        results = evaluate(Node(proto, inputs, node.draft, node.opset), {"": node.opset})
        return results[list(proto.output).index(name)]

    return np.asarray(value_of(node.proto.input[index]))
