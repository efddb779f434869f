"""Times how much longer a run of training steps takes with a snapshot at its start."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable

import caffe

from .. import ROOT, nets
from ..case import ROUNDS, use_device


def milliseconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--net", default=f"{ROOT}/models/resnet50/train_val.prototxt:64", help="PROTOTXT[:BATCH]")
    add("--gpu", type=int, help="default: the CPU")
    add("--precision", default="fp32")
    add("--steps", type=int, default=100, help="enough to outlast the writing of a snapshot")


def run(args: argparse.Namespace) -> None:
    caffe.init_log(1, to_stderr=True)
    use_device(args.gpu, args.precision)
    net, steps = nets.load(args.net, caffe.TRAIN), args.steps
    with tempfile.TemporaryDirectory() as folder:
        settings = f"""base_lr: 0.001 momentum: 0.9 lr_policy: "fixed" snapshot: {2 * steps}
            snapshot_keep: 1 snapshot_prefix: "{folder}/run" """
        solver = caffe.get_solver(settings, net=net.for_training(noise=True))
        solver.net.set_lean()
        solver.step(2 * steps - 2)
        times = [milliseconds(lambda: solver.step(steps)) for _ in range(2 * ROUNDS + 2)]
        waiting = milliseconds(solver.snapshot)
    # The first snapshot allocates, so its round is left out.
    saving, plain = statistics.median(times[2::2]), statistics.median(times[3::2])
    print(
        f"{net.name}: {steps} steps take {plain:.1f} ms, and {saving:.1f} ms with a snapshot; "
        f"to wait for one takes {waiting:.0f} ms"
    )
