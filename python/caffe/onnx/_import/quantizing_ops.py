"""QuantizeLinear and DequantizeLinear. Codes are blobs of whole numbers, which no net keeps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from ..._quantize.storage import encode
from ...proto import caffe_pb2
from . import arithmetic
from .draft import Blob
from .node import Node, imports


def _grid(node: Node) -> tuple[float, int]:
    """The scale and the zero point."""
    if node.constant(1).size != 1:
        node.refuse("several scales for the data")
    return float(node.constant(1).item()), int(node.constant(2).item()) if node.has(2) else 0


@imports("QuantizeLinear")
def _quantize(node: Node) -> Blob:
    scale, zero = _grid(node)
    declared = {0: "uint8", TensorProto.UINT8: "uint8", TensorProto.INT8: "int8"}
    codes = (
        node.constant(2).dtype.name if node.has(2) else declared.get(node.get("output_dtype", 0))
    )
    if codes not in declared.values() or node.draft.portable:
        node.refuse("it in BVLC Caffe" if node.draft.portable else "codes that are not of 8 bits")
    rounded = node.add("Quantize", node.x, scale=scale, zero_point=zero + 128 * (codes == "int8"))
    whole = node.add("Formula", rounded, expression=f"round(x / {scale!r}) + {zero}")
    node.draft.encoded[whole] = rounded, (scale, zero)
    return whole


@imports("DequantizeLinear")
def _dequantize(node: Node) -> Blob:
    scale, zero = _grid(node)
    rounded, grid = node.draft.encoded.get(node.x, (node.x, None))
    if grid == (scale, zero):
        return rounded
    return arithmetic.power(node, node.x, scale=scale, shift=-zero * scale)


def keep_quantization(node: Node, layer: caffe_pb2.LayerParameter, weights: NDArray[Any]) -> None:
    """Marks the layer of a product whose weights, input 2, were stored as int8 codes."""
    maker = node.draft.evaluated.get(node.proto.input[1])
    if maker is None or maker.op_type != "DequantizeLinear" or node.draft.portable:
        return
    given = np.ravel(np.asarray(node.values[maker.input[1]]))
    if given.size not in (1, len(weights)) or not (given >= np.finfo(np.float32).tiny).all():
        return
    for bits, scales in ((8, []), (7, []), (8, given.tolist())):
        codes, steps = encode(weights.astype(np.float32), bits, scales)
        if np.allclose((codes.T * steps).T, weights, rtol=1e-5, atol=0):
            layer.weight_quantization.bits = bits
            layer.weight_quantization.scale.extend(scales)
            return
