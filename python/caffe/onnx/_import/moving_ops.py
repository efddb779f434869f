"""Ops that rearrange, cut and join."""

import itertools
import math

import numpy as np
import onnx

from . import arithmetic, moves
from .draft import Blob
from .node import FLOATS, Node, Value, imports


@imports("Identity")
def _identity(node: Node) -> Blob:
    return node.x


@imports("Cast")
def _cast(node: Node) -> Blob:
    if node.get("to") not in FLOATS:
        node.refuse(f"a cast to {onnx.TensorProto.DataType.Name(node.get('to'))}")
    return node.x


@imports("CastLike")
def _cast_like(node: Node) -> Value:
    value, like = node.input(0), node.input(1)
    if (
        not isinstance(like, Blob)
        and onnx.helper.np_dtype_to_tensor_dtype(like.dtype) not in FLOATS
    ):
        node.refuse(f"a cast to {like.dtype}")
    return value if isinstance(value, Blob) else value.astype(np.float32)


@imports("Reshape")
def _reshape(node: Node) -> Blob:
    x, wanted = node.x, node.get("shape", index=1)
    sizes = [size or x.shape[axis] for axis, size in enumerate(wanted)]
    shape = np.broadcast_to(0, x.shape).reshape(sizes).shape
    rest = wanted.index(-1) if -1 in wanted else None
    # x.view(-1, features) is the usual way to flatten.
    is_flatten = len(shape) == 2 and shape[0] == x.shape[0]
    return moves.reshape(node, x, shape, None if is_flatten else rest)


@imports("Flatten")
def _flatten(node: Node) -> Blob:
    shape, axis = node.x.shape, node.get("axis", 1)
    return moves.reshape(node, node.x, (math.prod(shape[:axis]), math.prod(shape[axis:])))


@imports("Squeeze", "Unsqueeze")
def _squeeze(node: Node) -> Blob:
    axes = node.get("axes", index=1)
    change = np.squeeze if node.proto.op_type == "Squeeze" else np.expand_dims
    like = change(np.broadcast_to(0, node.x.shape), axes and tuple(axes))
    return moves.reshape(node, node.x, like.shape)


@imports("Transpose")
def _transpose(node: Node) -> Blob:
    return moves.transpose(node, node.x, node.get("perm", range(node.x.ndim)[::-1]))


@imports("DepthToSpace")
def _depth_to_space(node: Node) -> Blob:
    (batch, channels, height, width), block = node.x.shape, node.get("blocksize")
    channels //= block * block
    if node.get("mode") == "CRD":
        depth, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    else:
        depth, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    y = moves.transpose(node, moves.reshape(node, node.x, (batch, *depth, height, width)), order)
    return moves.reshape(node, y, (batch, channels, height * block, width * block))


@imports("SpaceToDepth")
def _space_to_depth(node: Node) -> Blob:
    (batch, channels, height, width), block = node.x.shape, node.get("blocksize")
    height, width = height // block, width // block
    x = moves.reshape(node, node.x, (batch, channels, height, block, width, block))
    order = (0, 1, 3, 5, 2, 4) if node.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    y = moves.transpose(node, x, order)
    return moves.reshape(node, y, (batch, channels * block * block, height, width))


@imports("Concat")
def _concat(node: Node) -> Blob:
    like = node.blobs[0]
    axis, parts = moves.axis_of(like, node.get("axis")), []
    for value in map(node.input, range(len(node.inputs))):
        if isinstance(value, Blob):
            parts.append(value)
        elif value.size:
            zeros = moves.tile(node, moves.filled(node, like, axis, 0), axis, value.shape[axis])
            learns = node.has_parameter()
            parts.append(arithmetic.add(node, zeros, value, learns) if value.any() else zeros)
    return moves.concat(node, parts, axis)


@imports("Split")
def _split(node: Node) -> list[Blob]:
    axis, count = moves.axis_of(node.x, node.get("axis", 0)), len(node.proto.output)
    sizes = node.get("split", [-(-node.x.shape[axis] // count)] * count, index=1)
    return moves.split(node, node.x, axis, list(itertools.accumulate(sizes[:-1])))


@imports("Slice")
def _slice(node: Node) -> Blob:
    x, starts, ends = node.x, node.get("starts", index=1), node.get("ends", index=2)
    axes = node.get("axes", range(len(starts)), index=3)
    steps = node.get("steps", [1] * len(starts), index=4)
    for axis, *cut in zip(axes, starts, ends, steps, strict=True):
        x = moves.take(node, x, moves.axis_of(x, axis), range(x.shape[axis])[slice(*cut)])
    return x


@imports("Gather")
def _gather(node: Node) -> Blob:
    x, indices = node.x, node.constant(1)
    axis = moves.axis_of(x, node.get("axis", 0))
    y = moves.take(node, x, axis, np.arange(x.shape[axis])[indices.ravel()].tolist())
    return moves.reshape(node, y, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@imports("Tile")
def _tile(node: Node) -> Blob:
    x = node.x
    for axis, copies in enumerate(node.constant(1).tolist()):
        x = moves.tile(node, x, axis, copies)
    return x


@imports("Expand")
def _expand(node: Node) -> Blob:
    return moves.expand(node, node.x, np.broadcast_shapes(node.x.shape, node.constant(1).tolist()))


@imports("Pad")
def _pad(node: Node) -> Blob:
    x, amounts = node.x, node.get("pads", index=1)
    axes, pads = node.get("axes", range(x.ndim), index=3), [(0, 0)] * x.ndim
    for index, axis in enumerate(axes):
        pads[axis] = amounts[index], amounts[index + len(axes)]
    mode, value = node.get("mode", "constant"), node.number("value", 0, index=2)
    y = moves.pad(node, x, pads, mode, value)
    only_images = pads[:2] == [(0, 0)] * 2 and min(amounts) >= 0
    if mode == "constant" and value == 0 and only_images and y != x:
        node.draft.zero_padded[y] = x, pads[2:]
    return y
