"""Ops that rescale and shift their input, or sum it up."""

import numpy as np

from .expression_ops import broadcast_shape, lay_out
from .free_sizes import Free, product
from .moving_ops import channels_first, channels_last
from .op import END, Data, Op, Tensor, exports

# Normalize's statistics and operands, and Reduce's terms.
_NO_STATISTICS, _OF_THE_BATCH, _STORED = range(3)
_GAMMA, _BETA, _MEAN_SUM, _VARIANCE_SUM, _WEIGHT_SUM = 1, 2, 4, 5, 6
_PLAIN, _ABSOLUTE, _SQUARE = range(3)


def absorb_scale(op: Op, only_bias: bool = False) -> Op | None:
    """Takes over the work of a Normalize after `op` that only scales and shifts by constants."""
    after = op.sole_reader("Normalize")
    if not after or after["statistics"] != _NO_STATISTICS or (only_bias and after.has(_GAMMA)):
        return None
    after.absorbed = all(value.constant is not None for value in filter(None, after.inputs[1:]))
    return after if after.absorbed else None


def _moments(op: Op, x: Data, axes: list[int]) -> tuple[str, str, str]:
    """The mean, `x` less that, and the variance."""
    mean = op.add("ReduceMean", x, axes=axes)
    centred = op.add("Sub", x, mean)
    return mean, centred, op.add("ReduceMean", op.add("Mul", centred, centred), axes=axes)


@exports("Normalize")
def _normalize(op: Op) -> Tensor:
    shape = op.shape + (1,) * (2 - len(op.shape))
    y, channels = op.input(0, shape), shape[1]
    if op["statistics"] == _STORED:
        is_scaled = op.has(_GAMMA) or op.has(_BETA)
        owner = op if is_scaled else absorb_scale(op) or op
        scale, shift = (
            owner.input(index, [channels]) if owner.has(index) else fill(op.fixed([channels]))
            for index, fill in ((_GAMMA, np.ones), (_BETA, np.zeros))
        )
        count = np.asarray(op.input(_WEIGHT_SUM)).item() if op.has(_WEIGHT_SUM) else 1
        mean, variance = (
            np.asarray(op.input(index)) * (1 / count if count else 0)
            for index in (_MEAN_SUM, _VARIANCE_SUM)
        )
        y = op.add("BatchNormalization", y, scale, shift, mean, variance, epsilon=op["epsilon"])
        return Tensor(y, shape)
    if op["statistics"] == _OF_THE_BATCH:
        _, centred, spread = _moments(op, y, [0, *range(2, len(shape))])
        y = op.add("Div", centred, op.add("Sqrt", op.affine(spread, 1, op["epsilon"])))
    for kind, index in (("Mul", _GAMMA), ("Add", _BETA)):
        if op.has(index):
            y = op.add(kind, y, op.input(index, (channels,) + (1,) * (len(shape) - 2)))
    return Tensor(y, shape)


@exports("LayerNorm")
def _layer_norm(op: Op) -> Tensor:
    """In the form that runtimes know, along the last axis."""
    y, shape = channels_last(op, op.tensor(0), op.shape)
    if op["centred"]:
        y = op.add("Sub", y, op.add("ReduceMean", y, axes=[-1]))
    variance = op.add("ReduceMean", op.add("Pow", y, 2.0), axes=[-1])
    y = op.add("Div", y, op.add("Sqrt", op.add("Add", variance, op["epsilon"])))
    for kind, index in (("Mul", _GAMMA), ("Add", _BETA)):
        if op.has(index):
            y = op.add(kind, y, op.input(index, shape[-1:]))
    return channels_first(op, Tensor(y, shape))


@exports("Moments")
def _mean_and_variance(op: Op) -> list[Tensor]:
    groups = lay_out(tuple(op["domain"]), op.shape)
    groups[-1] = groups[-1] or (1,)  # ReduceMean takes no axes to mean all.
    shape, kept = (broadcast_shape(groups, op[extent]) for extent in ("domain", "kept"))
    axes = [axis for axis, size in enumerate(kept) if size == 1]
    mean, _, variance = _moments(op, op.input(0, shape), axes)
    return [Tensor(mean, kept), Tensor(variance, kept)]


@exports("LRN")
def _lrn(op: Op) -> str:
    return op.add("LRN", op.x, size=op["size"], alpha=op["alpha"], beta=op["beta"], bias=op["k"])


def _with_class_axis(op: Op) -> tuple[Tensor, int]:
    """The input, under a shape in which the op's classes are one axis, and that axis."""
    outer, classes, inner = op["axes"]
    for axis, size in enumerate(op.shape):
        if (product(op.shape[:axis]), size) == (outer, classes):
            return Tensor(op.x, op.shape), axis
    shape = (outer, classes) if inner == 1 else (outer, classes, inner)
    return Tensor(op.input(0, shape), shape), 1


@exports("Softmax")
def _softmax(op: Op) -> Tensor:
    (x, shape), axis = _with_class_axis(op)
    if op.graph.opset >= 13 or op["axes"][2] == 1:
        return Tensor(op.add("Softmax", x, axis=axis), shape)
    # There, Softmax spans all axes from the given one on.
    order = list(range(len(shape)))
    order[axis], order[-1] = order[-1], axis
    y = op.add("Softmax", op.add("Transpose", x, perm=order), axis=len(shape) - 1)
    return Tensor(op.add("Transpose", y, perm=order), shape)


@exports("UnitLength")
def _unit_length(op: Op) -> Tensor:
    (x, shape), axis = _with_class_axis(op)
    squares = op.add("ReduceSum", op.add("Mul", x, x), [axis])
    return Tensor(op.add("Div", x, op.add("Sqrt", op.affine(squares, 1, op["epsilon"]))), shape)


@exports("Reduce")
def _reduce(op: Op) -> Data:
    terms, axes = op.x, list(range(len(op.result_shape), len(op.shape)))
    if op["term"] != _PLAIN:
        terms = op.add("Mul", terms, terms) if op["term"] == _SQUARE else op.add("Abs", terms)
    # Over a free size, only one of the two factors is a constant.
    if op["mean_factor"] == 1 or isinstance(op["sum_factor"], Free):
        return op.affine(op.add("ReduceMean", terms, axes=axes, keepdims=0), op["mean_factor"])
    return op.affine(op.add("ReduceSum", terms, axes, keepdims=0), op["sum_factor"])


@exports("ArgMax")
def _top_k(op: Op) -> Tensor:
    (x, shape), axis = _with_class_axis(op)
    places: Data
    if op["k"] == 1 and (op["prefer_first"] or op.graph.opset >= 12):
        values = op.add("ReduceMax", x, axes=[axis])
        last = {} if op["prefer_first"] else {"select_last_index": 1}
        places = op.as_floats(op.add("ArgMax", x, axis=axis, **last))
    elif op["prefer_first"]:
        values, places = op.add_many("TopK", 2, x, [op["k"]], axis=axis)
        places = op.as_floats(places)
    else:
        # Of equal values, TopK puts the first in front and Caffe the last.
        backwards = op.add("Slice", x, [-1], [-END], [axis], [-1])
        values, places = op.add_many("TopK", 2, backwards, [op["k"]], axis=axis)
        places = op.affine(op.as_floats(places), -1, op.fixed([shape[axis]])[0] - 1)
    parts = [places] * op["positions"] + [values] * op["values"]
    found = op.add("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]
    return Tensor(found, (*shape[:axis], len(parts) * op["k"], *shape[axis + 1 :]))
