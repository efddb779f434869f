"""Where a net or a solver is defined: in a file, a text, a message, a dict or a NetSpec."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from google.protobuf.message import Message

from . import _core
from .net_spec import NetSpec, assign_proto
from .proto import caffe_pb2

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Source: TypeAlias = Path | Message | Mapping[str, Any] | NetSpec

# What a prototxt has and a path lacks: a line break, or after its first name a brace, a value that
# is quoted or follows a blank, or a value and another field.
_PROTOTXT = re.compile(r"""\n|^\s*\w+\s*(\{|:\s*["'\[{<]|:\s+\S|:[-+\w.]+[\s,;]+\w+\s*[:{])""")


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _is_text(source: str, schema: str) -> bool:
    starts_with_field = re.match(r"\s*(\w+)\s*[:<]", source)
    fields = getattr(caffe_pb2, schema).DESCRIPTOR.fields_by_name
    if _PROTOTXT.search(source) or (starts_with_field and starts_with_field[1] in fields):
        return not os.path.exists(source)
    return False


def resolve(source: Any, schema: str) -> tuple[str, bytes]:
    """Returns ("file", path), ("text", prototxt) or ("message", serialised `schema` message)."""
    if isinstance(source, NetSpec):
        source = source.to_proto()
    if isinstance(source, Mapping):
        fields, source = source, getattr(caffe_pb2, schema)()
        for name, value in fields.items():
            assign_proto(source, name, value)
    if isinstance(source, Message):
        if source.DESCRIPTOR.name != schema:
            raise TypeError(f"got a {source.DESCRIPTOR.name} where a {schema} is needed")
        return "message", source.SerializeToString()
    if isinstance(source, str) and _is_text(source, schema):
        return "text", source.encode()
    if is_path(source):
        return "file", os.fsencode(source)
    raise TypeError(f"need a path, a prototxt or a {schema}, not a {type(source).__name__}")


def read_net(source: Source) -> caffe_pb2.NetParameter:
    """Reads a net without building it, and upgrades it from any older format.

    Args:
        source: A prototxt's path or text, a NetParameter or a NetSpec.
    """
    return caffe_pb2.NetParameter.FromString(_core.read_net(*resolve(source, "NetParameter")))
