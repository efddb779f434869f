#!/usr/bin/env python3
"""Squeezes 8x8 pictures of a bright spot through four numbers, and paints them again."""

import argparse

import numpy as np
from numpy.typing import NDArray

import caffe
from caffe import layers as L

BATCH, SIDE = 64, 8


def spots(count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    y, x = np.mgrid[:SIDE, :SIDE]
    centre_y, centre_x = rng.uniform(1, SIDE - 2, (2, count, 1, 1))
    pictures = np.exp(-((y - centre_y) ** 2 + (x - centre_x) ** 2) / 4)
    return np.asarray(pictures, np.float32).reshape(count, -1)


def network() -> caffe.NetSpec:
    xavier = {"type": "xavier"}
    n = caffe.NetSpec()
    n.picture = L.Input(shape={"dim": [BATCH, SIDE * SIDE]})
    n.encode = L.TanH(L.InnerProduct(n.picture, num_output=32, weight_filler=xavier))
    n.code = L.InnerProduct(n.encode, num_output=4, weight_filler=xavier)
    n.decode = L.TanH(L.InnerProduct(n.code, num_output=32, weight_filler=xavier))
    n.logits = L.InnerProduct(n.decode, num_output=SIDE * SIDE, weight_filler=xavier)
    n.loss = L.SigmoidCrossEntropyLoss(n.logits, n.picture, propagate_down=[True, False])
    n.painted = L.Sigmoid(n.logits)
    return n


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=600)
    parser.add_argument("--gpu", action="store_true")
    flags = parser.parse_args()
    if flags.gpu:
        caffe.set_mode_gpu()

    rng = np.random.default_rng(0)
    solver = caffe.get_solver(
        'type: "Adam" base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" random_seed: 1', net=network()
    )
    for _ in range(flags.iterations):
        solver.net.blobs["picture"].data[...] = spots(BATCH, rng)
        solver.step(1)

    pictures = spots(200, rng)
    painted = solver.net.forward_all(picture=pictures)["painted"]
    explained = 1 - np.mean((painted - pictures) ** 2) / pictures.var(axis=0).mean()
    print(f"share of the variance explained: {explained:.3f}")


if __name__ == "__main__":
    main()
