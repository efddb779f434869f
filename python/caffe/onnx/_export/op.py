"""What the function that exports an op works with. src/caffe/ops/ says what each op computes."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from ...proto import caffe_pb2
from .._conversion import ConversionError
from .free_sizes import SELECTED, FixedSizeError, Free, Shape, Size
from .graph import Graph, Operand

# As the end of a slice, whatever the size.
END = int(np.iinfo(np.int32).max)

# The name of a value in the ONNX graph, or a constant.
Data: TypeAlias = str | NDArray[Any]


class Tensor(NamedTuple):
    data: Data
    shape: Shape


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor that ops read.

    Attributes:
        tensor: Its elements, once they are translated, under any shape. They are reshaped only
            for a reader that needs it.
        readers: With None for an output of the model.
    """

    shape: Shape
    tensor: Tensor | None = None
    readers: "list[Op | None]" = dataclasses.field(default_factory=list)

    @property
    def constant(self) -> NDArray[Any] | None:
        return self.tensor.data if self.tensor and not isinstance(self.tensor.data, str) else None


def title(layer: caffe_pb2.LayerParameter) -> str:
    return f'layer "{layer.name}" ({layer.type})'


@dataclasses.dataclass(eq=False)
class Op:
    """One op of a net that has been built, so its settings are known to be sound.

    Attributes:
        inputs: With None for one that is absent.
        fields: As python/binding/ops.cpp gives them. `op["axis"]` reads one.
        layer: The layer that it came from, whose inputs are `bottoms`.
        absorbed: Whether the op before has done this one's work too.
    """

    name: str
    inputs: list[Value | None]
    outputs: list[Value]
    fields: dict[str, Any]
    layer: caffe_pb2.LayerParameter
    bottoms: list[Value]
    graph: Graph
    absorbed: bool = False

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def value(self, index: int) -> Value:
        value = self.inputs[index]
        assert value is not None
        return value

    def tensor(self, index: int) -> Tensor:
        tensor = self.value(index).tensor
        assert tensor is not None
        return tensor

    def input(self, index: int, shape: Sequence[Size] | None = None) -> Data:
        """Under its own shape, or under another."""
        return self.reshape(self.tensor(index), self.value(index).shape if shape is None else shape)

    def inputs_from(self, start: int) -> list[Data]:
        """Those that are present."""
        return [self.input(index) for index in range(start, len(self.inputs)) if self.has(index)]

    @property
    def x(self) -> Data:
        return self.input(0)

    @property
    def shape(self) -> Shape:
        return self.value(0).shape

    @property
    def result_shape(self) -> Shape:
        return self.outputs[0].shape

    def sole_reader(self, name: str) -> "Op | None":
        """The op of that name whose first input is this one's result, if nothing else reads it."""
        reader, *others = self.outputs[0].readers or [None]
        is_sole = reader and not others and reader.inputs[0] is self.outputs[0]
        return reader if is_sole and reader and reader.name == name else None

    def refuse(self, what: str) -> NoReturn:
        raise ConversionError(f"{title(self.layer)}: ONNX has no counterpart of {what}")

    def fixed(self, sizes: Iterable[Size]) -> list[int]:
        """Sizes that the translation has to know. If one is free, the export starts again."""
        known = []
        for size in sizes:
            if not isinstance(size, Free):
                known.append(size)
            elif size.symbol == SELECTED:
                self.refuse("this layer on a blob whose size depends on the data")
            else:
                raise FixedSizeError(size.symbol, f"{title(self.layer)} depends on it")
        return known

    def add(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Appends an ONNX node."""
        return self.add_many(kind, 1, *operands, **attributes)[0]

    def add_many(self, kind: str, results: int, *operands: Operand, **attributes: Any) -> list[str]:
        stem = self.layer.name or self.layer.type
        return self.graph.add(stem, kind, operands, results, **attributes)

    def reshape(self, tensor: Tensor, new: Sequence[Size]) -> Data:
        x, old = tensor
        if old == tuple(new):
            return x
        if not isinstance(x, str):
            return x.reshape(self.fixed(new))
        if old and len(new) == 2 and new[0] == old[0]:
            return self.add("Flatten", x, axis=1)
        free = [size for size in new if isinstance(size, Free)]
        self.fixed(sorted(free, key=lambda size: size.symbol, reverse=True)[1:])
        return self.add("Reshape", x, [-1 if isinstance(size, Free) else size for size in new])

    def slice(self, x: Data, axis: int, start: int, end: int) -> str:
        return self.add("Slice", x, [start], [end], [axis])

    def affine(self, x: Data, scale: float, shift: float = 0) -> Data:
        if scale != 1:
            x = self.add("Mul", x, scale)
        return self.add("Add", x, shift) if shift else x

    def as_indices(self, x: Data) -> str:
        return self.add("Cast", x, to=onnx.TensorProto.INT64)

    def as_floats(self, x: Data) -> str:
        return self.add("Cast", x, to=onnx.TensorProto.FLOAT)


# One that is not a Tensor has the shape that the op declares.
Result: TypeAlias = Data | Tensor
# Appends an op's nodes, and returns its first result, or as many as it can give.
Exporter: TypeAlias = Callable[[Op], Result | list[Data] | list[Tensor]]
EXPORTERS: dict[str, Exporter] = {}


def exports(*names: str) -> Callable[[Exporter], Exporter]:
    def register(exporter: Exporter) -> Exporter:
        EXPORTERS.update(dict.fromkeys(names, exporter))
        return exporter

    return register
