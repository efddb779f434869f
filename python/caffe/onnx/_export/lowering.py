"""The ops of a net, from the functions that the library itself compiles its layers with."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ... import _core
from ..._errors import Error
from ..._wrappers._net import Net
from ...proto import caffe_pb2
from .._conversion import ConversionError
from .free_sizes import SELECTED, SYMBOLS, FixedSizeError, Free, Shape, in_trials, merge
from .graph import Graph
from .op import Op, Tensor, Value, title

_ABSENT = -1
# The shapes of these layers' tops depend on the data. Each is exported as one op of its name.
_SELECTING = ("DetectionOutput", "Filter")


def has_ops(layer: caffe_pb2.LayerParameter) -> bool:
    """It opens no data and imports no module, so it can be asked before a net is built."""
    if layer.type == "Python" or layer.type not in _core.layer_types():
        return False
    return _selects(layer) or _core.is_op_layer(layer.SerializeToString())


def _selects(layer: caffe_pb2.LayerParameter) -> bool:
    return layer.type in _SELECTING and _core.is_builtin_layer_type(layer.type)


def lower_net(
    net: Net, layers: Iterable[caffe_pb2.LayerParameter], inputs: Mapping[str, Value], graph: Graph
) -> tuple[list[Op], dict[str, Value]]:
    """Also gives each blob's last value. `layers` are those that `net` was built from."""
    values = dict(inputs)
    # Only the Split layers that a net inserts set its list apart from theirs.
    places = (index for index, layer in enumerate(net.layers) if layer.type != "Split")
    ops: list[Op] = []
    for layer in layers:
        bottoms = [values[name] for name in layer.bottom]
        if layer.type == "Split":
            values.update(dict.fromkeys(layer.top, bottoms[0]))
            continue
        index = next(places)
        if layer.type == "Input":
            continue
        if _selects(layer):
            tops = [Value(shape) for shape in _selected_shapes(layer, bottoms)]
            ops.append(Op(layer.type, [*bottoms], tops, {}, layer, bottoms, graph))
        else:
            own, tops = _lower_layer(net, index, layer, bottoms, graph)
            ops += own
        values.update(zip(layer.top, tops, strict=True))
    return ops, values


def find_readers(ops: list[Op], outputs: list[Value]) -> list[Op]:
    """Sets each value's readers, and gives the ops that the outputs need."""
    for value in outputs:
        value.readers.append(None)
    needed = []
    for op in reversed(ops):
        if any(value.readers for value in op.outputs):
            needed.append(op)
            for value in filter(None, op.inputs):
                value.readers.append(op)
    return needed[::-1]


def _selected_shapes(layer: caffe_pb2.LayerParameter, bottoms: list[Value]) -> list[Shape]:
    count = Free.named(SELECTED, 1)
    if layer.type == "Filter":
        return [(count, *bottom.shape[1:]) for bottom in bottoms[:-1]]
    return [(1, 1, count, 7)]


def _lower_layer(
    net: Net, index: int, layer: caffe_pb2.LayerParameter, bottoms: list[Value], graph: Graph
) -> tuple[list[Op], list[Value]]:
    lowered = _lower_for_all_sizes(net, index, layer, [bottom.shape for bottom in bottoms])
    values = bottoms + [Value(tuple(shape)) for shape in lowered["shapes"][len(bottoms) :]]
    for place, number in lowered["blobs"]:
        blob = net.layers[index].blobs[place].data.reshape(lowered["shapes"][number])
        values[number].tensor = Tensor(blob, blob.shape)

    # Resize lacks antialiasing, which position embeddings need, so a constant is resampled here.
    resamples_constant = layer.type == "Interpolate" and bottoms[0].constant is not None
    if resamples_constant and not any(isinstance(x, Free) for x in lowered["shapes"][-1]):
        source = net._blobs[net._bottom_ids(index)[0]].data
        source[...] = np.reshape(np.asarray(bottoms[0].constant), source.shape)
        lowered["ops"] = [(name, [], *rest) for name, _, *rest in lowered["ops"]]

    ops, constants = [], {_ABSENT}
    for name, inputs, outputs, fields in lowered["ops"]:
        if not inputs:
            constants.update(outputs)
            continue
        operands = [None if number == _ABSENT else values[number] for number in inputs]
        results = [values[number] for number in outputs]
        ops.append(Op(name, operands, results, fields, layer, bottoms, graph))

    tops = []
    for name, number in zip(layer.top, lowered["tops"], strict=True):
        if number in constants:
            net._forward(index, index)
            array = net.blobs[name].data.copy()
            tops.append(Value(array.shape, Tensor(array, array.shape)))
        else:
            tops.append(values[number])
    return ops, tops


def _lower_for_all_sizes(
    net: Net, index: int, layer: caffe_pb2.LayerParameter, shapes: list[Shape]
) -> Any:
    """What `_core.lower_layer` gives, with a Free for each number that follows a free size."""
    handle = net._caffe_handle.layers()[index]
    tops = [net._blobs[blob]._handle for blob in net._top_ids(index)]
    symbols = sorted(size.symbol for shape in shapes for size in shape if isinstance(size, Free))

    def give_up(symbol: str, reason: str) -> Exception:
        if symbol == SELECTED:
            return ConversionError(f"{title(layer)} {reason}, but that size depends on the data")
        return FixedSizeError(symbol, f"{title(layer)} {reason}")

    trials: list[Any] = []
    for changed, sizes in zip((None, *SYMBOLS), in_trials(shapes), strict=True):
        if changed and changed not in symbols:
            trials.append(trials[0])
            continue
        try:
            trials.append(_core.lower_layer(handle, sizes, tops))
        except Error as error:
            if not symbols:
                raise
            raise give_up(changed or symbols[0], f"takes no other size: {error}") from None
        if changed and _structure(trials[-1]) != _structure(trials[0]):
            raise give_up(changed, "has other ops at another size")
    return merge(trials)


def _structure(lowered: Any) -> str:
    """All but the sizes. It is text, in which NaN equals itself."""
    ops = [(*links, fields.get("code")) for *links, fields in lowered["ops"]]
    return repr((ops, lowered["tops"], [len(shape) for shape in lowered["shapes"]]))
