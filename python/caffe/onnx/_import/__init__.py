"""An ONNX model becomes a net. The modules named `*_ops` say how for each op."""

import os
import pathlib
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from ..._errors import NetError
from ..._sources import Path
from ..._wrappers._net import Net
from ...proto import caffe_pb2
from .._conversion import Conversion, ConversionError, ConversionWarning
from . import (  # noqa: F401
    activation_ops,
    arithmetic_ops,
    attention_ops,
    moving_ops,
    normalizing_ops,
    pooling_ops,
    quantizing_ops,
    recurrent_ops,
    resizing_ops,
    weighted_ops,
)
from .constants import SHAPE_READERS, can_evaluate, evaluate
from .draft import Blob, Draft
from .fixed_sizes import Shapes, fixed_axes, for_any_batch, require_size, reshape_error
from .node import IMPORTERS, Node, Value, describe, op_name
from .patterns import find_layer
from .source import initial_values, input_shapes, read_model, reads, stored_floats
from .tidying import tidy

# The first with NumPy's broadcasting.
OLDEST_OPSET = 7


def import_net(
    model: Path | onnx.ModelProto,
    *,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    portable: bool = False,
) -> Conversion:
    """Translates an ONNX model into a deploy net and its weights.

    Args:
        model: A file, with any external data beside it, or a model, which is left as it is.
        outputs: The values that the net gives. Nodes that they do not need are left out.
        shapes: Shapes for inputs. They are needed where more than the batch size is free.
        portable: Uses only the layers and fields of BVLC Caffe 1.0.
    """
    source = read_model(model, outputs)
    graph = source.graph
    _require_importers(graph)
    opsets = {entry.domain: entry.version for entry in source.opset_import}
    opsets.setdefault("", opsets.get("ai.onnx", 0))
    if opsets[""] < OLDEST_OPSET:
        raise ConversionError(f"the model's opset is {opsets['']}; use {OLDEST_OPSET} or later")

    inputs = input_shapes(graph, shapes or {})
    name = (
        graph.name if isinstance(model, onnx.ModelProto) else pathlib.Path(os.fsdecode(model)).stem
    )

    def translate(shapes: Shapes, fixed: Iterable[tuple[str, int]] = ()) -> Draft:
        draft = Draft(shapes, [each.name for each in graph.output], portable, source.producer_name)
        draft.stored = {name: {name} for name in stored_floats(graph)}
        blobs = {name: Blob(name, shape) for name, shape in shapes.items()}
        for name, axis in fixed:
            blobs[name] = require_size(draft, blobs[name], name, axis)
        values: dict[str, Value] = dict(blobs)
        _translate(graph, values, draft, opsets)
        draft.layers = tidy(draft, _results(graph, values))
        return draft

    draft = translate(inputs)
    free = _free_axes(graph, inputs)
    fixed = fixed_axes(inputs, draft, _build(draft), translate)
    for x, axis in fixed:
        if (x, axis) in free:
            message = (
                f'axis {axis} of "{x}" is fixed at {inputs[x][axis]}, because the layers depend on '
                "it; for another size, import the model with that shape"
            )
            warnings.warn(message, ConversionWarning, stacklevel=2)
    batched = [x for x in inputs if (x, 0) in free]
    draft = for_any_batch(inputs, batched, fixed, translate)
    _warn_of_folding(graph)
    net = _build(draft, name)
    _load(net, draft)
    _warn_of_fixed_batch(net)
    definition = caffe_pb2.NetParameter(name=name, layer=draft.layers)
    return Conversion(definition, net, source, list(dict.fromkeys(x.name for x in graph.output)))


def _results(graph: onnx.GraphProto, values: Mapping[str, Value]) -> dict[str, Blob]:
    results = {}
    for value in graph.output:
        result = values[value.name]
        if not isinstance(result, Blob):
            raise ConversionError(f'the output "{value.name}" does not depend on the input\'s data')
        results[value.name] = result
    return results


def _require_importers(graph: onnx.GraphProto) -> None:
    """Names every op that stands in the way, and not just the first."""
    data = {value.name for value in graph.input}
    lacking: dict[str, onnx.NodeProto] = {}
    for node in graph.node:
        op = op_name(node)
        if op in SHAPE_READERS or (data.isdisjoint(reads(node)) and can_evaluate(node)):
            continue
        data.update(node.output)
        if op not in IMPORTERS and op != "If":
            lacking.setdefault(op, node)
    _refuse_all(lacking.values())


def _refuse_all(nodes: Iterable[onnx.NodeProto]) -> None:
    if listed := ", ".join(map(describe, nodes)):
        raise ConversionError(f"Caffe has no counterpart of {listed}")


def _translate(
    graph: onnx.GraphProto, values: dict[str, Value], draft: Draft, opsets: dict[str, int]
) -> None:
    """Adds to `values` what the graph computes."""
    values.update(initial_values(graph))
    for proto in graph.node:
        node, op = Node(proto, values, draft, opsets[""]), op_name(proto)
        results: Value | Sequence[Value] = ()
        try:
            if op == "If":
                branch = node.get("then_branch" if node.constant(0).item() else "else_branch")
                _translate(branch, values, draft, opsets)
                results = [values[value.name] for value in branch.output]
            elif op in SHAPE_READERS or (can_evaluate(proto) and not node.blobs):
                results = evaluate(node, opsets)
                draft.evaluated.update(dict.fromkeys(proto.output, proto))
                operands = proto.input[
                    : 0 if op in SHAPE_READERS else 1 if op == "CastLike" else None
                ]
                for name in proto.output if op != "Constant" else ():
                    draft.stored[name] = {
                        x for each in operands for x in draft.stored.get(each, ())
                    }
            elif op in IMPORTERS:
                results = _import(node, values)
            else:
                _refuse_all([proto])
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ConversionError(f"{describe(proto)} does not fit its inputs: {error}") from error
        listed = [results] if isinstance(results, Blob | np.ndarray) else results
        values.update(zip(proto.output, listed, strict=False))
        if any(proto.output[len(listed) :]):
            node.refuse(f"its output {len(listed) + 1}")


def _import(node: Node, values: dict[str, Value]) -> Value | Sequence[Value]:
    proto, draft = node.proto, node.draft
    results = IMPORTERS[op_name(proto)](node)
    draft.imported.update(dict.fromkeys(proto.output, proto))
    if draft.portable or not isinstance(results, Blob):
        return results
    values[proto.output[0]] = results
    return find_layer(Node(proto, values, draft, node.opset), results) or results


def _warn_of_folding(graph: onnx.GraphProto) -> None:
    """PyTorch's exporters leave these traces on a convolution that took in a BatchNorm."""
    folded = sum(
        (len(node.input) == 3 and all(name.startswith("onnx::Conv") for name in node.input[1:]))
        or any(
            x.key.endswith("class_hierarchy") and "BatchNorm" in x.value
            for x in node.metadata_props
        )
        for node in graph.node
        if node.op_type == "Conv"
    )
    if folded:
        message = (
            f"the exporter has folded {folded} BatchNorms into their convolutions, so the net "
            "would train without them; to keep them, give torch.onnx.export dynamo=False and "
            "do_constant_folding=False"
        )
        warnings.warn(message, ConversionWarning, stacklevel=3)


def _build(draft: Draft, name: str = "") -> Net:
    try:
        return Net(caffe_pb2.NetParameter(name=name, layer=draft.layers), caffe_pb2.TEST)
    except NetError as error:
        raise ConversionError(f"the net that the model becomes cannot be built: {error}") from error


def _load(net: Net, draft: Draft) -> None:
    for name, blobs in net.params.items():
        for blob, array in zip(blobs, draft.weights[name], strict=True):
            if array.size != blob.count:
                raise ConversionError(f'"{name}" has {array.size} weights, but needs {blob.count}')
            blob.data[...] = array.reshape(blob.data.shape)


def _free_axes(graph: onnx.GraphProto, inputs: Shapes) -> set[tuple[str, int]]:
    """Each input and axis whose size the model leaves open."""
    declared = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    return {
        (name, axis)
        for name, shape in inputs.items()
        for axis in range(len(shape))
        if not declared[name] or declared[name][axis].dim_value < 1
    }


def _warn_of_fixed_batch(net: Net) -> None:
    declared = {name: tuple(net.blobs[name].shape) for name in net.inputs}
    batch = next((shape[0] for shape in declared.values() if shape), 0)
    doubled = {x: (2 * batch, *shape[1:]) for x, shape in declared.items() if shape[:1] == (batch,)}
    if error := reshape_error(net, doubled):
        message = (
            f"the batch size is fixed at {batch}, because the net refuses {2 * batch}: {error}"
        )
        warnings.warn(message, ConversionWarning, stacklevel=3)
    reshape_error(net, declared)
