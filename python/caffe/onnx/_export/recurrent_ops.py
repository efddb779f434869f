"""A recurrence is unrolled: ONNX's own cannot start a sequence at any step, as `cont` does."""

from .op import Data, Op, Tensor, exports

_DRIVE, _WEIGHTS, _FLAGS, _FIRST_H, _FIRST_C = range(5)
_TANH, _LSTM, _GRU = range(3)


@exports("Recurrence")
def _recurrence(op: Op) -> list[Tensor]:
    """A first state that is absent is 0."""
    steps, streams = op.value(_FLAGS).shape
    (steps,), (sums, width) = op.fixed([steps]), op.value(_WEIGHTS).shape
    weights = op.input(_WEIGHTS)
    weights = op.add("Transpose", weights) if isinstance(weights, str) else weights.T
    drives, flags = (
        op.add_many("Split", steps, op.input(index, (steps, streams, size)), axis=0)
        for index, size in ((_DRIVE, sums), (_FLAGS, 1))
    )
    h, c = (op.input(index) if op.has(index) else None for index in (_FIRST_H, _FIRST_C))
    results = []
    for z, flag in zip(drives, flags, strict=True):
        if h is not None:
            z = op.add("Add", z, op.add("MatMul", op.add("Mul", h, flag), weights))
        if op["cell"] == _LSTM:
            h, c = _lstm_cell(op, z, flag, c)
        else:
            h, c = op.add("Tanh", z) if op["cell"] == _TANH else _gru_cell(op, z, flag, h), None
        results.append(h)
    states = [Tensor(state, (1, streams, width)) for state in (h, c) if state is not None]
    return [Tensor(op.add("Concat", *results, axis=0), (steps, streams, width)), *states]


def _lstm_cell(op: Op, z: str, flag: str, c: Data | None) -> tuple[str, str]:
    """The next h and c."""
    *gates, candidate = op.add_many("Split", 4, z, axis=2)
    admit, forget, show = (op.add("Sigmoid", gate) for gate in gates)
    new = op.add("Mul", admit, op.add("Tanh", candidate))
    if c is not None:
        new = op.add("Add", new, op.add("Mul", op.add("Mul", forget, flag), c))
    return op.add("Mul", show, op.add("Tanh", new)), new


def _gru_cell(op: Op, z: str, flag: str, h: Data | None) -> str:
    reset, update, of_x, of_h = op.add_many("Split", 4, z, axis=2)
    fresh = op.add("Tanh", op.add("Add", of_x, op.add("Mul", op.add("Sigmoid", reset), of_h)))
    change = op.add("Neg", fresh) if h is None else op.add("Sub", op.add("Mul", h, flag), fresh)
    return op.add("Add", fresh, op.add("Mul", op.add("Sigmoid", update), change))
