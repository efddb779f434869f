"""The place from which scripts import Net and the solvers."""
# ruff: noqa: F401

from ._core import Timer
from ._wrappers._nccl import NCCL
from ._wrappers._net import Net
from ._wrappers._solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
)
