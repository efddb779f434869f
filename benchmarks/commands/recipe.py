"""Trains models/resnet9 on Fashion-MNIST in bf16, and then the same net by the same recipe in
compiled PyTorch, with its data on the GPU. Run examples/fashion_mnist/create_data.sh first.

Each time is that of all steps, at the pace of those after the first display, so compiling and
tuning are left out.
"""

import argparse
import os
from pathlib import Path

from .. import ROOT
from ..program import add_caffe_argument, numbers

SOLVER = "models/resnet9/solver.prototxt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_caffe_argument(parser)
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument(
        "--data",
        type=lambda path: Path(path).absolute(),
        default="/usr/share/datasets/fashion-mnist",
    )


def run(args: argparse.Namespace) -> None:
    os.chdir(ROOT)
    log = args.caffe.on(args.gpu, "bf16").run("train", f"--solver={SOLVER}")
    rates, steps = numbers(r"\((\S+) iter/s", log)[1:], numbers(r"Iteration (\d+)", log)[-1]
    seconds = steps * sum(1 / rate for rate in rates) / len(rates)
    print(
        f"Doppio: {seconds:.2f} s, accuracy {numbers(r'accuracy = (.*)', log)[-1]:.4f}", flush=True
    )

    from ..peers.torch_recipe import train

    theirs, accuracy = train(SOLVER, args.data, args.gpu)
    print(f"PyTorch: {theirs:.2f} s, accuracy {accuracy:.4f}\nSpeedup: {theirs / seconds:.2f}")
