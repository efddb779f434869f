"""Checks that memory stays flat in long use, and times what a snapshot costs training.

The exit status is 1 if memory grows by more than its bound.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import caffe

from . import nets

MIB = 2**20
# How much may be added after the first fifth of a job, in MiB, on the host and on the GPU.
BOUNDS = {"iterations": (4, 4), "nets": (4, 4), "sizes": (64, 64)}

FEATURES = """
layer { name: "conv1" type: "Convolution" bottom: "x" top: "conv1"
        convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv1" top: "conv1" }
layer { name: "relu" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "pool" type: "Pooling" bottom: "conv1" top: "pool"
        pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "conv2" type: "Convolution" bottom: "pool" top: "y"
        convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "msra" } } }
"""
DEPLOY = f'input: "x" input_shape {{ dim: [1, 3, 64, 64] }} {FEATURES}'
TRAINING = f"""
layer {{ name: "data" type: "ImageData" top: "x" top: "label"
         transform_param {{ crop_size: 10 mirror: true scale: 0.004 }}
         image_data_param {{ source: "images.txt" batch_size: 4 shuffle: true }} }}
{FEATURES}
layer {{ name: "drop" type: "Dropout" bottom: "y" top: "y" }}
layer {{ name: "fc" type: "InnerProduct" bottom: "y" top: "fc"
         inner_product_param {{ num_output: 10 }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }}
"""

Job = Callable[[int], Iterator[None]]
PARTS = 10


def iterations(count: int) -> Iterator[None]:
    """Trains, with a test and a snapshot every 100 iterations. Each job pauses after every part."""
    dice = np.random.default_rng(0)
    for index in range(50):
        Path(f"{index}.ppm").write_bytes(b"P6 12 12 255\n" + dice.bytes(12 * 12 * 3))
    Path("images.txt").write_text("".join(f"{index}.ppm {index % 10}\n" for index in range(50)))
    solver = caffe.get_solver(
        """base_lr: 0.001 momentum: 0.9 lr_policy: "fixed" display: 100 average_loss: 20
        clip_gradients: 100 test_interval: 100 test_iter: 2 snapshot: 100 snapshot_keep: 2
        snapshot_best: "loss" snapshot_prefix: "run" """,
        net=TRAINING,
    )
    for _ in range(PARTS):
        solver.step(count // PARTS)
        yield


def made_and_dropped(count: int) -> Iterator[None]:
    """Makes nets, runs each forward and backward until a GPU has captured that, and drops them."""
    for _ in range(PARTS):
        for _ in range(count // PARTS):
            net = caffe.Net(f"force_backward: true {DEPLOY}", caffe.TRAIN)
            for _ in range(3):
                net.forward(x=np.ones((1, 3, 64, 64)))
                net.backward(y=np.ones(net.blobs["y"].shape))
        del net
        yield


def sizes(count: int) -> Iterator[None]:
    """Feeds one net images of up to 256 x 256, each of another size, and each twice."""
    net = caffe.Net(DEPLOY, caffe.TEST)
    sides = range(16, 256)
    chosen = np.random.default_rng(0).choice(len(sides) ** 2, count - 1, replace=False)
    # The largest comes first, as blobs rightly grow with their contents.
    shapes = [(256, 256), *((sides[i // len(sides)], sides[i % len(sides)]) for i in chosen)]
    for part in np.array_split(shapes, PARTS):
        for height, width in part:
            net.blobs["x"].reshape(1, 3, height, width)
            for _ in range(2):
                net.forward(x=np.ones((1, 3, height, width), np.float32))
        yield


JOBS: dict[str, tuple[Job, int]] = {
    "iterations": (iterations, 100_000),
    "nets": (made_and_dropped, 1000),
    "sizes": (sizes, 1000),
}


def host_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MIB


def nvidia_smi(query: str) -> list[list[int]]:
    words = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    lines = subprocess.run(words, check=True, capture_output=True, text=True).stdout.splitlines()
    return [[int(number) for number in re.findall(r"\d+", line)] for line in lines]


def gpu_mib(gpu: int) -> tuple[int, bool]:
    """What the driver counts, and whether for this process alone: a container may hide that."""
    for row in nvidia_smi("--query-compute-apps=pid,used_memory"):
        if len(row) == 2 and row[0] == os.getpid():
            return row[1], True
    return nvidia_smi("--query-gpu=memory.used")[gpu][0], False


def measure(name: str, share: float, gpu: int | None) -> bool:
    """Prints the memory after each part of a job, and returns whether it kept within its bounds."""
    job, full_count = JOBS[name]
    count = round(full_count * share)
    series: dict[str, list[float]] = {}
    for _ in job(count):
        series.setdefault("host", []).append(host_mib())
        if gpu is not None:
            used, own = gpu_mib(gpu)
            series.setdefault("GPU" if own else "whole GPU", []).append(used)
    flat = True
    for place, values in series.items():
        growth = max(values[1:]) - values[1]
        bound = BOUNDS[name][place != "host"]
        flat &= growth <= bound
        figures = " ".join(f"{value:.1f}" for value in values)
        print(f"{count} {name}, {place}: {figures} MiB; growth {growth:.1f}, bound {bound}")
    return flat


def time_snapshots(spec: str, rounds: int, steps: int) -> None:
    """Prints how much longer a run of steps takes with a snapshot at its start."""
    net = nets.load(spec, caffe.TRAIN).for_training(noise=True)
    settings = f"""base_lr: 0.001 momentum: 0.9 lr_policy: "fixed" snapshot: {2 * steps}
        snapshot_keep: 1 snapshot_prefix: "{Path.cwd()}/run" """
    solver = caffe.get_solver(settings, net=net)
    solver.net.set_lean()

    def milliseconds(work: Callable[[], None]) -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    solver.step(2 * steps - 2)
    times = [milliseconds(lambda: solver.step(steps)) for _ in range(2 * rounds + 2)]
    # The first snapshot allocates.
    saving, plain = statistics.median(times[2::2]), statistics.median(times[3::2])
    print(
        f"{spec}: {steps} steps take {plain:.1f} ms, and {saving:.1f} ms with a snapshot; "
        f"to wait for one takes {milliseconds(solver.snapshot):.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("job", choices=[*JOBS, "snapshots"])
    add("--gpu", type=int)
    add("--precision", default="fp32")
    add("--share", type=float, default=1, help="of the job's full length")
    add("--net", default="models/resnet50/train_val.prototxt:64", help="snapshots: FILE:BATCH")
    add("--steps", type=int, default=100, help="snapshots: enough to outlast the writing of one")
    flags = parser.parse_args()
    caffe.init_log(1, to_stderr=True)
    caffe.set_precision(flags.precision)
    if flags.gpu is not None:
        caffe.set_device(flags.gpu)
        caffe.set_mode_gpu()
    spec = os.path.abspath(flags.net)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if flags.job == "snapshots":
            time_snapshots(spec, rounds=5, steps=flags.steps)
        elif not measure(flags.job, flags.share, flags.gpu):
            sys.exit(1)


if __name__ == "__main__":
    main()
