"""What the function that imports a node works with."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from .._conversion import ConversionError
from .draft import Blob, Draft, Shape

Value: TypeAlias = Blob | NDArray[Any]

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_WEIGHTED = (
    *("BatchNormalization", "LayerNormalization", "RMSNormalization"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"),
)
_PARAMETER = re.compile(r"(?<![a-z])(weight|bias|gamma|beta|layer_scale|embed|token)[^./]*$", re.I)
# Layers that as a rule only help a node's main layer, and so leave its name to that.
_HELPERS = ("Concat", "Flatten", "Parameter", "Permute", "Reshape", "Reverse", "Slice", "Tile")


def op_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def describe(node: onnx.NodeProto) -> str:
    return f'{op_name(node)} (node "{node.name or next(iter(node.output), "")}")'


def _module(node: onnx.NodeProto) -> str:
    """The path of the PyTorch module that the node came from, if its exporter has said."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return str(["", "", *re.findall(r"'([^']*)'", entry.value)][-2])
    path: list[str] = []
    for part in node.name.split("/")[1:-1] if node.name.startswith("/") else ():
        if path and part.startswith(f"{path[-1]}."):  # As in /layer1/layer1.0/conv1/Conv.
            path.pop()
        path.append(part)
    return ".".join(path)


def _layer_name(node: onnx.NodeProto) -> str:
    module, op = _module(node), node.op_type.lower()
    if node.op_type in _WEIGHTED:
        named = re.fullmatch(r"([\w.]+)\.weight", "".join(node.input[1:2]))
        # A folded BatchNorm lends its module to the convolution; equal weights are stored once.
        if named and (node.op_type == "Conv" or not module):
            return named[1]
        if module:
            return module
    if module:
        return module if op[-4:] in module.rpartition(".")[2].lower() else f"{module}.{op}"
    return op if not node.name or node.name.startswith(("/", "node_")) else node.name


class Node:
    """One node, with the values of its inputs: blobs, and constants as arrays."""

    def __init__(
        self, proto: onnx.NodeProto, values: Mapping[str, Value], draft: Draft, opset: int
    ) -> None:
        self.proto, self.values, self.draft, self.opset = proto, values, draft, opset
        self.inputs = [values[name] if name else None for name in proto.input]
        self.blobs = [value for value in self.inputs if isinstance(value, Blob)]
        self._attributes = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
        self._name = _layer_name(proto)
        self._has_main_layer = False

    @property
    def x(self) -> Blob:
        first = self.input(0)
        return first if isinstance(first, Blob) else self.refuse("a constant as its first input")

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Value:
        value = self.inputs[index] if self.has(index) else None
        if value is None:
            raise ValueError(f"input {index + 1} is missing")
        return value

    def constant(self, index: int) -> NDArray[Any]:
        value = self.input(index)
        if isinstance(value, Blob):
            self.refuse(f'its input "{self.proto.input[index]}" depending on the data')
        return value

    def maker(self, name: str) -> "Node | None":
        """The node that computes the blob of that name. Those that change nothing are skipped."""
        proto = self.draft.imported.get(name)
        if proto is None:
            return None
        if self.values[name] is self.values.get(proto.input[0]):
            return self.maker(proto.input[0])
        return Node(proto, self.values, self.draft, self.opset)

    def with_inputs(self, *names: str) -> "Node":
        return Node(onnx.NodeProto(input=names), self.values, self.draft, self.opset)

    def is_stored(self, index: int) -> bool:
        """Whether an input comes from the model's initializers, which is where parameters are."""
        return bool(self.draft.stored.get(self.proto.input[index]))

    def has_parameter(self) -> bool:
        """For an op that takes any constants: whether one's name shows it to be a parameter."""
        names = (name for each in self.proto.input for name in self.draft.stored.get(each, ()))
        return any(map(_PARAMETER.search, names))

    def get(self, attribute: str, default: Any = None, index: int | None = None) -> Any:
        """An attribute. Later opsets may give it as the input `index`, which comes as a list."""
        if index is not None and self.has(index):
            return self.constant(index).ravel().tolist()
        value = self._attributes.get(attribute, default)
        return value.decode() if isinstance(value, bytes) else value

    def number(self, attribute: str, default: float, index: int) -> float:
        """Likewise, for one number."""
        return float(np.asarray(self.get(attribute, default, index)).item())

    def refuse(self, what: str) -> NoReturn:
        raise ConversionError(f"{describe(self.proto)}: Caffe has no counterpart of {what}")

    def add(
        self,
        kind: str,
        *bottoms: Blob,
        top: Sequence[int] | None = None,
        weights: Sequence[NDArray[Any]] = (),
        learned: Sequence[bool] = (),
        **fields: Any,
    ) -> Blob:
        """Appends a layer, with `fields` as in caffe.layers. `top` is the new shape, if any.

        `learned` says for each of the `weights` whether it learns. By default none does.
        """
        shape = bottoms[0].shape if top is None else tuple(top)
        return self.add_many(kind, bottoms, [shape], weights, learned, **fields)[0]

    def add_many(
        self,
        kind: str,
        bottoms: Sequence[Blob],
        tops: Sequence[Shape],
        weights: Sequence[NDArray[Any]] = (),
        learned: Sequence[bool] = (),
        **fields: Any,
    ) -> list[Blob]:
        return self.draft.add(self._name_for(kind), kind, bottoms, tops, weights, learned, fields)

    def _name_for(self, kind: str) -> str:
        if kind in _HELPERS:
            is_main = self._name.lower().endswith(kind.lower())
        else:
            is_main, self._has_main_layer = not self._has_main_layer, True
        return self._name if is_main else f"{self._name}_{kind.lower()}"


# Appends a node's layers, and returns the value of each output.
Importer: TypeAlias = Callable[[Node], Value | Sequence[Value]]
IMPORTERS: dict[str, Importer] = {}


def imports(*ops: str) -> Callable[[Importer], Importer]:
    def register(importer: Importer) -> Importer:
        IMPORTERS.update(dict.fromkeys(ops, importer))
        return importer

    return register
