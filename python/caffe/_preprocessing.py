"""How a trained net's images are prepared, as the settings of an ImageData layer."""

from pathlib import Path

from google.protobuf import text_format

from ._definitions import is_in_phase
from ._errors import Error, FileError
from ._sources import read_net
from ._wrappers._blob import Array
from .io import blobproto_to_array
from .proto import caffe_pb2

PRESETS = {
    "caffe": "mean_value: [104, 117, 123]",
    "torch": "mean_value: [103.53, 116.28, 123.675] std_value: [57.375, 57.12, 58.395]",
}
_RANDOM = ("mirror", "random_resized_crop", "color_jitter", "random_erasing")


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
    if text in PRESETS and height == width:
        reader.transform_param.crop_size = height
    return reader


def _of_training_net(path: Path) -> caffe_pb2.LayerParameter:
    for layer in read_net(path).layer:
        if layer.type in ("Data", "ImageData") and is_in_phase(layer, caffe_pb2.TEST):
            reader = caffe_pb2.LayerParameter(transform_param=layer.transform_param)
            reader.image_data_param.new_height = layer.image_data_param.new_height
            reader.image_data_param.new_width = layer.image_data_param.new_width
            return reader
    raise FileError(f"{path} has no Data or ImageData layer for TEST; give --transform")


def reader_for(
    source: str | Path, channels: int, height: int, width: int
) -> caffe_pb2.LayerParameter:
    """Without anything random, and with a size for images of any size.

    Args:
        source: A preset, the text of a `transform_param`, or the path of a training net.
    """
    if isinstance(source, Path):
        reader = _of_training_net(source)
    else:
        reader = _of_text(source, height, width)
    reader.image_data_param.is_color = channels == 3
    transform = reader.transform_param
    for field in (*_RANDOM, "force_color", "force_gray"):
        transform.ClearField(field)
    if transform.resize_shorter:
        transform.crop_size = transform.crop_size or min(height, width)
    elif not transform.resize_height and not reader.image_data_param.new_height:
        if transform.mean_file:
            transform.resize_height, transform.resize_width = read_mean(transform).shape[1:]
        elif transform.crop_size and not transform.pad:
            transform.resize_shorter = with_margin(transform.crop_size)
        else:
            transform.resize_height, transform.resize_width = height, width
    return reader
