"""The names that scripts take from BVLC Caffe's compiled module."""

from . import *  # noqa: F403
from . import __version__ as __version__
from ._wrappers._blob import BlobVec as BlobVec
from ._wrappers._int_vec import IntVec as IntVec
from ._wrappers._solver import SolverParameter as SolverParameter
from .proto.caffe_pb2 import LayerParameter as LayerParameter

BoolVec = DtypeVec = LayerVec = NetVec = RawBlobVec = StringVec = list
