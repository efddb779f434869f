"""Settings of the calling thread, the log, and a timer."""

import operator
import time
from typing import Literal, SupportsIndex

from .. import _core
from ._sequences import StringVec

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
Engine = Literal["auto", "cudnn", "caffe"]


def set_mode_cpu() -> None:
    """Runs this thread's nets on the CPU, as every new thread does."""
    _core.set_gpu_mode(False)


def set_mode_gpu() -> None:
    """Runs this thread's nets on its current GPU."""
    _core.set_gpu_mode(True)


def set_device(device_id: SupportsIndex) -> None:
    """Chooses this thread's GPU. Raises DeviceError if there is no such one."""
    _core.set_device(operator.index(device_id))


def gpu_count() -> int:
    """The number of usable GPUs. This starts the CUDA driver, so do not fork afterwards."""
    return _core.gpu_count()


def doctor() -> str:
    """What `caffe doctor` prints, for this process and thread. Like gpu_count, it starts CUDA."""
    return _core.doctor().decode(errors="backslashreplace")


def set_precision(name: Precision) -> None:
    """Chooses the arithmetic of this thread's nets: "fp32", "tf32", "bf16" or "fp16"."""
    _core.set_precision(name)


def precision() -> Precision:
    """This thread's precision: at first that of $CAFFE_PRECISION, or else "fp32"."""
    return _core.precision()


def set_engine(name: Engine) -> None:
    """Chooses who computes this thread's convolutions on a GPU: "auto", "cudnn" or "caffe"."""
    _core.set_engine(name)


def engine() -> Engine:
    """This thread's engine: at first that of $CAFFE_ENGINE, or else "auto"."""
    return _core.engine()


def set_deterministic(enabled: bool = True) -> None:
    """Makes this thread's runs give the same bits on the same hardware, seeded or not."""
    _core.set_deterministic(bool(enabled))


def deterministic() -> bool:
    """Whether this thread's runs are deterministic: at first, if $CAFFE_DETERMINISTIC is 1."""
    return _core.deterministic()


def set_workspace_mb(limit: SupportsIndex) -> None:
    """Limits the scratch memory of each of this thread's convolutions on a GPU, in MiB."""
    _core.set_workspace_mb(operator.index(limit))


def set_random_seed(seed: SupportsIndex) -> None:
    """Seeds this thread's fillers, dropout and data augmentation."""
    if not 0 <= operator.index(seed) < 2**32:
        raise ValueError(f"the seed is {seed}; it must lie between 0 and 2**32 - 1")
    _core.set_random_seed(operator.index(seed))


def layer_type_list() -> StringVec:
    """The layer types that a prototxt may name."""
    return StringVec(_core.layer_types())


def has_nccl() -> bool:
    """Whether this build can train on several GPUs with NCCL."""
    return _core.has_nccl


def solver_count() -> int:
    """The number of ranks that train together."""
    return _core.solver_count()


def set_solver_count(count: SupportsIndex) -> None:
    """Sets the number of ranks, among which data layers made afterwards share their records."""
    if operator.index(count) < 1:
        raise ValueError(f"the solver count is {count}; it must be at least 1")
    _core.set_solver_count(operator.index(count))


def solver_rank() -> int:
    """This thread's rank. Only rank 0 logs progress and writes snapshots."""
    return _core.solver_rank()


def set_solver_rank(rank: SupportsIndex) -> None:
    """Sets this thread's rank, counted from 0."""
    if operator.index(rank) < 0:
        raise ValueError(f"the solver rank is {rank}; it must be at least 0")
    _core.set_solver_rank(operator.index(rank))


def set_multiprocess(enabled: bool) -> None:
    """Says that each rank is a process of its own."""
    _core.set_multiprocess(bool(enabled))


def init_log(level: int | None = None, to_stderr: bool | None = None) -> None:
    """Starts glog, which from then on writes to files in $GLOG_log_dir or the temporary folder.

    Args:
        level: The least severity to log: 0 for information, 1 for warnings, 2 for errors.
        to_stderr: Keeps writing to stderr, and to no file.
    """
    _core.init_log(level, None if to_stderr is None else bool(to_stderr))


def log(text: str) -> None:
    """Writes a line to Caffe's log."""
    _core.log(text)


class Timer:
    """Measures wall time. In GPU mode it waits for the work that has been started."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        """Starts from zero, unless the timer is running."""
        if self._started is None:
            self._started = self._now()

    def stop(self) -> None:
        """Ends the measurement."""
        if self._started is not None:
            self._seconds, self._started = self._now() - self._started, None

    @property
    def ms(self) -> float:
        """The milliseconds from start to stop. Stops a running timer."""
        self.stop()
        return 1000 * self._seconds

    @staticmethod
    def _now() -> float:
        if _core.gpu_mode():
            _core.synchronize()
        return time.perf_counter()
