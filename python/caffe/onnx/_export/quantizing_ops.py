"""Rounding to 8 bits, as pairs of QuantizeLinear and DequantizeLinear."""

import numpy as np

from ..._quantize.storage import encode
from .op import Op, exports


@exports("Quantize")
def _quantize(op: Op) -> str:
    grid = op["scale"], np.array(op["zero_point"], np.uint8)
    return op.add("DequantizeLinear", op.add("QuantizeLinear", op.x, *grid), *grid)


@exports("QuantizeWeights")
def _quantize_weights(op: Op) -> str:
    """Without VNNI, runtimes' sums of signed weights saturate unless those have at most 7 bits."""
    if op.graph.opset < 13:
        op.refuse("a scale for each output before opset 13")
    codes, scales = encode(np.asarray(op.x), op["bits"], op["scales"])
    if op["bits"] < 8:
        return op.add("DequantizeLinear", codes, scales, np.zeros(len(scales), np.int8), axis=0)
    middle = np.full(len(scales), 128, np.uint8)
    return op.add("DequantizeLinear", codes.view(np.uint8) ^ middle[0], scales, middle, axis=0)
