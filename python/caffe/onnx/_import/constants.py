"""Ops whose results are known beforehand: arithmetic on shapes, and on weights."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .._conversion import ConversionError
from .node import Node, describe, op_name

SHAPE_READERS = ("Shape", "Size")
_RANDOM = ("Bernoulli", "Multinomial", "Random")


def can_fold(node: onnx.NodeProto) -> bool:
    """Whether constant inputs make constant outputs."""
    return op_name(node) == node.op_type and not node.op_type.startswith(_RANDOM)


def fold(node: Node, opsets: dict[str, int]) -> list[NDArray[Any]]:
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
    try:
        results = ReferenceEvaluator(graph, opsets=opsets).run(None, feed)
    except (AttributeError, RuntimeError) as error:
        raise ConversionError(f"{describe(proto)} cannot be evaluated: {error}") from error
    return [np.asarray(result) for result in results]
