"""Convolutions and matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import arithmetic, moves
from .attention_ops import find_attention, matmul
from .draft import Blob
from .node import Node, imports
from .quantizing_ops import keep_quantization
from .windows import absorb_padding, read_steps, read_windows, split_padding, window_fields


def _learning(
    node: Node, kind: str, x: Blob, top: Sequence[int], weights: list[NDArray[Any]], **fields: Any
) -> Blob:
    """A layer with the weights of input 2, and maybe a bias. It can also be trained afresh."""
    if len(weights) == 1:
        fields["bias_term"] = False
    learned = [node.is_stored(index) for index in range(1, 1 + len(weights))]
    fields |= {"weights": weights, "learned": learned, "weight_filler": {"type": "msra"}}
    y = node.add(kind, x, top=top, **fields)

    layer, name = node.draft.layers[-1], node.proto.input[1]
    if kind != "Deconvolution":
        keep_quantization(node, layer, weights[0])
    # Exporters also store weights once because they happen to be equal, as new zeros are.
    owner = node.draft.owners.setdefault(name, layer)
    owned = node.draft.weights[owner.name]
    if owner is not layer and owner.type == kind and np.ptp(owned[0]):
        for index, (ours, theirs) in enumerate(
            zip(node.draft.weights[layer.name], owned, strict=False)
        ):
            if not learned[index] or not np.array_equal(ours, theirs):
                break
            for each in (owner, layer):
                spec = each.param[index] if index < len(each.param) else each.param.add()
                spec.name = f"{owner.name}.{('weight', 'bias')[index]}"
    return y


def _filters(node: Node) -> list[NDArray[Any]]:
    return [node.constant(index) for index in (1, 2) if index == 1 or node.has(index)]


def _require_channels(node: Node, channels: int) -> None:
    if node.x.shape[1] != channels:
        raise ValueError(f"filters for {channels} channels meet {node.x.shape[1]}")


def _groups(node: Node) -> dict[str, int]:
    return {} if node.get("group", 1) == 1 else {"group": node.get("group")}


@imports("Conv")
def _convolution(node: Node) -> Blob:
    weights = _filters(node)
    outputs, inputs, *kernel = weights[0].shape
    _require_channels(node, inputs * node.get("group", 1))
    x, axes = absorb_padding(node, read_windows(node, kernel))
    # Caffe pads both sides alike. So both get enough, in whole strides, and the excess is cut off.
    pads, excess, counts = [], [], []
    for axis in axes:
        used = (axis.count - 1) * axis.stride + axis.reach - axis.size - axis.before
        excess.append(-(-max(used - axis.before, 0) // axis.stride))
        pads.append(axis.before + excess[-1] * axis.stride)
        counts.append((axis.size + 2 * pads[-1] - axis.reach) // axis.stride + 1)
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    fields = window_fields(kernel, strides, pads, dilations) | _groups(node)
    top = (x.shape[0], outputs, *counts)
    y = _learning(node, "Convolution", x, top, weights, num_output=outputs, **fields)
    return moves.crop(node, y, excess, [axis.count for axis in axes])


@imports("ConvTranspose")
def _deconvolution(node: Node) -> Blob:
    x, weights = node.x, _filters(node)
    inputs, outputs, *kernel = weights[0].shape
    _require_channels(node, inputs)
    outputs *= node.get("group", 1)
    strides, dilations, given = read_steps(node, len(kernel))
    extra, wanted = node.get("output_padding", [0] * len(kernel)), node.get("output_shape")
    pads, starts, sizes, made = [], [], [], []
    for index, (before, after) in enumerate(given):
        stride, size = strides[index], x.shape[2 + index]
        whole = stride * (size - 1) + dilations[index] * (kernel[index] - 1) + 1
        if wanted or node.get("auto_pad", "").startswith("SAME"):
            target = wanted[index - len(kernel)] if wanted else size * stride
            before, after = split_padding(node, max(whole + extra[index] - target, 0))
            after = whole + extra[index] - target - before
        sizes.append(whole + extra[index] - before - after)
        # Beyond the last filter there is only the bias, which a pixel of zeros brings about.
        if (beyond := before + sizes[-1] - whole) > 0:
            pixels = -(-beyond // stride)
            x = moves.pad(node, x, [(0, 0)] * (2 + index) + [(0, pixels)])
            whole += pixels * stride
        pads.append(min(before, whole - before - sizes[-1]))
        starts.append(before - pads[-1])
        made.append(whole - 2 * pads[-1])
    fields = window_fields(kernel, strides, pads, dilations) | _groups(node)
    top = (x.shape[0], outputs, *made)
    y = _learning(node, "Deconvolution", x, top, weights, num_output=outputs, **fields)
    return moves.crop(node, y, starts, sizes)


def _inner_product(node: Node, matrix: NDArray[Any]) -> Blob:
    """`matrix` is outputs x inputs."""
    x, outputs = node.x, len(matrix)
    if x.shape[-1:] != matrix.shape[1:]:
        raise ValueError(f"a row of {x.shape[-1]} meets a matrix for {matrix.shape[1]}")
    fields: dict[str, Any] = {} if x.ndim == 2 else {"axis": x.ndim - 1}
    weights, addend = [matrix], None
    if node.has(2):
        addend, beta = node.input(2), node.get("beta", 1)
        if isinstance(addend, Blob):
            addend = arithmetic.power(node, addend, scale=beta)
        elif (addend := addend * beta).shape[:-1] in ((), (1,)):
            weights, addend = [matrix, np.broadcast_to(addend.ravel(), outputs)], None
    top = (*x.shape[:-1], outputs)
    y = _learning(node, "InnerProduct", x, top, weights, num_output=outputs, **fields)
    return y if addend is None else arithmetic.add(node, y, addend, node.is_stored(2))


@imports("Gemm")
def _gemm(node: Node) -> Blob:
    if node.get("transA") or isinstance(node.input(1), Blob) or not isinstance(node.input(0), Blob):
        transposed = bool(node.get("transA")), bool(node.get("transB"))
        y = matmul(node, node.input(0), node.input(1), transposed)
        y = arithmetic.power(node, y, scale=node.get("alpha", 1))
        if not node.has(2):
            return y
        addend, beta = node.input(2), node.get("beta", 1)
        if isinstance(addend, Blob):
            return arithmetic.add(node, y, arithmetic.power(node, addend, scale=beta))
        return arithmetic.add(node, y, addend * beta, node.is_stored(2))
    matrix = node.constant(1) if node.get("transB") else node.constant(1).T
    return _inner_product(node, matrix * node.get("alpha") if node.get("alpha", 1) != 1 else matrix)


@imports("MatMul")
def _matmul(node: Node) -> Blob:
    a, b = node.input(0), node.input(1)
    if isinstance(a, Blob) and not isinstance(b, Blob) and b.ndim == 2:
        return _inner_product(node, b.T)
    return (find_attention(node) if len(node.blobs) == 2 else None) or matmul(node, a, b)
