#!/usr/bin/env python3
"""Trains a small convolutional net on 3x32x32 images: CIFAR-10, or by default coloured stripes."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import caffe
from caffe import layers as L
from caffe import params as P

BATCH = 25
Samples = tuple[NDArray[np.float32], NDArray[np.float32]]


def stripes(count: int, rng: np.random.Generator) -> Samples:
    """Noisy waves whose direction is one of ten."""
    labels = rng.integers(10, size=count)
    angle = (labels * np.pi / 10).reshape(-1, 1, 1, 1)
    y, x = np.mgrid[:32, :32]
    phase = rng.uniform(0, 2 * np.pi, (count, 3, 1, 1))
    images = np.sin(x * np.cos(angle) + y * np.sin(angle) + phase)
    images += rng.normal(0, 0.5, images.shape)
    return images.astype(np.float32), labels.astype(np.float32)


def cifar(files: list[Path]) -> Samples:
    """Reads files of the binary version: a label and 3,072 pixels in each record."""
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
    images = records[:, 1:].reshape(-1, 3, 32, 32)
    return ((images - np.float32(120)) / 64).astype(np.float32), records[:, 0].astype(np.float32)


def network(width: int) -> caffe.NetSpec:
    n = caffe.NetSpec()
    n.data, n.label = L.MemoryData(batch_size=BATCH, channels=3, height=32, width=32, ntop=2)
    top = n.data
    for block in (1, 2, 3):
        n[f"conv{block}"] = top = L.Convolution(
            top, num_output=width * block, kernel_size=3, pad=1, weight_filler={"type": "msra"}
        )
        n[f"norm{block}"] = top = L.BatchNorm(top, moving_average_fraction=0.9, in_place=True)
        n[f"scale{block}"] = top = L.Scale(top, bias_term=True, in_place=True)
        n[f"relu{block}"] = top = L.ReLU(top, in_place=True)
        n[f"pool{block}"] = top = L.Pooling(top, pool=P.Pooling.MAX, kernel_size=2, stride=2)
    n.score = L.InnerProduct(top, num_output=10, weight_filler={"type": "xavier"})
    n.loss = L.SoftmaxWithLoss(n.score, n.label)
    n.accuracy = L.Accuracy(n.score, n.label, include={"phase": caffe.TEST})
    return n


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder cifar-10-batches-bin")
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--width", type=int, default=8, help="the first layer's channels")
    parser.add_argument("--gpu", action="store_true")
    flags = parser.parse_args()
    if flags.gpu:
        caffe.set_mode_gpu()

    if flags.data:
        train = cifar([flags.data / f"data_batch_{n}.bin" for n in range(1, 6)])
        test = cifar([flags.data / "test_batch.bin"])
    else:
        rng = np.random.default_rng(0)
        train, test = stripes(1000, rng), stripes(200, rng)

    solver = caffe.get_solver(
        f"""base_lr: 0.02 momentum: 0.9 weight_decay: 0.0005 random_seed: 1
            lr_policy: "poly" power: 1 max_iter: {flags.iterations} display: 20""",
        net=network(flags.width),
    )
    solver.net.set_input_arrays(*train)
    solver.step(flags.iterations)

    tester = caffe.Net(network(flags.width), caffe.TEST)
    tester.share_with(solver.net)
    tester.set_input_arrays(*test)
    batches = [float(tester.forward()["accuracy"]) for _ in range(len(test[1]) // BATCH)]
    print(f"test accuracy: {np.mean(batches):.3f}")


if __name__ == "__main__":
    main()
