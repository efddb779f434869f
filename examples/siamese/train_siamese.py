#!/usr/bin/env python3
"""Learns an embedding in which noisy copies of one pattern lie close, and other patterns far.

The two towers share their weights, because their `param` entries have the same names.
"""

import argparse
from typing import Any

import numpy as np

import caffe
from caffe import layers as L

BATCH, SIDE, PATTERNS = 64, 12, 4


def tower(image: Any) -> Any:
    def shared(name: str) -> dict[str, Any]:
        return {
            "param": [{"name": f"{name}_w"}, {"name": f"{name}_b"}],
            "weight_filler": {"type": "xavier"},
        }

    features = L.Convolution(image, num_output=4, kernel_size=3, stride=2, **shared("conv"))
    return L.InnerProduct(L.ReLU(features, in_place=True), num_output=3, **shared("embed"))


def network() -> caffe.NetSpec:
    n = caffe.NetSpec()
    n.pair, n.same = L.Input(shape=[{"dim": [BATCH, 2, SIDE, SIDE]}, {"dim": [BATCH]}], ntop=2)
    n.left, n.right = L.Slice(n.pair, axis=1, ntop=2)
    n.left_code, n.right_code = tower(n.left), tower(n.right)
    n.loss = L.ContrastiveLoss(n.left_code, n.right_code, n.same, margin=1)
    return n


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=300)
    parser.add_argument("--gpu", action="store_true")
    flags = parser.parse_args()
    if flags.gpu:
        caffe.set_mode_gpu()

    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(PATTERNS, SIDE, SIDE))
    solver = caffe.get_solver(
        'type: "Adam" base_lr: 0.005 momentum: 0.9 lr_policy: "fixed" display: 100 random_seed: 1',
        net=network(),
    )
    blobs = solver.net.blobs

    def draw_pairs() -> None:
        kinds = rng.integers(PATTERNS, size=(BATCH, 2))
        blobs["pair"].data[...] = rng.normal(patterns[kinds], 0.5)
        blobs["same"].data[...] = kinds[:, 0] == kinds[:, 1]

    solver.add_callback(on_start=draw_pairs)
    solver.step(flags.iterations)

    draw_pairs()
    solver.net.forward()
    distance = np.linalg.norm(blobs["left_code"].data - blobs["right_code"].data, axis=1)
    print(f"share of new pairs judged right: {np.mean((distance < 0.5) == blobs['same'].data):.3f}")


if __name__ == "__main__":
    main()
