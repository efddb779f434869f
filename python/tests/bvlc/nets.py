"""Builds the cases' nets, with calls that BVLC's pycaffe has."""

from pathlib import Path

import numpy as np

import caffe


def layer(name, kind, bottoms, tops, settings=""):
    ends = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{each}"' for each in tops]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def input_layer(name, shape):
    return layer(name, "Input", [], [name], f"input_param {{ shape {{ dim: {list(shape)} }} }}")


def load(prototxt, phase=caffe.TEST):
    Path("net.prototxt").write_text(prototxt)
    return caffe.Net("net.prototxt", phase)


def noise(shape, seed):
    """NumPy keeps RandomState's numbers the same in every version, so no input is stored."""
    return np.random.RandomState(seed).uniform(-1, 1, tuple(shape)).astype(np.float32)


def draw_weights(net):
    """BatchNorm's are positive, since a variance and a sum of weights are among them."""
    for index, each in enumerate(net.layers):
        for place, blob in enumerate(each.blobs):
            values = noise(blob.shape, seed=100 * index + place)
            blob.data[...] = values + 1.5 if each.type == "BatchNorm" else values
