"""The messages and enums of caffe.proto.

They are built at import from the schema's descriptor, which the build writes beside this file.
Unlike the Python code that protoc generates, a descriptor suits every protobuf runtime.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

_schema = descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("caffe.desc").read_bytes()
)
# A pool of our own, because model converters put their copies of the schema into the default one.
_pool = descriptor_pool.DescriptorPool()
DESCRIPTOR: Any = _pool.AddSerializedFile(_schema.file[0].SerializeToString())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
