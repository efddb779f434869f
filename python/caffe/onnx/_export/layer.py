"""What the function that exports a layer works with."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
import onnx

from ..._wrappers._blob import Array
from ..._wrappers._net import Net
from ...proto import caffe_pb2
from .._conversion import ConversionError
from .free_sizes import SELECTED, FixedSizeError, Shape, Shapes, Size
from .graph import Graph, Operand

# As the end of a slice, whatever the size.
END = int(np.iinfo(np.int32).max)


class Layer:
    """One layer of a net that has been built, so its settings are known to be sound.

    Attributes:
        bottoms: The names of their values in the graph.
        sole_reader: The next layer, if it reads only this one's top and nothing else does.
        absorbed: Whether the layer before has done this one's work too.
    """

    def __init__(
        self,
        param: caffe_pb2.LayerParameter,
        net: Net,
        index: int | None,
        shapes: Shapes,
        graph: Graph,
    ) -> None:
        """`index` is the layer's place in `net`, which a Split need not give."""
        self.param = param
        self.training = param.HasField("phase") and param.phase == caffe_pb2.TRAIN
        self.blobs = [] if index is None else [blob.data for blob in net.layers[index].blobs]
        self.bottom_shapes = [shapes[name] for name in param.bottom]
        self.top_shapes = [shapes[name] for name in param.top]
        self.bottoms: list[str] = []
        self.sole_reader: Layer | None = None
        self.absorbed = False
        self._net, self._index, self._graph = net, index, graph

    @property
    def x(self) -> str:
        return self.bottoms[0]

    @property
    def shape(self) -> Shape:
        return self.bottom_shapes[0]

    @property
    def top_shape(self) -> Shape:
        return self.top_shapes[0]

    def axis(self, axis: int) -> int:
        """That axis of the first bottom, counted from the front."""
        return axis + len(self.shape) if axis < 0 else axis

    def run(self) -> Array:
        """The top of a layer that depends only on its bottoms' shapes."""
        assert self._index is not None
        self._net._forward(self._index, self._index)
        return self._net.blobs[self.param.top[0]].data.copy()

    def refuse(self, what: str) -> NoReturn:
        raise ConversionError(f"{self._title()}: ONNX has no counterpart of {what}")

    def fixed(self, sizes: Iterable[Size]) -> list[int]:
        """Sizes that the translation has to know. If one is free, the export starts again."""
        known = []
        for size in sizes:
            if isinstance(size, int):
                known.append(size)
            elif size.startswith(SELECTED):
                self.refuse("this layer on a blob whose size depends on the data")
            else:
                raise FixedSizeError(size, f"{self._title()} depends on it")
        return known

    def op(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.ops(op, 1, *operands, **attributes)[0]

    def ops(self, op: str, results: int, *operands: Operand, **attributes: Any) -> list[str]:
        return self._graph.add(
            self.param.name or self.param.type, op, operands, results, **attributes
        )

    def reshape(self, x: str, old: Shape | None, new: Sequence[Size]) -> str:
        """`old` may be left unsaid."""
        if old == tuple(new):
            return x
        if old and len(new) == 2 and new[0] == old[0]:
            return self.op("Flatten", x, axis=1)
        free = [size for size in new if isinstance(size, str)]
        self.fixed(sorted(free, reverse=True)[1:])
        return self.op("Reshape", x, [size if isinstance(size, int) else -1 for size in new])

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, [start], [end], [axis])

    def affine(self, x: str, scale: float, shift: float = 0) -> str:
        if scale != 1:
            x = self.op("Mul", x, scale)
        return self.op("Add", x, shift) if shift else x

    def as_indices(self, x: str) -> str:
        return self.op("Cast", x, to=onnx.TensorProto.INT64)

    def as_floats(self, x: str) -> str:
        return self.op("Cast", x, to=onnx.TensorProto.FLOAT)

    def _title(self) -> str:
        return f'layer "{self.param.name}" ({self.param.type})'


# Emits a layer's ops, and returns the value of each top.
Exporter: TypeAlias = Callable[[Layer], str | list[str]]
EXPORTERS: dict[str, Exporter] = {}


def exports(*types: str) -> Callable[[Exporter], Exporter]:
    def register(exporter: Exporter) -> Exporter:
        EXPORTERS.update(dict.fromkeys(types, exporter))
        return exporter

    return register
