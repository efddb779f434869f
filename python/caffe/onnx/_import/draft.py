"""A net as it is written: every blob has one writer, and nothing works in place yet."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from ..._names import Names
from ...net_spec import Function, to_proto
from ...proto import caffe_pb2

Shape: TypeAlias = tuple[int, ...]
# For each axis, the padding before and after.
Pads: TypeAlias = list[tuple[int, int]]


@dataclasses.dataclass(frozen=True)
class Blob:
    name: str
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Draft:
    """The layers so far, and what later nodes need to know about them.

    Attributes:
        portable: Whether only what BVLC Caffe 1.0 has may be used.
        weights: Each layer's blobs, by its name.
        producer: The name of the program that wrote the model.
        stored: For a constant, the names of the model's initializers that it is computed from.
        evaluated: For a constant that a node computes, that node.
        imported: For a value that is a blob, the node that computes it.
        moved: For a blob that is another one's elements, that one, and the order of its axes or
            None for a reshape.
        zero_padded: For a blob that is another with zeros around it, that one and the padding.
        encoded: For a blob of codes, the values that they stand for, and the scale and zero point.
        shapes: That of each layer's first top, by the layer's name.
        owners: For each of the model's weights, the first layer that has them.
    """

    def __init__(
        self, inputs: Mapping[str, Shape], outputs: Iterable[str], portable: bool, producer: str
    ) -> None:
        self.portable, self.producer = portable, producer
        self.layers: list[caffe_pb2.LayerParameter] = []
        self.weights: dict[str, list[NDArray[np.float32]]] = {}
        self.stored: dict[str, set[str]] = {}
        self.evaluated: dict[str, onnx.NodeProto] = {}
        self.imported: dict[str, onnx.NodeProto] = {}
        self.moved: dict[Blob, tuple[Blob, Sequence[int] | None]] = {}
        self.shapes: dict[str, Shape] = {}
        self.zero_padded: dict[Blob, tuple[Blob, Pads]] = {}
        self.encoded: dict[Blob, tuple[Blob, tuple[float, int]]] = {}
        self.owners: dict[str, caffe_pb2.LayerParameter] = {}
        self._layer_names, self._blob_names = Names([]), Names([*inputs, *outputs])
        for name, shape in inputs.items():
            self.layers.append(self.layer(name, "Input", [], [name], shape={"dim": shape}))

    def layer(
        self, name: str, kind: str, bottoms: Iterable[str], tops: Iterable[str], /, **fields: Any
    ) -> caffe_pb2.LayerParameter:
        """Makes a layer, with `fields` as in caffe.layers, but does not add it."""
        layer = to_proto(Function(kind, [], {"ntop": 0, **fields})).layer[0]
        layer.name = self._layer_names.new(name)
        layer.bottom.extend(bottoms)
        layer.top.extend(tops)
        return layer

    def add(
        self,
        name: str,
        kind: str,
        bottoms: Sequence[Blob],
        shapes: Sequence[Shape],
        weights: Sequence[NDArray[Any]],
        learned: Sequence[bool],
        fields: dict[str, Any],
    ) -> list[Blob]:
        """Appends a layer with a top of each shape. Only the weights marked in `learned` learn."""
        layer = self.layer(name, kind, [bottom.name for bottom in bottoms], [], **fields)
        layer.top.extend(self._blob_names.new(layer.name) for _ in shapes)
        self.layers.append(layer)
        self.weights[layer.name] = [np.asarray(array, np.float32) for array in weights]
        if sum(learned) < len(weights) and kind != "BatchNorm":
            for learns in learned or [False] * len(weights):
                layer.param.add(**({} if learns else {"lr_mult": 0, "decay_mult": 0}))
        tops = [Blob(top, tuple(map(int, x))) for top, x in zip(layer.top, shapes, strict=True)]
        self.shapes[layer.name] = tops[0].shape
        return tops
