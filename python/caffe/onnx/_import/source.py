"""Reading an ONNX model, and cutting it down to what inference needs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ..._command_line import quoted
from ..._errors import FileError
from ..._sources import Path
from .._conversion import ConversionError
from .node import FLOATS, describe


def read_model(model: Path | onnx.ModelProto, outputs: Sequence[str] | None) -> onnx.ModelProto:
    """A copy that gives `outputs`, has only true inputs, and calls no function."""
    if isinstance(model, onnx.ModelProto):
        source = onnx.ModelProto()
        source.CopyFrom(model)
    else:
        source = _load(os.fsdecode(model))
    if source.functions:
        source = onnx.inliner.inline_local_functions(source)
    graph = source.graph
    stored = {tensor.name for tensor in graph.initializer}
    _keep(graph.input, [value.name not in stored for value in graph.input])
    if outputs:
        del graph.output[:]
        graph.output.extend(map(helper.make_empty_tensor_value_info, dict.fromkeys(outputs)))
    for node in graph.node:
        _leave_training_mode(node)
    _prune(graph)
    _require_order(graph)
    return source


def _load(path: str) -> onnx.ModelProto:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from error
    except DecodeError as error:
        raise FileError(f"{path} is not an ONNX model, or is cut short") from error
    if not model.graph.output or not model.opset_import:
        raise FileError(f"{path} is not an ONNX model: it has no graph with outputs")
    try:
        onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(path)))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise FileError(f"{path}: its external data cannot be read: {error}") from error
    return model


def _keep(items: Any, wanted: list[bool]) -> None:
    for index in reversed(range(len(wanted))):
        if not wanted[index]:
            del items[index]


def _leave_training_mode(node: onnx.NodeProto) -> None:
    """Here the phase decides what these do, so both sides are compared in testing."""
    if node.op_type == "BatchNormalization":
        _keep(node.attribute, [each.name != "training_mode" for each in node.attribute])
        del node.output[1:]
    elif node.op_type == "Dropout":
        del node.input[2:]


def _given(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and what its branches take from outside."""
    yield from filter(None, node.input)
    for branch in (each.g for each in node.attribute if each.HasField("g")):
        own = _given(branch)
        own.update(name for inner in branch.node for name in inner.output)
        yield from (name for inner in branch.node for name in reads(inner) if name not in own)


def _prune(graph: onnx.GraphProto) -> None:
    needed, wanted = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        wanted.append(not needed.isdisjoint(node.output))
        if wanted[-1]:
            needed.update(reads(node))
    _keep(graph.node, wanted[::-1])
    _keep(graph.input, [value.name in needed for value in graph.input])
    for node in graph.node:
        while node.op_type in ("Dropout", "MaxPool") and node.output[-1] not in needed:
            del node.output[-1]


def _require_order(graph: onnx.GraphProto) -> None:
    known = _given(graph)
    for node in graph.node:
        for name in reads(node):
            if name not in known:
                raise ConversionError(
                    f'{describe(node)} reads "{name}", which nothing before gives'
                )
        known.update(node.output)
    for value in graph.output:
        if value.name not in known:
            raise ConversionError(f'the model has no value named "{value.name}"')


def initial_values(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    values = {}
    for tensor in graph.initializer:
        if tensor.data_location == tensor.EXTERNAL:
            raise ConversionError(f'the external data of "{tensor.name}" has not been loaded')
        try:
            values[tensor.name] = numpy_helper.to_array(tensor)
        except (KeyError, TypeError, ValueError) as error:
            raise ConversionError(f'the weights "{tensor.name}" are damaged: {error}') from error
    return values


def stored_floats(graph: onnx.GraphProto) -> list[str]:
    """The constants that may be parameters. Some exporters write Constant nodes for all of them."""
    names = [tensor.name for tensor in graph.initializer if tensor.data_type in FLOATS]
    return names or [node.output[0] for node in graph.node if node.op_type == "Constant"]


def input_shapes(
    graph: onnx.GraphProto, given: Mapping[str, Sequence[int]]
) -> dict[str, tuple[int, ...]]:
    """Each input's shape: the one `given`, or else the model's, with 1 for a free batch size."""
    shapes = {value.name: _input_shape(value, given.get(value.name)) for value in graph.input}
    for unknown in sorted(given.keys() - shapes.keys()):
        raise ConversionError(f'there is no input "{unknown}"; the inputs are {", ".join(shapes)}')
    for value in graph.input:
        kind = value.type.tensor_type.elem_type
        readers = {node.op_type for node in graph.node if value.name in node.input}
        if kind not in FLOATS and readers != {"Cast"}:
            name = onnx.TensorProto.DataType.Name(kind)
            raise ConversionError(f'the input "{value.name}" is {name}, but blobs hold floats')
    return shapes


def _input_shape(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> tuple[int, ...]:
    tensor = value.type.tensor_type
    sizes = [max(size.dim_value, 0) for size in tensor.shape.dim]
    text = "x".join(str(size or "?") for size in sizes) or "without a shape"
    if given is None:
        if not tensor.HasField("shape") or not all(sizes[1:]):
            raise ConversionError(
                f'the input "{value.name}" is {text}; give its shape, as in '
                f"--shape {quoted(value.name)}=1,3,224,224"
            )
        return tuple(size or 1 for size in sizes)
    if tensor.HasField("shape") and (
        len(given) != len(sizes)
        or any(old not in (0, new) for old, new in zip(sizes, given, strict=True))
    ):
        raise ConversionError(
            f'the input "{value.name}" is {text}, so it cannot be {"x".join(map(str, given))}'
        )
    return tuple(given)
