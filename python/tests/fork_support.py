"""Nets of one layer, for the tests of the forks' layers and fields."""

import numpy as np

import caffe


def input_layer(name, shape):
    dims = " ".join(f"dim: {size}" for size in shape)
    return (
        f'layer {{ name: "{name}" type: "Input" top: "{name}" '
        f"input_param {{ shape {{ {dims} }} }} }}\n"
    )


def layer_text(layer, bottoms, tops=1):
    """`layer` is a type and its settings. It is named "it", and writes y0, y1 and so on."""
    kind, _, settings = layer.partition(" ")
    wires = [f'bottom: "x{i}"' for i in range(bottoms)] + [f'top: "y{i}"' for i in range(tops)]
    return f'layer {{ name: "it" type: "{kind}" {" ".join(wires)} {settings} }}\n'


def net_text(layer, *shapes, tops=1):
    inputs = "".join(input_layer(f"x{i}", shape) for i, shape in enumerate(shapes))
    return "force_backward: true\n" + inputs + layer_text(layer, len(shapes), tops)


def net_of(layer, *arrays, tops=1, phase=caffe.TEST):
    """The net of `layer_text`, with those arrays in its inputs."""
    net = caffe.Net(net_text(layer, *map(np.shape, arrays), tops=tops), phase)
    for i, array in enumerate(arrays):
        net.blobs[f"x{i}"].data[...] = array
    return net
