"""The place from which scripts import Net and the solvers."""

from ._wrappers._nccl import NCCL
from ._wrappers._net import Net
from ._wrappers._settings import Timer
from ._wrappers._solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
)

__all__ = [
    "NCCL",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "NesterovSolver",
    "Net",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
]
