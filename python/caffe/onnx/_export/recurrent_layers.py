"""Recurrent layers, unrolled: ONNX's own cannot start a sequence at any step, as `cont` does."""

from .free_sizes import product
from .graph import Operand
from .layer import Layer, exports


def _steps(layer: Layer, states: int) -> tuple[list[tuple[str, str]], list[str]]:
    """For each step, what the inputs add to z, and cont. Then the first states, if they are given.

    All are 1 x N x something.
    """
    hidden = layer.bottoms[-states:] if layer.param.recurrent_param.expose_hidden else []
    (steps,), streams = layer.fixed(layer.shape[:1]), layer.shape[1]
    x = layer.reshape(layer.x, layer.shape, (steps, streams, product(layer.shape[2:])))
    z = layer.op("Add", layer.op("MatMul", x, layer.blobs[0].T), layer.blobs[1])
    if len(layer.bottoms) - len(hidden) == 3:
        static = layer.op("Flatten", layer.bottoms[2], axis=1)
        z = layer.op("Add", z, layer.op("MatMul", static, layer.blobs[2].T))
    cont = layer.reshape(layer.bottoms[1], None, (steps, streams, 1))
    each = (layer.ops("Split", steps, whole, axis=0) for whole in (z, cont))
    return list(zip(*each, strict=True)), hidden


def _with_feedback(layer: Layer, z: str, cont: str, h: str | None, weights: Operand) -> str:
    if h is None:
        return z
    return layer.op("Add", z, layer.op("MatMul", layer.op("Mul", h, cont), weights))


def _cell(layer: Layer, c: str | None, z: str, cont: str) -> list[str]:
    """The next c and h."""
    *gates, candidate = layer.ops("Split", 4, z, axis=2)
    admit, forget, show = (layer.op("Sigmoid", gate) for gate in gates)
    new = layer.op("Mul", admit, layer.op("Tanh", candidate))
    if c is not None:
        new = layer.op("Add", new, layer.op("Mul", layer.op("Mul", forget, cont), c))
    return [new, layer.op("Mul", show, layer.op("Tanh", new))]


@exports("LSTMUnit")
def _lstm_unit(layer: Layer) -> list[str]:
    c, z, cont = layer.bottoms
    return _cell(layer, c, z, layer.reshape(cont, None, (*layer.shape[:2], 1)))


@exports("LSTM")
def _lstm(layer: Layer) -> list[str]:
    steps, given = _steps(layer, states=2)
    h, c = given or (None, None)
    results = []
    for z, cont in steps:
        c, h = _cell(layer, c, _with_feedback(layer, z, cont, h, layer.blobs[-1].T), cont)
        results.append(h)
    y = layer.op("Concat", *results, axis=0)
    return [y, h, c] if given and h and c else [y]


@exports("RNN")
def _rnn(layer: Layer) -> list[str]:
    steps, given = _steps(layer, states=1)
    feedback, output, bias = layer.blobs[-3:]
    states = list(given)
    for z, cont in steps:
        h = states[-1] if states else None
        states.append(layer.op("Tanh", _with_feedback(layer, z, cont, h, feedback.T)))
    joined = layer.op("Concat", *states[len(given) :], axis=0)
    y = layer.op("Tanh", layer.op("Add", layer.op("MatMul", joined, output.T), bias))
    return [y, states[-1]] if given else [y]
