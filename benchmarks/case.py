"""What one measurement runs, and for how long."""

import dataclasses
import math
from pathlib import Path

import caffe

from . import nets
from .results import Result

ROUNDS = 5
ROUND_MS = 250


def steps_in_round(step_ms: float) -> int:
    return math.ceil(ROUND_MS / max(step_ms, 0.05))


def use_device(gpu: int | None, precision: "caffe._core.Precision") -> None:
    """For pycaffe in this thread. A `gpu` of None stands for the CPU."""
    caffe.set_precision(precision)
    if gpu is not None:
        caffe.set_device(gpu)
        caffe.set_mode_gpu()


@dataclasses.dataclass(frozen=True)
class Case:
    """One net and job on one device.

    Attributes:
        spec: The net, as `nets.load` takes it.
        job: "training" or "inference".
        gpu: None for the CPU.
        folder: Its own, for the files that the sides share.
    """

    spec: str
    job: str
    gpu: int | None
    device: str
    folder: str

    def load(self) -> nets.Classifier:
        return nets.load(self.spec, caffe.TRAIN if self.job == "training" else caffe.TEST)

    @property
    def prototxt(self) -> Path:
        return Path(self.folder, "net.prototxt")

    @property
    def weights(self) -> Path:
        return Path(self.folder, "net.caffemodel")

    def write_files(self) -> None:
        """Inference gets weights too, since BatchNorm without statistics would overflow."""
        net = self.load()
        if self.job == "training":
            self.prototxt.write_text(str(net.for_training(noise=True)))
        else:
            self.prototxt.write_text(str(net.for_inference()))
            net.new_weights().save(self.weights)

    def result(self, runner: str, precision: str, ms: float, memory_mib: int = 0) -> Result:
        net = self.load()
        return Result(
            self.device, self.job, net.name, net.shape[0], precision, runner, ms, memory_mib
        )
