"""Runs net.prototxt forward and backward with the plugin, and compares the results with NumPy's."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import caffe

Array = NDArray[Any]
NET = Path(__file__).with_name("net.prototxt")
# The layer computes in fp32 in any net. The convolutions around it round to the net's precision.
LAYER_TOLERANCE = 1e-5
NET_TOLERANCES = {"fp32": 1e-5, "tf32": 5e-3, "fp16": 5e-3, "bf16": 3e-2}


def mix_channels(weights: Array, images: Array) -> Array:
    mixed: Array = np.einsum("oc,nchw->nohw", weights, images)
    return mixed


def error(got: Array, want: Array) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def errors_of_one_pass(net: caffe.Net, a: float, seed: int) -> tuple[float, float]:
    """Of the layer, given its inputs, and of the whole net."""
    random = np.random.default_rng(seed)
    x, dy = (random.normal(size=net.blobs[name].data.shape) for name in ("x", "y"))
    y = net.forward(x=x)["y"]
    dx = net.backward(y=dy)["x"]

    def value(z: Array) -> Array:
        result: Array = z + np.sin(a * z) ** 2 / a
        return result

    def slope(z: Array) -> Array:
        result: Array = 1 + np.sin(2 * a * z)
        return result

    bottom, top = net.blobs["before"], net.blobs["snake"]
    of_layer = max(
        error(top.data, value(bottom.data)), error(bottom.diff, top.diff * slope(bottom.data))
    )
    first, second = (net.params[name][0].data[:, :, 0, 0] for name in ("before", "y"))
    z = mix_channels(first, x)
    of_net = max(
        error(y, mix_channels(second, value(z))),
        error(dx, mix_channels(first.T, mix_channels(second.T, dy) * slope(z))),
    )
    return of_layer, of_net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", help="the path of libsnake.so")
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--precision", choices=NET_TOLERANCES, default="fp32")
    flags = parser.parse_args()

    caffe.load_plugin(flags.plugin)
    if flags.gpu is not None:
        caffe.set_device(flags.gpu)
        caffe.set_mode_gpu()
    caffe.set_precision(flags.precision)
    frequency = caffe.read_net(NET).layer[2].snake_param.frequency
    net = caffe.Net(NET, caffe.TRAIN)
    # From the second pass on, a GPU replays the built-in layers as CUDA graphs.
    of_layer, of_net = np.max([errors_of_one_pass(net, frequency, seed) for seed in range(4)], 0)
    print(f"Relative errors in {flags.precision}: layer {of_layer:.1e}, net {of_net:.1e}")
    if not (of_layer < LAYER_TOLERANCE and of_net < NET_TOLERANCES[flags.precision]):
        sys.exit("They are too large.")


if __name__ == "__main__":
    main()
