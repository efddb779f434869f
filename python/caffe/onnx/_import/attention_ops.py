"""Products of two blobs, and the attention that they often spell out."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import arithmetic, moves
from .constants import evaluate
from .draft import Blob
from .node import Node, Value, imports
from .patterns import match

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVES = (*_RESHAPES, "Gather", "Slice", "Split", "Transpose")
# From batch x heads x tokens x channels to the order of a layer's tokens, and back.
_BY_TOKEN = (0, 2, 1, 3)


def matmul(node: Node, a: Value, b: Value, transposed: tuple[bool, bool] = (False, False)) -> Blob:
    if node.draft.portable:
        node.refuse("this product among BVLC's layers, which lack MatMul")
    factors, shapes = [], []
    for value, stretched, swap in zip((a, b), (0, 1), transposed, strict=True):
        x = value if isinstance(value, Blob) else moves.parameter(node, value, node.has_parameter())
        if x.ndim == 1:
            x = moves.reshape(node, x, np.insert(x.shape, stretched, 1).tolist())
        factors.append(x)
        *batch, rows, columns = x.shape
        shapes.append((batch, (columns, rows) if swap else (rows, columns)))
    (first, (rows, depth)), (second, (other_depth, columns)) = shapes
    if depth != other_depth:
        raise ValueError(f"a row of {depth} meets a column of {other_depth}")
    outer = np.broadcast_shapes(tuple(first), tuple(second))
    swapped = itertools.compress(("transpose_a", "transpose_b"), transposed)
    fields: dict[str, Any] = dict.fromkeys(swapped, True)
    y = node.add("MatMul", *factors, top=(*outer, rows, columns), **fields)
    return moves.reshape(node, y, [*outer, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)])


def _unscaled(node: Node, name: str) -> tuple[str, float]:
    """The value of which this one is a multiple, and the factor."""
    for pattern, exponent in (("Mul(x, factor)", 1), ("Mul(factor, x)", 1), ("Div(x, factor)", -1)):
        if bound := match(node, pattern, name):
            factor = node.values[bound["factor"][0]]
            if not isinstance(factor, Blob) and factor.size == 1 and factor.item() != 0:
                source, earlier = _unscaled(node, bound["x"][0])
                return source, earlier * factor.item() ** exponent
    return name, 1


class _Origin(NamedTuple):
    """A value is `factor` times the elements of `source` at `places`, in its flat order."""

    source: Blob
    places: NDArray[Any]
    factor: float


def _origin(node: Node, name: str) -> _Origin:
    shape = node.values[name].shape
    name, factor = _unscaled(node, name)
    value, maker = node.values[name], node.maker(name)
    assert isinstance(value, Blob)
    if maker is None or maker.proto.op_type not in _MOVES:
        return _Origin(value, np.arange(math.prod(shape), dtype=np.int32).reshape(shape), factor)
    proto = maker.proto
    source, places, earlier = _origin(node, proto.input[0])
    if proto.op_type == "Transpose":
        places = places.transpose(maker.get("perm"))
    elif proto.op_type not in _RESHAPES:
        inputs = {each: node.values[each] for each in proto.input if each} | {
            proto.input[0]: places
        }
        results = evaluate(Node(proto, inputs, node.draft, node.opset), {"": node.opset})
        places = results[[node.values.get(each) for each in proto.output].index(value)]
    return _Origin(source, places.reshape(shape), factor * earlier)


def _joined(node: Node, x: Blob, order: tuple[int, ...]) -> Blob:
    y = moves.transpose(node, x, order)
    return moves.reshape(node, y, (*y.shape[:2], math.prod(y.shape[2:])), rest=1)


def _bottoms(
    node: Node, names: list[str], orders: list[tuple[int, ...]]
) -> tuple[list[Blob], float]:
    """For queries, keys and values that `orders` turn into tokens. Also a factor on the scores."""
    origins = [_origin(node, name) for name in names]
    places = [x.places.transpose(order) for x, order in zip(origins, orders, strict=True)]
    places = [each.reshape(*each.shape[:2], -1) for each in places]

    def as_it_is(source: Blob, tokens: NDArray[Any]) -> Blob | None:
        fits = source.shape[:1] == tokens.shape[:1] and math.prod(source.shape) == tokens.size
        if not fits or not np.array_equal(tokens.ravel(), np.arange(tokens.size)):
            return None
        return moves.reshape(node, source, tokens.shape, rest=1)

    factor = origins[0].factor * origins[1].factor
    if origins[2].factor == 1:
        is_shared = len({(x.source, y.shape) for x, y in zip(origins, places, strict=True)}) == 1
        if is_shared and (packed := as_it_is(origins[0].source, np.concatenate(places, axis=2))):
            return [packed], factor
        own = [as_it_is(x.source, y) for x, y in zip(origins, places, strict=True)]
        if all(own):
            return list(filter(None, own)), factor
    blobs = [value for name in names if isinstance(value := node.values[name], Blob)]
    return [_joined(node, x, order) for x, order in zip(blobs, orders, strict=True)], 1


def _bias(node: Node, terms: list[Value], like: Blob, learns: bool) -> Blob:
    """The sum of the terms. A constant that repeats along the batch is stored once."""
    constants = [term for term in terms if not isinstance(term, Blob)]
    blobs = [moves.with_rank(node, term, 4) for term in terms if isinstance(term, Blob)]
    if constants:
        total = np.array(sum(constants), ndmin=4)
        periods = (size for size in range(1, len(total) + 1) if len(total) % size == 0)
        period = next(size for size in periods if (total[size:] == total[:-size]).all())
        bias = moves.parameter(node, total[:period], learns)
        if period > 1:
            bias = node.add("Tile", bias, like, top=total.shape, axis=0)
        blobs.append(bias)
    return arithmetic.eltwise(node, "SUM", *blobs) if len(blobs) > 1 else blobs[0]


def _attend(
    node: Node, bottoms: list[Blob], heads: int, scale: float, terms: list[Value], learns: bool
) -> Blob:
    parts = 3 // len(bottoms)
    top = (*bottoms[0].shape[:2], bottoms[-1].shape[2] // parts)
    is_usual = math.isclose(scale**-2, bottoms[0].shape[2] / parts / heads, rel_tol=1e-5)
    biases = [_bias(node, terms, bottoms[0], learns)] if terms else []
    fields: dict[str, Any] = {} if is_usual and scale > 0 else {"scale": scale}
    return node.add("Attention", *bottoms, *biases, top=top, heads=heads, **fields)


def _by_head(node: Node, y: Blob, heads: int) -> Blob:
    shape = (*y.shape[:2], heads, y.shape[2] // heads)
    return moves.transpose(node, moves.reshape(node, y, shape, rest=1), _BY_TOKEN)


def _scores(node: Node, name: str) -> tuple[Node, float, list[Node]] | None:
    """Their product of two blobs, the factor on that, and the nodes that then add something."""
    source, factor = _unscaled(node, name)
    maker = node.maker(source)
    if maker and maker.proto.op_type == "MatMul" and len(maker.blobs) == 2:
        return maker, factor, []
    if maker and maker.proto.op_type == "Add" and factor == 1:
        for product, term in (maker.proto.input, maker.proto.input[::-1]):
            if found := _scores(node, product):
                return *found[:2], [*found[2], maker.with_inputs(term)]
    return None


def find_attention(node: Node) -> Blob | None:
    """For a MatMul of two blobs."""
    weights = node.proto.input[0]
    bound = match(node, "Softmax(x)", weights)
    bound = bound or match(node, "Where(IsNaN(Softmax(x)), 0, Softmax(x))", weights)
    softmax = node.maker(bound["Softmax"][0]) if bound else None
    found = _scores(node, softmax.proto.input[0]) if softmax else None
    if node.draft.portable or softmax is None or found is None:
        return None
    product, scale, sums = found
    parts, rank = [*product.blobs, node.blobs[1]], softmax.x.ndim
    if softmax.get("axis", -1 if node.opset >= 13 else 1) % rank != rank - 1 or rank not in (3, 4):
        return None
    if {x.shape[:-2] for x in parts} != {softmax.x.shape[:-2]}:
        return None
    heads = parts[0].shape[1] if rank == 4 else 1
    orders: list[tuple[int, ...]] = (
        [_BY_TOKEN, (0, 3, 1, 2), _BY_TOKEN] if rank == 4 else [(0, 1, 2), (0, 2, 1), (0, 1, 2)]
    )
    bottoms, factor = _bottoms(node, [*product.proto.input, node.proto.input[1]], orders)
    terms = [each.input(0) for each in sums]
    if rank == 3:
        shapes = [(*term.shape[:-2], 1, *term.shape[-2:]) for term in terms]
        terms = [
            moves.reshape(node, term, shape) if isinstance(term, Blob) else term.reshape(shape)
            for term, shape in zip(terms, shapes, strict=True)
        ]
    y = _attend(node, bottoms, heads, scale * factor, terms, any(x.has_parameter() for x in sums))
    return _by_head(node, y, heads) if rank == 4 else y


@imports("Attention")
def _attention(node: Node) -> Blob:
    if node.draft.portable or len(node.blobs) < 3 or not isinstance(node.input(2), Blob):
        node.refuse("attention among BVLC's layers, or over constants")
    queries, keys, _ = bottoms = [node.x, *node.blobs[1:3]]
    heads = node.get("q_num_heads", queries.shape[1])
    if heads != node.get("kv_num_heads", keys.shape[1]):
        node.refuse("fewer heads for the keys than for the queries")
    known = {"q_num_heads", "kv_num_heads", "scale", "is_causal", "softmax_precision"}
    if any(map(node.has, range(4, 8))) or any(x.name not in known for x in node.proto.attribute):
        node.refuse("a cache of keys, a soft cap or a sliding window")
    scale = node.get("scale", (queries.shape[-1] // (heads if queries.ndim == 3 else 1)) ** -0.5)
    terms: list[Value] = []
    if node.get("is_causal"):
        terms.append(np.triu(np.full((queries.shape[-2], keys.shape[-2]), -np.inf), 1))
    if node.has(3):
        mask = node.input(3)
        if isinstance(mask, Blob) and node.maker(node.proto.input[3]) is not None:
            node.refuse("a mask that is computed from the data, which may hold truth values")
        if mask.shape[-1] != keys.shape[-2]:
            node.refuse("a mask that is shorter than the keys")
        is_bool = not isinstance(mask, Blob) and mask.dtype == bool
        terms.append(np.where(np.asarray(mask), 0, -np.inf) if is_bool else mask)
    if queries.ndim == 3:
        return _attend(node, bottoms, heads, scale, terms, node.has_parameter())
    bottoms, factor = _bottoms(node, list(node.proto.input[:3]), [_BY_TOKEN] * 3)
    y = _attend(node, bottoms, heads, scale * factor, terms, node.has_parameter())
    return _by_head(node, y, heads)


@imports("Einsum")
def _einsum(node: Node) -> Blob:
    """Of two operands, with an explicit result and no axis that only one of them sums over."""
    operands, _, result = node.get("equation").replace(" ", "").partition("->")
    a, _, b = operands.partition(",")
    letters = [a, b, result]
    if len(node.inputs) != 2 or not all(x.isalpha() and len(set(x)) == len(x) for x in letters):
        node.refuse(f'the equation "{node.get("equation")}"')
    if not set(a) ^ set(b) <= set(result):
        node.refuse(f'the equation "{node.get("equation")}"')
    sizes = dict(zip(a + b, node.input(0).shape + node.input(1).shape, strict=True))
    batch, rows = ([x for x in result if x in a and (x in b) == both] for both in (True, False))
    columns, depth = [x for x in result if x not in a], [x for x in a if x not in result]
    factors: list[Value] = []
    for index, groups in enumerate(((rows, depth), (depth, columns))):
        x = node.input(index)
        order = [letters[index].index(c) for c in itertools.chain(batch, *groups)]
        shape = [sizes[c] for c in batch] + [math.prod(sizes[c] for c in run) for run in groups]
        if isinstance(x, Blob):
            factors.append(moves.reshape(node, moves.transpose(node, x, order), shape))
        else:
            factors.append(x.transpose(order).reshape(shape))
    made = batch + rows + columns
    y = moves.reshape(node, matmul(node, factors[0], factors[1]), [sizes[c] for c in made])
    return moves.transpose(node, y, [made.index(c) for c in result])
