"""`caffe.load_plugin`."""

import os

from .. import _core, net_spec
from .._sources import Path
from ..proto import caffe_pb2


def load_plugin(path: Path) -> None:
    """Loads a shared library of C++ layers or solvers. Loading it again does nothing.

    If it adds fields to LayerParameter, `caffe_pb2` gets new classes that have them. Messages and
    classes that you took from it earlier do not, so call this first.

    Raises:
        FileError: It is missing, is no plugin, or was built for another version or configuration.
        Error: One of its types or fields is taken.
    """
    _core.load_plugin(os.fsencode(path))
    if schema := _core.whole_schema():
        caffe_pb2._use_schema(schema)
        net_spec._follow_schema()
