"""`caffe.train`, and the program that each of its ranks runs."""

import operator
import os
import sys
from collections.abc import Iterable
from typing import Literal, SupportsIndex

from .. import _core
from .._errors import Error
from .._sources import Path, Source
from . import _solver
from ._guard import Guard
from ._plugins import load_plugin


def train(
    solver: Source,
    gpus: Iterable[SupportsIndex] | Literal["all"] | None = None,
    *,
    net: Source | None = None,
    weights: Path | None = None,
    snapshot: Path | None = None,
    resume: bool = False,
    reinit_mismatched: bool = False,
) -> str | None:
    """Trains up to `max_iter` as `caffe train` does, with a process for each of several GPUs.

    Those load this process's plugins, and import Python layers from its `sys.path`. Under mpirun,
    srun or torchrun, this process is one rank itself, unless it is the only one of its host.
    SIGINT and SIGTERM make it save and return.

    Args:
        solver: A solver prototxt's path or text, or a SolverParameter.
        gpus: By default, it trains on the device of the thread's mode.
        net: Replaces the nets that `solver` names.
        weights: A file to fine-tune from.
        snapshot: A solver state to resume from.
        resume: Continues the run that was started last under `snapshot_prefix`. Only if that has no
            whole snapshot does it start from `snapshot`, from `weights` or afresh.
        reinit_mismatched: A layer that the weights hold in another shape starts from its fillers.

    Returns:
        The path of the last weights, or None without `snapshot_after_train`.
    """
    if weights is not None and snapshot is not None:
        raise ValueError("give `snapshot` to resume or `weights` to fine-tune, but not both")
    param, file = _solver.read_settings(solver, net)
    if weights is not None or snapshot is not None:
        param.weights[:] = [] if weights is None else [os.fsdecode(weights)]
    if reinit_mismatched:
        param.reinit_mismatched = True
    if not param.HasField("precision"):
        param.precision = _core.precision()
    state = b"" if snapshot is None else os.fsencode(snapshot)
    job = _core.TrainingJob(param.SerializeToString(), file, _list_gpus(gpus), state, resume)
    last = _run_in_processes(job) if job.needs_ranks() else _run_here(job)
    if not param.snapshot_after_train:
        return None
    suffix = ".h5" if param.snapshot_format == param.HDF5 else ""
    return f"{param.snapshot_prefix}_iter_{last}.caffemodel{suffix}"


def _list_gpus(gpus: Iterable[SupportsIndex] | Literal["all"] | None) -> list[int]:
    if not isinstance(gpus, str):
        return [] if gpus is None else [operator.index(gpu) for gpu in gpus]
    if gpus != "all":
        raise ValueError(f'gpus is "{gpus}"; give a list such as [0, 1], or "all"')
    # Without any, asking for the first gives the reason.
    return list(range(max(_core.gpu_count(), 1)))


def _run_here(job: _core.TrainingJob) -> int:
    """Returns the last iteration, and leaves the thread's rank and mode as they were."""
    before = _core.solver_rank(), _core.solver_count(), _core.gpu_mode()
    try:
        if not _core.use_launcher_rank(gpus := job.gpus()) and gpus:
            _core.set_device(gpus[0])
            _core.set_mode_gpu()
        guard = Guard()
        with guard.running():
            solver = job.make_solver()
        with guard.running(solver.request_stop):
            job.solve(solver)
        return solver.iter()
    finally:
        _core.set_solver_rank(before[0])
        _core.set_solver_count(before[1])
        (_core.set_mode_gpu if before[2] else _core.set_mode_cpu)()


def _run_in_processes(job: _core.TrainingJob) -> int:
    """The ranks are new interpreters, as a fork cannot use CUDA once its parent has."""
    command = (sys.executable, "-c", f"import {__name__} as train; train._rank_main()")
    path = "PYTHONPATH=" + os.pathsep.join(map(os.path.abspath, sys.path))
    return job.run_ranks([os.fsencode(word) for word in command], os.fsencode(path))


def _rank_main() -> None:
    rank = int(os.environ["CAFFE_RANK"])
    _core.init_log(None if rank == 0 else 1, to_stderr=True)
    try:
        job = _core.inherited_job()
        assert job is not None
        for plugin in _core.loaded_plugins():  # caffe_pb2 gets their fields this way.
            load_plugin(plugin)
        _run_here(job)
    except Error as error:
        sys.exit(f"Rank {rank}: {error}")
