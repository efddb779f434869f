"""What a net's pickle holds. Users store these, so later versions must read these keys."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ._net import Net


def state_of(net: "Net") -> dict[str, Any]:
    """The definition, weights, input shapes and settings, and what a subclass has added."""
    return {
        "definition": net._caffe_handle.definition(),
        "params": [[np.array(blob) for blob in layer.blobs] for layer in net.layers],
        "inputs": {name: tuple(net.blobs[name].shape) for name in net.inputs},
        "settings": dict(net._caffe_settings),
        "attributes": {
            name: value for name, value in vars(net).items() if name not in net._caffe_attached
        },
    }


def restore(net: "Net", state: Mapping[str, Any]) -> None:
    """Into a net that was built from the state's definition."""
    for name, shape in state["inputs"].items():
        net.blobs[name].reshape(shape)
    for layer, arrays in zip(net.layers, state["params"], strict=True):
        for blob, array in zip(layer.blobs, arrays, strict=True):
            blob.reshape(array.shape)
            blob.data[...] = array
    net.reshape()
    settings = state["settings"]
    net.set_precision(settings.get("precision"))
    net.set_lean(settings.get("lean", False))
    net.set_reference(settings.get("reference", False))
    net.pin(*settings.get("pinned", ()))
    vars(net).update(state["attributes"])
