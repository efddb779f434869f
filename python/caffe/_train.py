"""`caffe.train`, and the program that each of its ranks runs."""

import operator
import os
import pickle
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path as FilePath
from typing import Literal, SupportsIndex

from . import _core, _settings, _solver
from ._errors import Error
from ._plugins import load_plugin
from ._sources import Path, Source
from .proto import caffe_pb2


@dataclass
class _Job:
    settings: bytes
    file: bytes
    gpus: list[int]
    snapshot: bytes | None
    resume: bool
    plugins: list[bytes] = field(default_factory=_core.loaded_plugins)

    def run(self) -> str | None:
        launched = _core.use_launcher_rank(self.gpus)
        if self.gpus and not launched:
            _settings.set_device(self.gpus[0])
            _settings.set_mode_gpu()
        param = caffe_pb2.SolverParameter.FromString(self.settings)
        solver = _solver.make_solver(param, self.file)
        for net in (solver.net, *solver.test_nets):
            net.set_lean()
        with solver._caffe_guard.running(solver.stop):
            _core.solve_as_job(solver._caffe_handle, self.snapshot, self.resume, launched)
        if not param.snapshot_after_train:
            return None
        suffix = ".h5" if param.snapshot_format == param.HDF5 else ""
        return f"{param.snapshot_prefix}_iter_{solver.iter}.caffemodel{suffix}"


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
    srun or torchrun, this process is one rank itself. SIGINT and SIGTERM make it save and return.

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
        param.precision = _settings.precision()
    state = None if snapshot is None else os.fsencode(snapshot)
    job = _Job(param.SerializeToString(), file, _list_gpus(gpus), state, resume)
    if len(job.gpus) > 1 and _core.launched_ranks() <= 1:
        return _run_in_processes(job)
    before = _core.solver_rank(), _core.solver_count(), _core.gpu_mode()
    try:
        return job.run()
    finally:
        _core.set_solver_rank(before[0])
        _core.set_solver_count(before[1])
        _core.set_gpu_mode(before[2])


def _list_gpus(gpus: Iterable[SupportsIndex] | Literal["all"] | None) -> list[int]:
    if not isinstance(gpus, str):
        return [] if gpus is None else [operator.index(gpu) for gpu in gpus]
    if gpus != "all":
        raise ValueError(f'gpus is "{gpus}"; give a list such as [0, 1], or "all"')
    # Without any, asking for the first gives the reason.
    return list(range(max(_settings.gpu_count(), 1)))


def _run_in_processes(job: _Job) -> str | None:
    """New interpreters, as a fork cannot use CUDA once its parent has."""
    with tempfile.TemporaryDirectory() as folder:
        FilePath(folder, "job").write_bytes(pickle.dumps(job))
        program = f"import sys, {__name__} as train; train._serve(sys.argv[1])"
        path = "PYTHONPATH=" + os.pathsep.join(map(os.path.abspath, sys.path))
        _core.run_rank_processes(
            [os.fsencode(word) for word in (sys.executable, "-c", program, folder)],
            [os.fsencode(setting) for setting in (path, *_core.kernel_environment())],
            len(job.gpus),
        )
        return os.fsdecode(FilePath(folder, "result").read_bytes()) or None


def _serve(folder: str) -> None:
    job: _Job = pickle.loads(FilePath(folder, "job").read_bytes())
    rank = int(os.environ["CAFFE_RANK"])
    _settings.init_log(None if rank == 0 else 1, to_stderr=True)
    try:
        for plugin in job.plugins:
            load_plugin(plugin)
        result = job.run()
    except Error as error:
        sys.exit(f"Rank {rank}: {error}")
    if rank == 0:
        FilePath(folder, "result").write_bytes(os.fsencode(result or ""))
