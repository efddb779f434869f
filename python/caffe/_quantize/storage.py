"""Weights in fewer bytes, and the folder that holds them."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray

from .. import _preprocessing
from .._files import as_lines, write_whole
from .._wrappers._blob import Array
from .._zoo.store import DEPLOY, LABELS, MEAN, WEIGHTS
from ..io import array_to_blobproto
from ..proto.caffe_pb2 import BlobProto, LayerParameter, NetParameter
from .model import Model


def encode(weights: Array, bits: int, given: Sequence[float]) -> tuple[NDArray[np.int8], Array]:
    """The codes and each output's scale, as a `weight_quantization` defines them."""
    rows, last = weights.reshape(len(weights), -1), 2 ** (bits - 1) - 1
    own = np.maximum(np.abs(rows).max(1) / np.float32(last), np.finfo(np.float32).tiny)
    scales = np.broadcast_to(np.asarray(given if len(given) else own, np.float32), len(rows))
    codes = np.clip(np.rint(rows / scales[:, None]), -last - 1, last)
    return codes.astype(np.int8).reshape(weights.shape), scales


def _stored(layer: LayerParameter, index: int, values: Array, halve: bool) -> BlobProto:
    blob = BlobProto(shape={"dim": values.shape})
    if index == 0 and layer.HasField("weight_quantization"):
        codes, scales = encode(
            values, layer.weight_quantization.bits, layer.weight_quantization.scale
        )
        blob.int8_data = codes.tobytes()
        blob.int8_scale.extend(scales.tolist())
    # Vectors take little room, and those of a BatchNorm span more than fp16's range.
    elif halve and np.squeeze(values).ndim > 1 and np.abs(values).max() <= np.finfo(np.float16).max:
        blob.raw_data_type, blob.raw_data = NetParameter.FLOAT16, values.astype("<f2").tobytes()
    else:
        blob.data.extend(values.ravel().tolist())
    return blob


def write_folder(
    folder: Path,
    name: str,
    model: Model,
    reader: LayerParameter | None,
    labels: Sequence[str],
    halve: bool,
) -> None:
    """The prototxt comes last, so a folder with one has everything."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = NetParameter(name=name)
    for layer in model.layers:
        if arrays := model.weights.get(layer.name):
            blobs = [_stored(layer, index, x, halve) for index, x in enumerate(arrays)]
            weights.layer.add(name=layer.name, type=layer.type, blobs=blobs)
    write_whole(folder / WEIGHTS, weights.SerializeToString())
    if labels:
        write_whole(folder / LABELS, as_lines(labels))
    definition = NetParameter(name=name, layer=model.layers)
    if reader is not None:
        reader = copy.deepcopy(reader)
        if reader.transform_param.mean_file:
            mean = array_to_blobproto(_preprocessing.read_mean(reader.transform_param)[None])
            write_whole(folder / MEAN, mean.SerializeToString())
            reader.transform_param.mean_file, definition.paths_relative_to_file = MEAN, True
        _preprocessing.attach(reader, next(x for x in definition.layer if x.type == "Input"))
    write_whole(folder / DEPLOY, text_format.MessageToString(definition, as_utf8=True).encode())
