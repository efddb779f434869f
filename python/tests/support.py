"""Nets and helpers that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import caffe

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CAFFE_BUILD_DIR", ROOT / "build"))

# y = relu(x W1' + b1) W2' + b2
MLP = """
force_backward: true
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 2 dim: 3 } } }
layer { name: "fc1" type: "InnerProduct" bottom: "x" top: "hidden"
        inner_product_param { num_output: 4 weight_filler { type: "gaussian" }
                              bias_filler { type: "gaussian" } } }
layer { name: "relu" type: "ReLU" bottom: "hidden" top: "active" }
layer { name: "fc2" type: "InnerProduct" bottom: "active" top: "y"
        inner_product_param { num_output: 2 weight_filler { type: "gaussian" } } }
"""

# loss = (w - 3)^2 / 2, from w = 0.
ONE_WEIGHT = """
layer { name: "feed" type: "DummyData" top: "x" top: "y"
        dummy_data_param { shape { dim: 1 dim: 1 } shape { dim: 1 dim: 1 }
                           data_filler { value: 1 } data_filler { value: 3 } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
        inner_product_param { num_output: 1 bias_term: false } }
layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }
"""


def mlp():
    return caffe.Net(MLP, caffe.TRAIN)


def mlp_by_numpy(net, x):
    """The output of MLP, and the gradient of its sum by `x`."""
    (w1, b1), (w2, b2) = ([blob.data for blob in net.params[name]] for name in ("fc1", "fc2"))
    hidden = x @ w1.T + b1
    return np.maximum(hidden, 0) @ w2.T + b2, ((hidden > 0) * w2.sum(axis=0)) @ w1


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def run(*command, status=0, path=()):
    """Runs a program, or a .py script, with the package and `path` on PYTHONPATH."""
    words = [str(word) for word in command]
    if words[0].endswith(".py") or words[0] in ("-c", "-m"):
        words.insert(0, sys.executable)
    folders = [ROOT / "python", *path, *filter(None, [os.environ.get("PYTHONPATH")])]
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(map(str, folders)), GLOG_minloglevel="0")
    done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr[-3000:]
    return done
