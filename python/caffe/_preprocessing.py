"""How a trained net's images are prepared, as the settings of an ImageData layer."""

import os
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format

from . import _core
from ._errors import Error
from ._wrappers._blob import Array
from .io import blobproto_to_array
from .proto import caffe_pb2

PRESETS = {
    "caffe": "mean_value: [104, 117, 123]",
    "torch": "mean_value: [103.53, 116.28, 123.675] std_value: [57.375, 57.12, 58.395]",
}


def with_margin(side: int) -> int:
    """The shorter side of an image from which a square is cropped: 256 for 224."""
    return round(side * 8 / 7)


def read_mean(transform: caffe_pb2.TransformationParameter) -> Array:
    """Its `mean_file`, as C x H x W."""
    mean = blobproto_to_array(
        caffe_pb2.BlobProto.FromString(Path(transform.mean_file).read_bytes())
    )
    return mean.reshape(mean.shape[-3:])


def _of_text(text: str, height: int, width: int) -> caffe_pb2.LayerParameter:
    reader = caffe_pb2.LayerParameter()
    try:
        text_format.Parse(PRESETS.get(text, text), reader.transform_param)
    except text_format.ParseError as error:
        raise Error(
            f'--transform is "{text}"; give {", ".join(PRESETS)}, or the fields of a '
            f"transform_param ({error})"
        ) from None
    reader.input_param.rgb = text == "torch"
    if text in PRESETS and height == width:
        reader.transform_param.crop_size = height
    return reader


def reader_for(
    definition: caffe_pb2.NetParameter, file: Path, shape: Sequence[int], text: str | None = None
) -> caffe_pb2.LayerParameter | None:
    """Without anything random, and with a size for images of any size. None if nothing says how.

    Args:
        shape: The input's channels, height and width.
        text: A preset or the fields of a `transform_param`, in place of the net's own.
    """
    channels, height, width = shape
    if text is None:
        settings = _core.find_preprocessing(definition.SerializeToString(), os.fsencode(file))
    else:
        settings = _of_text(text, height, width).SerializeToString()
    if settings is None:
        return None
    return caffe_pb2.LayerParameter.FromString(
        _core.for_any_picture(settings, channels, height, width)
    )


def attach(reader: caffe_pb2.LayerParameter, layer: caffe_pb2.LayerParameter) -> None:
    """Makes an Input layer say how its pictures are prepared."""
    layer.transform_param.CopyFrom(reader.transform_param)
    layer.ClearField("image_data_param")
    if (images := reader.image_data_param).new_height:
        layer.image_data_param.new_height = images.new_height
        layer.image_data_param.new_width = images.new_width
    if reader.input_param.rgb:
        layer.input_param.rgb = True
