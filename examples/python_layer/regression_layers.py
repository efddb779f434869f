"""Two layers in Python: one that makes data, and a loss.

From this folder, with the project's python folder and this one on PYTHONPATH:

    caffe train --solver=solver.prototxt
    python train_python_layer.py
"""

import json
from collections.abc import Sequence

import numpy as np

import caffe

Blobs = Sequence[caffe.Blob]


class NoisyLine(caffe.Layer):
    """Points (x, y) near a line, a tenth of them far off. `param_str` gives its slope and more."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        if bottom or len(top) != 2:
            raise ValueError("NoisyLine takes no bottom, and two tops")
        self.settings = json.loads(self.param_str)
        self.rng = np.random.default_rng(0)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob in top:
            blob.reshape(self.settings["batch_size"], 1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = self.rng.normal(size=top[0].shape)
        outliers = 20 * (self.rng.random(x.shape) < 0.1)
        top[0].data[...] = x
        top[1].data[...] = self.rng.normal(self.settings["slope"] * x + outliers, 0.1)


class HuberLoss(caffe.Layer):
    """Quadratic in errors up to 1, and linear beyond, so that outliers weigh little."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        if len(bottom) != 2 or bottom[0].shape != bottom[1].shape:
            raise ValueError("HuberLoss takes two bottoms of one shape")
        top[0].reshape(())

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        error = bottom[0].data - bottom[1].data
        self.slope = np.clip(error, -1, 1)
        top[0].data[...] = np.sum(self.slope * (error - self.slope / 2)) / bottom[0].num

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        # The top's diff holds the loss weight.
        gradient = self.slope * top[0].diff / bottom[0].num
        for blob, wanted, sign in zip(bottom, propagate_down, (1, -1), strict=True):
            if wanted:
                blob.diff[...] = sign * gradient
