"""Doppio's Python interface, pycaffe: nets, solvers, layers, and helpers to feed them."""

import importlib.util as _modules
import sys as _sys

# Before libcaffe. Conda's NumPy has an OpenBLAS of its own, which crashes if it is loaded together
# with the system's; once it is there, libcaffe shares it.
import numpy as _numpy  # noqa: F401

if _modules.find_spec("._core", __name__) is None:
    raise ImportError(
        f"{__path__[0]} has not been built for Python {_sys.version.split()[0]}; "
        "run `make pycaffe`, or use the Python that it was built with"
    )
try:
    from . import _core as _core
except ImportError as _error:
    if not str(_error).startswith(("libcu", "libnv")):
        raise (_error.__cause__ or _error) from None
    raise ImportError(f'{_error}; for a wheel, pip install "doppio-caffe[cuda]"') from None

from . import classifier, detector, io, net_spec, proto, pycaffe
from ._core import (
    Timer,
    deterministic,
    doctor,
    engine,
    gpu_count,
    has_nccl,
    init_log,
    log,
    precision,
    set_deterministic,
    set_device,
    set_engine,
    set_mode_cpu,
    set_mode_gpu,
    set_multiprocess,
    set_precision,
    set_random_seed,
    set_solver_count,
    set_solver_rank,
    set_workspace_mb,
    solver_count,
    solver_rank,
)
from ._core import layer_types as layer_type_list
from ._errors import DeviceError, Error, FileError, NetError, RankError, SolverError
from ._layer import Layer
from ._sources import read_net
from ._wrappers._blob import Blob
from ._wrappers._nccl import NCCL, use_launcher_rank
from ._wrappers._net import Net
from ._wrappers._plugins import load_plugin
from ._wrappers._predictor import Predictor
from ._wrappers._solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    AdamWSolver,
    LARSSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)
from ._wrappers._train import train
from .classifier import Classifier
from .detector import Detector
from .net_spec import NetSpec, layers, params, to_proto

__version__ = _core.version
TRAIN: int = proto.caffe_pb2.TRAIN
TEST: int = proto.caffe_pb2.TEST

__all__ = [
    "NCCL",
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "AdamWSolver",
    "Blob",
    "Classifier",
    "Detector",
    "DeviceError",
    "Error",
    "FileError",
    "LARSSolver",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetError",
    "NetSpec",
    "Predictor",
    "RMSPropSolver",
    "RankError",
    "SGDSolver",
    "Solver",
    "SolverError",
    "Timer",
    "classifier",
    "detector",
    "deterministic",
    "doctor",
    "engine",
    "get_solver",
    "gpu_count",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "load_plugin",
    "log",
    "net_spec",
    "params",
    "precision",
    "proto",
    "pycaffe",
    "read_net",
    "set_deterministic",
    "set_device",
    "set_engine",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_precision",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "set_workspace_mb",
    "solver_count",
    "solver_rank",
    "to_proto",
    "train",
    "use_launcher_rank",
]

from . import _caffe as _caffe  # Last, since it offers the names above.
