"""Turns the tensors of a PyTorch model, in a safetensors file, into a .caffemodel."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._errors import FileError
from .._optional import need
from .._sources import read_net
from .._wrappers._blob import Array
from .._wrappers._net import Net
from ..proto import caffe_pb2

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_floats(path: Path) -> dict[str, Array]:
    """The tensors of real numbers, as float32. Others, such as counters, are left out."""
    safetensors = need("safetensors", "safetensors", "Converting PyTorch's weights")
    try:
        entries = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is not a whole safetensors file: {error}") from None
    tensors = {}
    for name, entry in entries:
        if entry["dtype"] in _FLOATS:
            values = np.frombuffer(entry["data"], _FLOATS[entry["dtype"]]).reshape(entry["shape"])
            if entry["dtype"] == "BF16":  # NumPy lacks the type, which is an fp32's upper 16 bits.
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[name] = values.astype(np.float32, copy=False)
    return tensors


def _tensor_names(definition: caffe_pb2.NetParameter) -> Iterator[tuple[str, list[str]]]:
    """For each layer, those of its blobs. A Scale has the weights of the BatchNorm before it."""
    before = caffe_pb2.LayerParameter()
    for layer in definition.layer:
        module = before.name if (before.type, layer.type) == ("BatchNorm", "Scale") else layer.name
        parts = ("running_mean", "running_var") if layer.type == "BatchNorm" else ("weight", "bias")
        yield layer.name, [f"{module}.{part}" for part in parts]
        before = layer


def convert(tensors: dict[str, Array], deploy: Path, output: Path) -> None:
    """The layers of `deploy` are named as the modules. The result takes BGR in place of RGB."""
    tensors = dict(tensors)
    net = Net(deploy, caffe_pb2.TEST)
    for layer, names in _tensor_names(read_net(deploy)):
        for blob, name in zip(net.params.get(layer, ()), names, strict=False):
            if name not in tensors:
                raise FileError(f'{deploy}: layer "{layer}" needs {name}, which the weights lack')
            values = tensors.pop(name)
            if values.shape != tuple(blob.shape):
                raise FileError(
                    f'{deploy}: layer "{layer}" needs the shape {tuple(blob.shape)}, but {name} '
                    f"has {values.shape}"
                )
            blob.data[...] = values
        if net.layer_dict[layer].type == "BatchNorm":
            net.params[layer][2].data[...] = 1  # The divisor of the other two.
    if tensors:
        raise FileError(f"{deploy} has no layer for the tensor {next(iter(tensors))}")
    _swap_red_and_blue(net, deploy)
    net.save(output)


def _swap_red_and_blue(net: Net, deploy: Path) -> None:
    images = net.inputs[0]
    if net.blobs[images].channels != 3:
        return
    reader = next(name for name, bottoms in net.bottom_names.items() if images in bottoms)
    if net.layer_dict[reader].type != "Convolution" or net.params[reader][0].channels != 3:
        raise FileError(f"{deploy} must begin with one convolution of all three colours")
    weights = net.params[reader][0].data
    weights[...] = weights[:, ::-1].copy()
