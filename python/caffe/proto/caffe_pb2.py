"""The messages and enums of caffe.proto.

They are built at import from the schema's descriptor, which the build writes beside this file.
Unlike the Python code that protoc generates, a descriptor suits every protobuf runtime.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

DESCRIPTOR: Any = None
_in_use = b""
# Old ones too, since not every runtime keeps a pool alive for its messages.
_pools: list[descriptor_pool.DescriptorPool] = []


def _use_schema(schema: bytes) -> None:
    """Makes this module's names anew from a serialised FileDescriptorProto, if it is another."""
    global DESCRIPTOR, _in_use
    if schema == _in_use:
        return
    # Our own, because model converters put their copies of the schema into the default pool.
    _pools.append(descriptor_pool.DescriptorPool())
    DESCRIPTOR, _in_use = _pools[-1].AddSerializedFile(schema), schema
    builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())


_built = descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("caffe.desc").read_bytes()
)
_use_schema(_built.file[0].SerializeToString())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
