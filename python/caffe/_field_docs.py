"""The help of `caffe.layers.Type`, from the schema and its comments."""

import functools
import textwrap
from typing import Any

from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from .proto import caffe_pb2

_TYPES = descriptor_pb2.FieldDescriptorProto.DESCRIPTOR.enum_types_by_name["Type"].values_by_number


@functools.cache
def _comments() -> dict[tuple[str, str], str]:
    """By the names of a message and of its field."""
    schema = caffe_pb2._built.file[0]
    messages = descriptor_pb2.FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER
    fields = descriptor_pb2.DescriptorProto.FIELD_FIELD_NUMBER
    comments = {}
    for place in schema.source_code_info.location:
        if (
            place.leading_comments
            and len(place.path) == 4
            and place.path[::2] == [messages, fields]
        ):
            message = schema.message_type[place.path[1]]
            comments[message.name, message.field[place.path[3]].name] = place.leading_comments
    return comments


def _signature(field: FieldDescriptor, value: Any) -> str:
    """`value` is the field's in an empty message."""
    if field.enum_type is not None:
        kind = " | ".join(field.enum_type.values_by_name)
    elif field.message_type is not None:
        kind = f"dict, a {field.message_type.name}"
    else:
        kind = _TYPES[field.type].name.removeprefix("TYPE_").lower()
    if hasattr(value, "extend"):
        return f"{field.name}: one or more of {kind}"
    if not field.has_default_value:
        return f"{field.name}: {kind}"
    if field.enum_type is not None:
        return f"{field.name}: {kind} = {field.enum_type.values_by_number[value].name}"
    return f"{field.name}: {kind} = " + (f"{value:g}" if isinstance(value, float) else repr(value))


@functools.cache
def layer_help(type_name: str, settings: Descriptor | None) -> str:
    """`settings` is the message of the type's own `*_param`, if it has one."""
    lines = [f"Describes a layer of the type {type_name}; see help(caffe.layers).", ""]
    if settings is None:
        return "\n".join([*lines, "Its fields are those of LayerParameter."])
    lines.append(f"Beside those of LayerParameter, it has the fields of {settings.name}:")
    empty = getattr(caffe_pb2, settings.name)()
    for field in settings.fields:
        lines.append(f"  {_signature(field, getattr(empty, field.name))}")
        comment = " ".join(_comments().get((settings.name, field.name), "").split())
        lines += textwrap.wrap(comment, 92, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
