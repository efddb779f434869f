"""LSTM and GRU, in either direction or in both."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._conversion import ConversionWarning
from . import arithmetic, moves
from .draft import Blob
from .formula import formula
from .node import Node, imports

_INPUT_WEIGHTS, _FEEDBACK, _BIASES, _LENGTHS, _FIRST_H, _FIRST_C, _PEEPHOLES = range(1, 8)
# For each of a layer's gates, its place among ONNX's.
_GATES = {"LSTM": [0, 2, 1, 3], "GRU": [1, 0, 2]}
_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"]}


def _check(node: Node, steps: int, directions: int) -> None:
    usual = _ACTIVATIONS[node.proto.op_type] * directions
    if node.get("activations", usual) != usual or node.get("clip") or node.get("input_forget"):
        node.refuse("other activations, clipping or coupled gates")
    if node.has(_PEEPHOLES) and node.constant(_PEEPHOLES).any():
        node.refuse("peepholes")
    if node.has(_LENGTHS) and (node.constant(_LENGTHS) != steps).any():
        node.refuse("sequences of several lengths")
    if node.draft.portable and node.proto.op_type == "GRU":
        node.refuse("GRU among BVLC's layers")
    if len(node.blobs) > 1:
        message = "no gradient passes through the first state of an LSTM or a GRU"
        warnings.warn(message, ConversionWarning, stacklevel=2)


def _weights(node: Node, direction: int) -> list[NDArray[Any]]:
    """As the layer has them: those of the input, the bias, the feedback, and a GRU's last bias."""
    gates = _GATES[node.proto.op_type]

    def ordered(values: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([np.split(values, len(gates))[gate] for gate in gates])

    of_x, of_h = (ordered(node.constant(i)[direction]) for i in (_INPUT_WEIGHTS, _FEEDBACK))
    biases = node.constant(_BIASES)[direction] if node.has(_BIASES) else np.zeros(2 * len(of_x))
    first, second = map(ordered, np.split(biases, 2))
    if node.proto.op_type == "LSTM":
        return [of_x, first + second, of_h]
    shared, own = np.split(second, [len(second) // 3 * 2])
    return [of_x, first + np.pad(shared, (0, len(own))), of_h, own]


def _first_state(node: Node, index: int, direction: int, ones: Blob, width: int) -> Blob:
    given = node.input(index) if node.has(index) else np.zeros((2, 1, 1))
    if isinstance(given, Blob):
        given = moves.transpose(node, given, (1, 0, 2)) if node.get("layout") else given
        return moves.take(node, given, 0, [direction])
    values = given[:, direction] if node.get("layout") and node.has(index) else given[direction]
    column = node.add(
        "Reshape",
        moves.take(node, ones, 0, [0]),
        top=(1, ones.shape[1], 1),
        shape={"dim": [1, -1, 1]},
    )
    zeros = node.add("Power", moves.tile(node, column, 2, width), scale=0)
    if not values.any():
        return zeros
    return arithmetic.add(node, zeros, values[:1] if (values == values[:1]).all() else values)


def _unrolled_gru(node: Node, x: Blob, h: Blob, weights: list[NDArray[Any]]) -> Blob:
    """For a reset gate that acts before the product, which the GRU layer does not compute."""
    (of_x, bias, of_h, last_bias), width, stem = weights, h.shape[2], h.name

    def product(source: Blob, role: str, *blobs: NDArray[Any]) -> Blob:
        fields: dict[str, Any] = {
            "axis": 2,
            "num_output": len(blobs[0]),
            "bias_term": len(blobs) > 1,
        }
        fields["param"] = [{"name": f"{stem}.{role}.{i}"} for i in range(len(blobs))]
        top = (*source.shape[:2], len(blobs[0]))
        return node.add(
            "InnerProduct", source, top=top, weights=blobs, learned=[True] * len(blobs), **fields
        )

    results = []
    for drive in moves.split(node, product(x, "input", of_x, bias), 0, range(1, x.shape[0])):
        of_gates, of_new = moves.split(node, drive, 2, [2 * width])
        sums = arithmetic.add(node, of_gates, product(h, "gates", of_h[: 2 * width]))
        reset, update = moves.split(node, node.add("Sigmoid", sums), 2, [width])
        fed = product(arithmetic.multiply(node, reset, h), "new", of_h[2 * width :], last_bias)
        h = formula(node, "z * h + (1 - z) * tanh(a + b)", z=update, h=h, a=of_new, b=fed)
        results.append(h)
    return moves.concat(node, results, 0)


@imports("LSTM", "GRU")
def _recurrent(node: Node) -> list[Blob]:
    kind, way = node.proto.op_type, node.get("direction", "forward")
    x = moves.transpose(node, node.x, (1, 0, 2)) if node.get("layout") else node.x
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[way]
    (steps, streams, _), width = x.shape, node.constant(_FEEDBACK).shape[2]
    _check(node, steps, len(backwards))
    sums = node.add("Reduction", x, top=(steps, streams), axis=2, propagate_down=[False])
    ones = node.add("Power", sums, scale=0, shift=1)

    results = []
    for direction, is_backward in enumerate(backwards):
        source, weights = moves.reverse(node, x, 0) if is_backward else x, _weights(node, direction)
        indices = [_FIRST_H, _FIRST_C] if kind == "LSTM" else [_FIRST_H]
        states = [_first_state(node, index, direction, ones, width) for index in indices]
        if kind == "GRU" and not node.get("linear_before_reset"):
            y, last = _unrolled_gru(node, source, states[0], weights), []
        else:
            y, _, *last = node.add_many(
                kind,
                [source, ones, *states],
                [(steps, streams, width), *(state.shape for state in states)],
                weights=weights,
                learned=[node.is_stored(_INPUT_WEIGHTS)] * len(weights),
                num_output=width,
                expose_hidden=True,
                weight_filler={"type": "xavier"},
            )
        # The layer's own last h would pass no gradient.
        flipped = moves.reverse(node, y, 0)
        sequence = moves.reshape(node, flipped if is_backward else y, (steps, 1, streams, width))
        results.append([sequence, moves.take(node, flipped, 0, [0]), *last])
    y, *ends = (
        moves.concat(node, parts, 0 if index else 1)
        for index, parts in enumerate(zip(*results, strict=True))
    )
    if node.get("layout"):
        return [moves.transpose(node, y, (2, 0, 1, 3))] + [
            moves.transpose(node, x, (1, 0, 2)) for x in ends
        ]
    return [y, *ends]
