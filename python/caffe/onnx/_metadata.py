"""A model's labels and preprocessing, as JSON in its `metadata_props`."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf import json_format

from ..proto.caffe_pb2 import LayerParameter

_LABELS, _PREPROCESSING, _MEAN = "caffe.labels", "caffe.preprocessing", "caffe.mean_file"
_FORMULA = "(pixel - mean_value) * scale / std_value, for pixels from 0 to 255"
_SIZES = ("new_height", "new_width")


class Metadata(NamedTuple):
    labels: list[str]
    reader: LayerParameter | None
    #: The contents of the reader's mean file, whose name it lacks.
    mean: bytes


def _in_order_of_input(fields: dict[str, Any], rgb: bool) -> dict[str, Any]:
    """A transform_param's values are always for BGR."""
    listed = {name: fields[name][::-1] for name in ("mean_value", "std_value") if name in fields}
    return fields | listed if rgb else fields


def describe(reader: LayerParameter) -> dict[str, Any]:
    colour, rgb = reader.image_data_param.is_color, reader.input_param.rgb
    fields = json_format.MessageToDict(reader.transform_param, preserving_proto_field_name=True)
    if reader.image_data_param.new_height:
        fields |= {name: getattr(reader.image_data_param, name) for name in _SIZES}
    if "mean_file" in fields:
        fields["mean_file"] = _MEAN
    channels = ("RGB" if rgb else "BGR") if colour else "gray"
    return {"layout": "NCHW", "channels": channels, **_in_order_of_input(fields, rgb)}


def write(model: onnx.ModelProto, labels: Sequence[str], reader: LayerParameter | None) -> None:
    entries = {_LABELS: json.dumps(list(labels))} if labels else {}
    if reader is not None:
        entries[_PREPROCESSING] = json.dumps(describe(reader) | {"formula": _FORMULA})
        if mean := reader.transform_param.mean_file:
            entries[_MEAN] = base64.b64encode(Path(mean).read_bytes()).decode()
    onnx.helper.set_model_props(model, entries)


def read(model: onnx.ModelProto) -> Metadata:
    """Raises ValueError if an entry is not as `write` makes it."""
    entries = {entry.key: entry.value for entry in model.metadata_props}
    labels = json.loads(entries.get(_LABELS, "[]"))
    if not isinstance(labels, list) or not all(
        isinstance(x, str) and "\n" not in x for x in labels
    ):
        raise ValueError(f"{_LABELS} is not a list of one-line names")
    if _PREPROCESSING not in entries:
        return Metadata(labels, None, b"")
    try:
        fields = dict(json.loads(entries[_PREPROCESSING]))
        rgb = fields.pop("channels") == "RGB"
        sizes = {name: fields.pop(name) for name in _SIZES if name in fields}
        own = {name: x for name, x in fields.items() if name not in ("formula", "layout")}
        settings = {"transform_param": _in_order_of_input(own, rgb), "image_data_param": sizes}
        reader = json_format.ParseDict(settings, LayerParameter(input_param={"rgb": rgb}))
        mean = base64.b64decode(entries[_MEAN]) if reader.transform_param.mean_file else b""
    except (LookupError, TypeError, json_format.ParseError) as error:
        raise ValueError(f"{_PREPROCESSING} cannot be read: {error}") from None
    reader.transform_param.ClearField("mean_file")  # A model must not name a user's file.
    return Metadata(labels, reader, mean)
