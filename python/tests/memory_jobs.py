"""Jobs whose memory must stay flat. test_long_runs.py runs each in a process of its own."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import caffe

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
    rng = np.random.default_rng(0)
    for index in range(50):
        Path(f"{index}.ppm").write_bytes(b"P6 12 12 255\n" + rng.bytes(12 * 12 * 3))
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


def gpu_mib() -> tuple[int, bool]:
    """What the driver counts, and whether for this process alone: a container may hide that."""
    for row in nvidia_smi("--query-compute-apps=pid,used_memory"):
        if len(row) == 2 and row[0] == os.getpid():
            return row[1], True
    return nvidia_smi("--query-gpu=memory.used")[0][0], False


def measure(name: str, share: float, on_gpu: bool) -> None:
    """Prints the memory after each part of a job, and holds its growth to the bounds."""
    job, full_count = JOBS[name]
    count = round(full_count * share)
    series: dict[str, list[float]] = {}
    for _ in job(count):
        series.setdefault("host", []).append(host_mib())
        if on_gpu:
            used, own = gpu_mib()
            series.setdefault("GPU" if own else "whole GPU", []).append(used)
    for place, values in series.items():
        growth = max(values[1:]) - values[1]
        bound = BOUNDS[name][place != "host"]
        figures = " ".join(f"{value:.1f}" for value in values)
        report = f"{count} {name}, {place}: {figures} MiB; growth {growth:.1f}, bound {bound}"
        assert growth <= bound, report
        print(report)


def main(name: str, share: str, device: str, precision: str) -> None:
    caffe.init_log(1, to_stderr=True)
    if device == "gpu":
        caffe.set_mode_gpu()
    caffe.set_precision(precision)
    measure(name, float(share), device == "gpu")


if __name__ == "__main__":
    main(*sys.argv[1:])
