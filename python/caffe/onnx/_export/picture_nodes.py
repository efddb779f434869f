"""A model's preprocessing as nodes, from N x H x W x C bytes of any size."""

from typing import Any

import numpy as np
from onnx import TensorProto

from ..._preprocessing import read_mean
from ...proto.caffe_pb2 import LayerParameter
from .._conversion import ConversionError
from .graph import Graph, Operand

_KNOWN_FIELDS = (
    *("crop_size", "mean_file", "mean_value", "resize_height", "resize_shorter", "resize_width"),
    *("scale", "std_value"),
)


def prepare_pictures(graph: Graph, name: str, reader: LayerParameter, shape: list[int]) -> str:
    """Resizing and cropping are two matrix products, since Resize antialiases only from opset 18.

    Args:
        shape: The result's channels, height and width.
    """

    def add(kind: str, *operands: Operand, **attributes: Any) -> str:
        return graph.add("preprocess", kind, operands, 1, **attributes)[0]

    p, images = reader.transform_param, reader.image_data_param
    unknown = [field.name for field, _ in p.ListFields() if field.name not in _KNOWN_FIELDS]
    if images.new_height and (p.resize_shorter or p.resize_height):
        unknown.append("new_height before another resizing")
    if unknown:
        raise ConversionError(f"the preprocessing has {', '.join(unknown)}, which nodes cannot do")

    x = add("Transpose", add("Cast", name, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    whole = add("Cast", add("Shape", name), to=TensorProto.FLOAT)
    sizes = [add("Gather", whole, np.array(axis)) for axis in (1, 2)]
    fixed = (p.resize_height or images.new_height, p.resize_width or images.new_width)
    for axis, (size, results) in enumerate(zip(sizes, shape[1:], strict=True)):
        scaled: Operand = fixed[axis]
        if p.resize_shorter:
            scaled = add(
                "Floor", add("Div", add("Mul", size, p.resize_shorter), add("Min", *sizes))
            )
        step = add("Div", size, scaled)
        corner = add("Floor", add("Div", add("Sub", scaled, results), 2))
        centres = add("Mul", add("Add", corner, np.arange(results)[:, None] + 0.5), step)
        distances = add("Abs", add("Sub", add("Range", 0.5, size, 1), centres))
        reach = 1 if images.new_height else add("Max", step, 1)
        weights = add("Relu", add("Sub", reach, distances))
        weights = add("Div", weights, add("ReduceSum", weights, [1]))
        x = add("MatMul", x, add("Transpose", weights)) if axis else add("MatMul", weights, x)
    if images.new_height:
        x = add("Round", x)

    mean = np.reshape(p.mean_value or [0], (-1, 1, 1)).astype(np.float32)
    if p.mean_file:
        mean = read_mean(p)
        top, left = (np.subtract(mean.shape, shape) // 2)[1:]
        mean = mean[:, top : top + shape[1], left : left + shape[2]]
    factor = p.scale / np.reshape(p.std_value or [1], (-1, 1, 1))
    if reader.input_param.rgb:
        mean, factor = mean[::-1], factor[::-1]
    elif shape[0] == 3:
        x = add("Gather", x, [2, 1, 0], axis=1)
    return add("Mul", add("Sub", x, mean), factor)
