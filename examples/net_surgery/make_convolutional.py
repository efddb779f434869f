#!/usr/bin/env python3
"""Turns a classifier's InnerProduct into a convolution, so that it scores every window of an image.

Both layers multiply by the same weights; only their shapes differ.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import caffe
from caffe import layers as L

WINDOW, STRIDE, CLASSES = 10, 2, 5


def network(side: int, convolutional: bool) -> caffe.NetSpec:
    random = {"weight_filler": {"type": "xavier"}, "bias_filler": {"type": "gaussian"}}
    n = caffe.NetSpec()
    n.image = L.Input(shape={"dim": [1, 3, side, side]})
    n.conv = L.Convolution(n.image, num_output=6, kernel_size=4, stride=STRIDE, **random)
    n.relu = L.ReLU(n.conv, in_place=True)
    if convolutional:
        # A new name, so that loading the classifier's weights passes this layer by.
        n.score_map = L.Convolution(n.relu, num_output=CLASSES, kernel_size=4)
    else:
        n.score = L.InnerProduct(n.relu, num_output=CLASSES, **random)
    return n


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    if parser.parse_args().gpu:
        caffe.set_mode_gpu()

    classifier = caffe.Net(network(WINDOW, convolutional=False), caffe.TEST)
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "classifier.caffemodel")
        classifier.save(weights)
        scanner = caffe.Net(network(20, convolutional=True), caffe.TEST, weights=weights)
    for old, new in zip(classifier.params["score"], scanner.params["score_map"], strict=True):
        new.data[...] = old.data.reshape(new.shape)

    image = np.random.default_rng(0).normal(size=(1, 3, 20, 20))
    score_map = scanner.forward(image=image)["score_map"]
    worst = 0.0
    for row, column in np.ndindex(*score_map.shape[2:]):
        window = image[:, :, STRIDE * row :, STRIDE * column :][:, :, :WINDOW, :WINDOW]
        score = classifier.forward(image=window)["score"]
        worst = max(worst, float(np.abs(score - score_map[:, :, row, column]).max()))
    print(f"largest difference from scoring each window alone: {worst:.1e}")


if __name__ == "__main__":
    main()
