"""Where the definition of a net or solver comes from: a file, a text, a message or a NetSpec."""

import os
import re
from typing import Any, TypeAlias

from google.protobuf.message import Message

from . import _core
from .net_spec import NetSpec
from .proto import caffe_pb2

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Source: TypeAlias = Path | Message | NetSpec

# A line break, a brace after a name, or a value after a colon: what prototxt has and paths lack.
_PROTOTXT = re.compile(
    r"""\n|^\s*\w+\s*(\{|:\s*["'\[{<]|:\s+\S|:[-+\w.]+\s+\w+\s*[:{]|:[\d.]+\s)"""
)


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def resolve(source: Any, schema: str) -> tuple[str, bytes]:
    """Returns ("file", path), ("text", prototxt) or ("message", serialised `schema` message)."""
    if isinstance(source, NetSpec):
        source = source.to_proto()
    if isinstance(source, Message):
        if source.DESCRIPTOR.name != schema:
            raise TypeError(f"got a {source.DESCRIPTOR.name} where a {schema} is needed")
        return "message", source.SerializeToString()
    if isinstance(source, str) and _PROTOTXT.search(source) and not os.path.exists(source):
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
