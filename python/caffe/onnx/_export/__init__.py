"""A net becomes an ONNX model. The modules named `*_ops` say how for each op of its layers."""

import os
import pathlib
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from ... import _core, _trained
from ..._definitions import for_inference
from ..._errors import Error
from ..._sources import Path, Source, read_net, resolve
from ..._wrappers._net import Net
from ...proto import caffe_pb2
from .. import _metadata
from .._conversion import Conversion, ConversionError, ConversionWarning
from . import (  # noqa: F401
    attention_ops,
    detection_ops,
    expression_ops,
    moving_ops,
    normalizing_ops,
    pooling_ops,
    product_ops,
    quantizing_ops,
    recurrent_ops,
    resampling_ops,
)
from .free_sizes import FixedSizeError, Free, FreeAxes, Shape, free_axes
from .graph import OPSETS, Graph, Operand
from .half_precision import use_fp16
from .lowering import find_readers, has_ops, lower_net
from .op import EXPORTERS, Tensor, Value
from .picture_nodes import prepare_pictures

Layers = list[caffe_pb2.LayerParameter]


def export_net(
    model: Source,
    weights: Path | caffe_pb2.NetParameter | Net | None = None,
    *,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    fixed_batch: bool = False,
    level: int = 0,
    stages: Iterable[str] = (),
    opset: int = 13,
    precision: str = "fp32",
    preprocess: bool = False,
    transform: str | None = None,
    rgb: bool = False,
) -> Conversion:
    """Translates a deploy net, in the TEST phase.

    Args:
        model: A model's folder or name, a prototxt's path or text, a NetParameter or a NetSpec.
        weights: A weights file, or a net whose weights to take. By default those that lie
            beside the prototxt. Without any, the fillers draw them.
        outputs: The blobs that the model gives. Layers that they do not need are left out.
        shapes: Shapes for inputs, in place of the prototxt's.
        fixed_batch: Keeps the batch size of the inputs, instead of leaving it free.
        level: With `stages`, chooses among layers that have `include` or `exclude`.
        opset: 11, 12 or 13.
        precision: "fp32", or "fp16" for the products and their weights.
        preprocess: Makes the input N x H x W x C bytes of any size, in RGB or gray.
        transform: With `rgb`, says how pictures are prepared, as the flags of `caffe classify` do.
    """
    if opset not in OPSETS or precision not in ("fp32", "fp16"):
        raise ValueError(f"got opset {opset} in {precision}; use 11 to 13, and fp32 or fp16")
    stages = list(stages)
    kind, place = resolve(model, "NetParameter")
    file = pathlib.Path(os.fsdecode(place) if kind == "file" else "the net")
    if kind == "file" and (folder := _trained.model_folder(str(file))):
        model = file = _trained.net_in(folder, caffe_pb2.TEST)
    whole = read_net(model)
    if weights is None and kind == "file":
        weights = _trained.weights_beside(file)
    layers = list(for_inference(whole, level, stages).layer)
    definition = _define(whole.name, _needed(layers, outputs) if outputs else layers, shapes or {})
    _refuse([layer for layer in definition.layer if not has_ops(layer)])

    # Where it can, the net is built from its source, so that errors have a file and a line.
    changed = definition.layer != whole.layer
    net = Net(definition, caffe_pb2.TEST) if changed else Net(model, caffe_pb2.TEST, level, stages)
    _load(net, weights)
    outputs = list(dict.fromkeys(outputs or net.outputs))
    if not outputs:
        raise ConversionError("the net has no outputs")

    reader = _reader(file, definition, preprocess, transform, rgb)
    in_nodes = reader if preprocess else None
    if precision == "fp16" and any(layer.type == "Quantize" for layer in definition.layer):
        raise ConversionError("the net is in int8; for fp16, export the one that it was made from")

    free = {} if fixed_batch else free_axes(list(definition.layer), net)
    while True:
        try:
            translated = _translate(definition, net, outputs, free, opset, in_nodes)
            break
        except FixedSizeError as error:
            name, axis = free.pop(error.symbol)[0]
            size = net.blobs[name].shape[axis]
            message = f"the {error.symbol} size is fixed at {size}, because {error}"
            warnings.warn(message, ConversionWarning, stacklevel=2)
    if precision == "fp16":
        use_fp16(translated.graph)
    _metadata.write(translated, _trained.labels_beside(file), None if preprocess else reader)
    return Conversion(definition, net, translated, outputs, in_nodes)


def _reader(
    file: pathlib.Path,
    definition: caffe_pb2.NetParameter,
    needed: bool,
    transform: str | None,
    rgb: bool,
) -> caffe_pb2.LayerParameter | None:
    """The net's preprocessing, if it has one that gives the shape of its input."""
    find = _trained.require_reader if needed else _trained.optional_reader
    reader = find(file, definition, transform, rgb)
    if reader is None:
        return None
    shape = _trained.picture_shape(file, definition)
    picture = np.zeros((*shape[1:], shape[0]), np.uint8)
    try:
        made = _core.prepare_pictures(reader.SerializeToString(), [picture]).shape[1:]
        if made != shape:
            raise ConversionError(f"it gives {made}, but the input is {shape}")
    except Error as error:
        if needed:
            raise ConversionError(f"the preprocessing does not fit the net: {error}") from None
        warnings.warn(f"the preprocessing is left out: {error}", ConversionWarning, stacklevel=3)
        return None
    return reader


def _needed(layers: Layers, outputs: Sequence[str]) -> Layers:
    written = {top for layer in layers for top in layer.top}
    for name in outputs:
        if name not in written:
            raise ConversionError(f'the net has no blob named "{name}"')
    wanted, kept = set(outputs), []
    for layer in reversed(layers):
        if not wanted.isdisjoint(layer.top):
            wanted.update(layer.bottom)
            kept.append(layer)
    return kept[::-1]


def _define(
    name: str, layers: Layers, shapes: Mapping[str, Sequence[int]]
) -> caffe_pb2.NetParameter:
    """A net of just these layers, with `shapes` for its inputs."""
    definition = caffe_pb2.NetParameter(name=name, layer=layers)
    inputs = []
    for layer in definition.layer:
        if layer.type != "Input":
            continue
        inputs += layer.top
        if not shapes.keys().isdisjoint(layer.top):
            old = [list(shape.dim) for shape in layer.input_param.shape] or [[]]
            del layer.input_param.shape[:]
            for index, top in enumerate(layer.top):
                layer.input_param.shape.add(dim=shapes.get(top, old[index % len(old)]))
    for unknown in sorted(shapes.keys() - set(inputs)):
        raise ConversionError(f'there is no input "{unknown}"; the inputs are {", ".join(inputs)}')
    return definition


def _refuse(lacking: Layers) -> None:
    if not lacking:
        return
    firsts = {layer.type: layer for layer in reversed(lacking)}
    listed = ", ".join(f'"{layer.name}" ({layer.type})' for layer in reversed(firsts.values()))
    advice = (
        "export a deploy net, whose inputs are Input layers"
        if any(not layer.bottom for layer in lacking)
        else f'to leave it out, choose outputs before it, such as "{lacking[0].bottom[0]}"'
    )
    raise ConversionError(f"ONNX has no counterpart of layer {listed}; {advice}")


def _load(net: Net, weights: Path | caffe_pb2.NetParameter | Net | None) -> None:
    if isinstance(weights, Net):
        net.share_with(weights)
    elif weights is not None:
        net.copy_from(weights)
    elif net.params:
        message = "no weights were given, so the model holds those of the fillers"
        warnings.warn(message, ConversionWarning, stacklevel=3)


def _translate(
    definition: caffe_pb2.NetParameter,
    net: Net,
    outputs: list[str],
    free: FreeAxes,
    opset: int,
    reader: caffe_pb2.LayerParameter | None,
) -> onnx.ModelProto:
    """With a `reader`, the model takes pictures."""
    declared = {symbol: net.blobs[name].shape[axis] for symbol, ((name, axis), *_) in free.items()}
    symbols = {place: symbol for symbol, places in free.items() for place in places}
    inputs = {
        name: tuple(
            Free.named(symbols[name, axis], declared[symbols[name, axis]])
            if size and (name, axis) in symbols
            else size
            for axis, size in enumerate(net.blobs[name].shape)
        )
        for name in net.inputs
    }
    graph = Graph(inputs, outputs, declared, opset)
    sources = {name: Value(shape, Tensor(name, shape)) for name, shape in inputs.items()}
    ops, values = lower_net(net, definition.layer, sources, graph)
    ops = find_readers(ops, [values[name] for name in outputs])
    _refuse([op.layer for op in ops if op.name not in EXPORTERS])

    if reader is not None:
        ((name, shape),) = inputs.items()
        prepared = prepare_pictures(graph, name, reader, list(net.blobs[name].shape)[1:])
        sources[name].tensor = Tensor(prepared, shape)
    for op in ops:
        given = op.tensor(0) if op.absorbed else EXPORTERS[op.name](op)
        results = given if isinstance(given, list) else [given]
        if any(value.readers for value in op.outputs[len(results) :]):
            op.refuse("its further tops")
        for value, result in zip(op.outputs, results, strict=False):
            value.tensor = result if isinstance(result, Tensor) else Tensor(result, value.shape)

    writers = {value: op for op in ops for value in op.outputs}
    ends: dict[str, tuple[Operand, Shape]] = {}
    for name in outputs:
        value = values[name]
        assert value.tensor is not None
        writer = writers.get(value)
        data = writer.reshape(value.tensor, value.shape) if writer else value.tensor.data
        ends[name] = (data, value.shape)
    model = graph.finish(definition.name, ends)
    if reader is not None:
        pictures = model.graph.input[0].type.tensor_type
        pictures.elem_type, (_, height, width, channels) = (
            onnx.TensorProto.UINT8,
            pictures.shape.dim,
        )
        channels.dim_value, height.dim_param, width.dim_param = height.dim_value, "height", "width"
    return model
