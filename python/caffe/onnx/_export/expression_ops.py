"""Element-wise math. Each part of an expression becomes the first ONNX op that it matches."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from .free_sizes import Shape, group_axes
from .graph import Operand
from .op import Data, Op, Tensor, exports

# ONNX's ops, as a Formula layer would say them. In them, `condition`, `x` and `y` stand for any
# input, `slope` for a constant array, `low` and `high` for numbers that are inputs, and `alpha`
# and `beta` for attributes.
_TEMPLATES = [
    ("Softplus", "softplus(x)"),
    ("Softsign", "x / (1 + abs(x))"),
    ("Relu", "relu(x)"),
    ("LeakyRelu", "where(x > 0, x, x * alpha)"),
    ("PRelu", "where(x > 0, x, x * slope)"),
    ("Elu", "where(x > 0, x, alpha * expm1(x))"),
    ("Elu", "where(x > 0, x, expm1(x))"),
    ("HardSigmoid", "clip(alpha * x + beta, 0, 1)"),
    ("Clip", "clip(x, low, high)"),
    ("Max", "max(x, y)"),
    ("Max", "where(x > y, x, y)"),
    ("Min", "min(x, y)"),
    ("Where", "where(condition, x, y)"),
    ("Greater", "x > low"),
    ("Less", "x < y"),
    ("LessOrEqual", "x <= y"),
    ("Equal", "x == y"),
    ("Add", "x + y"),
    ("Sub", "x - y"),
    ("Mul", "x * y"),
    ("Div", "x / y"),
    ("Pow", "x ^ y"),
    ("Neg", "-x"),
    *(
        (op, f"{op.lower()}(x)")
        for op in ("Abs", "Cos", "Erf", "Exp", "Log", "Round", "Sigmoid", "Sin", "Sqrt", "Tanh")
    ),
]
_INPUTS, _ATTRIBUTES = ["condition", "x", "y", "slope", "low", "high"], ["alpha", "beta"]
_VARIABLES = _INPUTS + _ATTRIBUTES
_NUMBERS = ("low", "high", *_ATTRIBUTES)
_COMPARISONS = ("Less", "LessEqual", "Equal")
_COMMUTATIVE = ("Add", "Multiply")


class _Instruction(NamedTuple):
    """A part of an expression. Equal parts are one instruction."""

    primitive: str
    arguments: list[int]
    # A constant's value, or an operand's position.
    number: Any


_Code = list[_Instruction]
# For each variable of a template, the instruction that it stands for.
_Bindings = dict[str, int]


@functools.cache
def _parse(formula: str) -> tuple[_Code, int]:
    rows, (root,) = _core.parse_formula(formula, _VARIABLES)
    return [_Instruction(*row) for row in rows], root


def _match(
    template: _Code, code: _Code, pairs: list[tuple[int, int]], bound: _Bindings
) -> _Bindings | None:
    """Adds to `bound` what makes each pair's part of the template equal to its part of the code."""
    if not pairs:
        return bound
    (place, index), *rest = pairs
    wanted, found = template[place], code[index]
    if wanted.primitive == "Operand":
        variable = _VARIABLES[wanted.number]
        fits = variable not in _NUMBERS or found.primitive == "Constant"
        if fits and bound.get(variable, index) == index:
            return _match(template, code, rest, {**bound, variable: index})
    elif (wanted.primitive, wanted.number) == (found.primitive, found.number):
        for step in (1, -1) if found.primitive in _COMMUTATIVE else (1,):
            arguments = zip(wanted.arguments, found.arguments[::step], strict=True)
            if (result := _match(template, code, [*arguments, *rest], bound)) is not None:
                return result
    return None


class _Expression:
    """Translates a Region's code. `whole` says which of its operands do not broadcast."""

    def __init__(self, op: Op, operands: list[Data], whole: list[bool]) -> None:
        rows, (self.root,) = op["code"]
        self._op, self._operands = op, operands
        self._code = [_Instruction(*row) for row in rows]
        self._results: dict[int, Operand] = {}
        self.is_whole: list[bool] = []
        for primitive, arguments, number in self._code:
            inherited = any(self.is_whole[each] for each in arguments)
            self.is_whole.append(whole[number] if primitive == "Operand" else inherited)

    def number(self, index: int) -> Operand:
        result = self._result(index)
        is_bool = self._code[index].primitive in _COMPARISONS
        return self._op.as_floats(str(result)) if is_bool else result

    def _condition(self, index: int) -> Operand:
        if self._code[index].primitive in _COMPARISONS:
            return self._result(index)
        return self._op.add("Not", self._op.add("Equal", self._result(index), 0))

    def _result(self, index: int) -> Operand:
        if index not in self._results:
            self._results[index] = self._translate(index)
        return self._results[index]

    def _translate(self, index: int) -> Operand:
        op, (primitive, arguments, number) = self._op, self._code[index]
        if primitive == "Constant":
            return float(number)
        if primitive == "Operand":
            return self._operands[int(number)]
        if primitive == "Expm1":
            return op.add("Sub", op.add("Exp", self.number(arguments[0])), 1)
        if primitive == "Log1p":
            return op.add("Log", op.add("Add", self.number(arguments[0]), 1))
        for kind, formula in _TEMPLATES:
            template, root = _parse(formula)
            bound = _match(template, self._code, [(root, index)], {})
            if bound is None or not self._allows(bound):
                continue
            inputs = [
                (self._condition if name == "condition" else self.number)(bound[name])
                for name in _INPUTS
                if name in bound
            ]
            if primitive in _COMMUTATIVE:  # Some runtimes take a constant only as the second.
                inputs.sort(key=lambda each: not isinstance(each, str))
            attributes = {name: self.number(bound[name]) for name in _ATTRIBUTES if name in bound}
            return op.add(kind, *inputs, **attributes)
        return op.refuse(f"the function {primitive}")

    def _allows(self, bound: _Bindings) -> bool:
        if "slope" in bound:
            is_array = isinstance(self._result(bound["slope"]), np.ndarray)
            return is_array and self.is_whole[bound["x"]]
        if "high" in bound:
            return bool(self._code[bound["low"]].number <= self._code[bound["high"]].number)
        return True


def lay_out(domain: Shape, *shapes: Shape) -> list[Shape]:
    """The axes of a batch, of channels and of pixels, from the first of `shapes` that has them."""
    return next(filter(None, (group_axes(shape, domain) for shape in (*shapes, domain))))


def broadcast_shape(groups: list[Shape], extent: Shape) -> Shape:
    """For an operand of that batch, channels and pixels."""
    return tuple(
        size if extent[part] != 1 else 1 for part, group in enumerate(groups) for size in group
    )


@exports("Region")
def _region(op: Op) -> Tensor:
    if not op["plain"]:
        op.refuse("an expression with sums, or over a part of a tensor")
    domain, extents = op["domain"], op["extents"]
    whole = [extent == domain for extent in extents]
    shapes = [op.tensor(index).shape for index in range(len(whole)) if whole[index]]
    groups = lay_out(tuple(domain), *shapes, op.result_shape)
    shape = broadcast_shape(groups, domain)

    operands = []
    for index, extent in enumerate(extents):
        own = broadcast_shape(groups, extent)
        while not whole[index] and op.value(index).constant is not None and own[:1] == (1,):
            own = own[1:]
        operands.append(op.input(index, own))
    expression = _Expression(op, operands, whole)
    y = expression.number(expression.root)
    if expression.is_whole[expression.root]:
        assert isinstance(y, str | np.ndarray)
        return Tensor(y, shape)
    first = op.bottoms[0].tensor
    assert first is not None
    return Tensor(op.add("Expand", y, op.add("Shape", op.reshape(first, shape))), shape)


@exports("ReLU")
def _relu(op: Op) -> str:
    return op.add("Relu", op.x)


@exports("Linear")
def _linear(op: Op) -> Data:
    return op.affine(op.x, op["scale"], op["shift"])


@exports("Sum")
def _sum(op: Op) -> str:
    return op.add("Add", *map(op.affine, op.inputs_from(0), op["weights"]))


@exports("Dropout")
def _dropout(op: Op) -> str:
    op.refuse("a Dropout that drops values in testing")


@exports("Fill")
def _fill(op: Op) -> str:
    kind = "uniform" if op["uniform"] else "gaussian"
    op.refuse(f'a "{kind}" filler; only a constant can be exported')
