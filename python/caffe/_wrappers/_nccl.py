"""What makes a solver one of several ranks."""

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, SupportsIndex

from .. import _core

if TYPE_CHECKING:
    from ._solver import Solver


class NCCL:
    """Makes a solver one of `solver_count()` ranks that average their gradients.

    They talk over NCCL in GPU mode, and over MPI in CPU mode. The constructor waits for all of
    them, and raises RankError if their solvers or nets differ. Pass the result to the solver's
    `add_callback`. If another rank dies or hangs, this process logs which, and exits with status 1.

    Args:
        solver: Made after `set_solver_rank` and `set_solver_count`, or `use_launcher_rank`.
        uid: The same `new_uid()` in all ranks of a host. Those of a launcher need none.
    """

    def __init__(self, solver: "Solver", uid: bytes | str | None = None) -> None:
        if not isinstance(getattr(solver, "_caffe_handle", None), _core.Solver):
            raise TypeError(f"NCCL needs a solver, not a {type(solver).__name__}")
        if not isinstance(uid, bytes | str | None):
            raise TypeError(f"the uid must come from NCCL.new_uid, not be a {type(uid).__name__}")
        self._caffe_guard = solver._caffe_guard
        self._caffe_solver = solver._caffe_handle
        with self._caffe_guard.running():
            self._caffe_handle = _core.NCCL(self._caffe_solver, uid or b"")

    @staticmethod
    def new_uid() -> bytes:
        """Names a new job. It starts neither CUDA nor a thread, so you may fork afterwards."""
        return _core.new_uid()

    def bcast(self) -> None:
        """Gives every rank the weights, history and iteration of rank 0."""
        with self._caffe_guard.running():
            self._caffe_handle.broadcast()


def use_launcher_rank(gpus: Iterable[SupportsIndex] = ()) -> bool:
    """Takes this thread's rank and count from mpirun, srun or torchrun, if one started the process.

    Args:
        gpus: If any, also selects GPU mode, and the one at this rank's place on its host.

    Returns:
        Whether there is such a launcher.
    """
    return _core.use_launcher_rank([operator.index(gpu) for gpu in gpus])
