#!/usr/bin/env python3
"""Teaches an LSTM to repeat a stream of symbols two steps late.

Recurrent layers take blobs of steps x streams, and a second one that is 0 where a sequence starts.
"""

import argparse

import numpy as np

import caffe
from caffe import layers as L

STEPS, STREAMS, SYMBOLS, DELAY = 10, 16, 5, 2
NO_ANSWER = -1


def network() -> caffe.NetSpec:
    small = {"type": "uniform", "min": -0.3, "max": 0.3}
    n = caffe.NetSpec()
    n.symbol, n.continues, n.answer = L.Input(shape={"dim": [STEPS, STREAMS]}, ntop=3)
    n.embedding = L.Embed(n.symbol, input_dim=SYMBOLS, num_output=8, weight_filler=small)
    n.memory = L.LSTM(n.embedding, n.continues, num_output=32, weight_filler=small)
    n.score = L.InnerProduct(n.memory, axis=2, num_output=SYMBOLS, weight_filler=small)
    n.loss = L.SoftmaxWithLoss(n.score, n.answer, axis=2, loss_param={"ignore_label": NO_ANSWER})
    n.accuracy = L.Accuracy(n.score, n.answer, axis=2, ignore_label=NO_ANSWER)
    return n


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=250)
    parser.add_argument("--gpu", action="store_true")
    flags = parser.parse_args()
    if flags.gpu:
        caffe.set_mode_gpu()

    rng = np.random.default_rng(0)
    solver = caffe.get_solver(
        """type: "Adam" base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" clip_gradients: 5
           display: 50 random_seed: 1""",
        net=network(),
    )
    blobs = solver.net.blobs
    blobs["continues"].data[1:] = 1
    blobs["answer"].data[:DELAY] = NO_ANSWER

    def draw_sequences() -> None:
        symbols = rng.integers(SYMBOLS, size=(STEPS, STREAMS))
        blobs["symbol"].data[...] = symbols
        blobs["answer"].data[DELAY:] = symbols[:-DELAY]

    solver.add_callback(on_start=draw_sequences)
    solver.step(flags.iterations)

    draw_sequences()
    print(f"accuracy on new sequences: {float(solver.net.forward()['accuracy']):.3f}")


if __name__ == "__main__":
    main()
