"""Convolutions and inner products."""

import math

import numpy as np

from .free_sizes import product
from .normalizing_ops import absorb_scale
from .op import Data, Op, Tensor, exports


def _convolve(op: Op, kind: str, x: Data, *weights: Data, group: int) -> str:
    """Without spatial axes, the operands must have one of size 1."""
    if not op["kernel"]:
        return op.add(kind, x, *weights, group=group, kernel_shape=[1])
    window = {"strides": op["stride"], "pads": op["pad"] * 2, "dilations": op["dilation"]}
    return op.add(kind, x, *weights, group=group, kernel_shape=op["kernel"], **window)


@exports("Convolution", "ConvolutionDataGrad")
def _convolution(op: Op) -> Tensor:
    op.fixed(op.shape[1:])
    extra = () if op["kernel"] else (1,)
    x, filters = (op.input(index, op.value(index).shape + extra) for index in (0, 1))
    kind, bias = "Conv", op.inputs_from(2)
    if op.name != "Convolution":
        after = absorb_scale(op, only_bias=True)
        kind, bias = "ConvTranspose", after.inputs_from(1) if after else []
    y = _convolve(op, kind, x, filters, *bias, group=op["groups"])
    return Tensor(y, op.result_shape + extra)


@exports("Im2col")
def _im2col(op: Op) -> Tensor:
    """Each channel gets one filter for each place in the window, which picks that place."""
    kernel = op["kernel"]
    axis = len(op.shape) - len(kernel) - 1
    batch, (channels, *image) = product(op.shape[:axis]), op.fixed(op.shape[axis:])
    filters = np.tile(np.eye(math.prod(kernel)), (channels, 1)).reshape(-1, 1, *kernel)
    y = _convolve(op, "Conv", op.input(0, (batch, channels, *image)), filters, group=channels)
    return Tensor(y, (batch, *op.result_shape[axis:]))


@exports("InnerProduct")
def _inner_product(op: Op) -> Tensor:
    tokens = op.tensor(0)
    if len(tokens.shape) < 3 or tokens.shape[-1] != op.shape[-1] or op.value(1).constant is None:
        y = op.add("Gemm", *op.inputs_from(0), transB=int(not op["transposed"]))
        return Tensor(y, op.result_shape)
    weights = np.asarray(op.input(1))
    y = op.add("MatMul", tokens.data, weights if op["transposed"] else weights.T)
    if op.has(2):
        y = op.add("Add", y, op.input(2))
    return Tensor(y, (*tokens.shape[:-1], op.result_shape[-1]))


@exports("MatMul")
def _matmul(op: Op) -> str:
    def factor(index: int) -> Data:
        *batch, rows, columns = range(len(op.value(index).shape))
        x = op.input(index)
        return (
            op.add("Transpose", x, perm=[*batch, columns, rows]) if op["transposed"][index] else x
        )

    return op.add("MatMul", factor(0), factor(1))
