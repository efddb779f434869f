"""Puts a model's products, and what can safely follow them, into fp16."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..._names import Names

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# These stay in fp16 if their inputs are. The first kind takes only floats, the second one float.
_ARITHMETIC = (
    *("Add", "AveragePool", "BatchNormalization", "Clip", "Concat", "GlobalAveragePool"),
    *("GlobalMaxPool", "HardSigmoid", "LeakyRelu", "Mul", "PRelu", "Relu", "Sigmoid", "Tanh"),
)
_MOVING = ("DepthToSpace", "Flatten", "Reshape", "Resize", "Slice", "Split", "Transpose")


def use_fp16(graph: onnx.GraphProto) -> None:
    """Its inputs and outputs remain fp32."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    outputs = {value.name for value in graph.output}
    names = Names([*constants, *(x for node in graph.node for x in (*node.input, *node.output))])
    nodes: list[onnx.NodeProto] = []
    # The fp16 form of each value that has one, and the values that have no other yet.
    halves, only_half = dict[str, str](), set[str]()

    def fits(name: str) -> bool:
        magnitudes = np.abs(constants[name])
        largest = magnitudes.max(initial=0)
        return bool(
            largest == 0 or np.finfo(np.float16).tiny <= largest <= np.finfo(np.float16).max
        )

    def narrow(name: str) -> str:
        if name not in halves:
            halves[name] = names.new(f"{name}/fp16")
            if name in constants:
                constants[halves[name]] = constants[name].astype(np.float16)
            else:
                nodes.append(
                    helper.make_node("Cast", [name], [halves[name]], to=TensorProto.FLOAT16)
                )
        return halves[name]

    def widen(name: str) -> None:
        if name in only_half:
            only_half.remove(name)
            nodes.append(helper.make_node("Cast", [halves[name]], [name], to=TensorProto.FLOAT))

    computed_in_half: set[str] = set()
    for node in graph.node:
        moves = node.op_type in _MOVING or (node.op_type == "MaxPool" and len(node.output) == 1)
        floats = node.input[:1] if moves else node.input[:]
        data = [name in computed_in_half for name in floats if name not in constants]
        if node.op_type in _PRODUCTS:
            is_half = any(data) or len(data) < len(floats)
        else:
            squares = node.op_type == "Mul" and len(set(floats)) == 1
            is_half = (moves or node.op_type in _ARITHMETIC) and all(data) and not squares
        if is_half and data and all(fits(name) for name in floats if name in constants):
            node.input[: len(floats)] = list(map(narrow, floats))
            halves.update((name, names.new(f"{name}/fp16")) for name in node.output)
            for group in (only_half, computed_in_half):
                group.update(node.output)
            node.output[:] = [halves[name] for name in node.output]
        for name in node.input:
            widen(name)
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    for name in sorted(outputs):
        widen(name)

    read = {name for node in nodes for name in node.input}
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(
        numpy_helper.from_array(constants[x], x) for x in constants if x in read
    )
