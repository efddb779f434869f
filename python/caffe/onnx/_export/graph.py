"""An ONNX graph as it is written."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ... import _core
from ..._names import Names
from .free_sizes import Free, Shape, product

# The default is the first in which Softmax takes one axis.
OPSETS = range(11, 14)

# A value's name, or a constant: a float, a list of int64 or an array. "" leaves an input out.
Operand: TypeAlias = str | float | Sequence[int] | NDArray[Any]


class Graph:
    def __init__(
        self,
        inputs: Mapping[str, Shape],
        outputs: Iterable[str],
        declared: Mapping[str, int],
        opset: int,
    ) -> None:
        """`declared` has the net's own value of each free size."""
        self._inputs, self._declared, self.opset = inputs, declared, opset
        self._names = Names([*inputs, *outputs])
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, NDArray[Any]] = {}
        self._known: dict[Hashable, str] = {}
        self._results: dict[str, list[str]] = {}
        self._transposed: dict[str, tuple[str, Sequence[int]]] = {}

    def add(
        self, stem: str, op: str, operands: Iterable[Operand], results: int, **attributes: Any
    ) -> list[str]:
        """Appends a node unless there is an equal one, and returns the names of its results."""
        operands = list(operands)
        if self.opset < 13 and op in ("ReduceSum", "Unsqueeze"):
            attributes["axes"] = operands.pop()
        if self.opset < 13 and op == "Resize":
            operands = [np.zeros(0) if isinstance(x, str) and not x else x for x in operands]
        if self.opset < 12 and op == "LessOrEqual":
            cases = [self.add(stem, each, operands, 1)[0] for each in ("Less", "Equal")]
            return self.add(stem, "Or", cases, 1)
        inputs = [self._value(stem, operand) for operand in operands]
        key = repr((op, inputs, results, attributes))
        if key not in self._results:
            outputs = self._results[key] = [self._names.new(f"{stem}/{op}") for _ in range(results)]
            self._nodes.append(helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        return [*self._results[key]]

    def transposed(self, stem: str, x: Operand, order: Sequence[int]) -> str:
        """It skips a Transpose that made `x`, so one that undoes another adds no node."""
        x = self._value(stem, x)
        source, before = self._transposed.get(x, (x, range(len(order))))
        order = [before[axis] for axis in order]
        if order == sorted(order):
            return source
        (y,) = self.add(stem, "Transpose", [source], 1, perm=order)
        self._transposed[y] = source, order
        return y

    def input_with(self, size: Free) -> tuple[str, int, int] | None:
        """An input and an axis whose size, times a factor, is this one; and that factor."""
        for name, shape in self._inputs.items():
            for axis, own in enumerate(shape):
                if isinstance(own, Free):
                    factor = size.trials[0] // own.trials[0]
                    if product([own, factor]) == size:
                        return name, axis, factor
        return None

    def _value(self, stem: str, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, np.ndarray):
            whole = operand.dtype if operand.dtype in (np.int8, np.uint8) else np.int64
            array = operand.astype(np.float32 if operand.dtype.kind == "f" else whole, copy=False)
            # Layers that share weights view the same memory, which is then stored once.
            key: Hashable = (array.ctypes.data, array.shape, array.strides)
        else:
            array = np.array(operand, np.int64 if isinstance(operand, Sequence) else np.float32)
            key = (array.tobytes(), array.shape)
        if key not in self._known:
            self._known[key] = self._names.new(f"{stem}/constant")
            self._constants[self._known[key]] = array
        return self._known[key]

    def finish(self, name: str, outputs: dict[str, tuple[Operand, Shape]]) -> onnx.ModelProto:
        """The model that gives these values under these names, less what they do not need."""
        model = helper.make_model_gen_version(
            helper.make_graph([], name or "net", [], []),
            opset_imports=[helper.make_opsetid("", self.opset)],
            producer_name="Doppio",
            producer_version=_core.version,
        )
        graph = model.graph
        graph.input.extend(self._described(*each) for each in self._inputs.items())
        computed = {result for node in self._nodes for result in node.output}
        renamed: dict[str, str] = {}
        for blob, (operand, shape) in outputs.items():
            value = self._value(blob, operand)
            # A layer may work in place on an input, but ONNX has one value for each name.
            public = self._names.new(blob) if blob in self._inputs else blob
            while value not in computed or value in renamed:
                (value,) = self.add(blob, "Identity", [value], 1)
                computed.add(value)
            renamed[value] = public
            graph.output.append(self._described(public, shape))

        needed, nodes = set(renamed), []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                for names in (node.input, node.output):
                    names[:] = [renamed.get(each, each) for each in names]
                nodes.append(node)
        graph.node.extend(reversed(nodes))
        for constant, array in self._constants.items():
            if constant in needed:
                graph.initializer.append(numpy_helper.from_array(array, constant))
        return model

    def _described(self, name: str, shape: Shape) -> onnx.ValueInfoProto:
        sizes = [x.describe(self._declared) if isinstance(x, Free) else x for x in shape]
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)
