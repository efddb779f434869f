"""A deploy net and its weights, in a form that can be rewritten."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._definitions import without_in_place
from .._names import Names
from .._wrappers._blob import Array
from .._wrappers._net import Net
from ..proto.caffe_pb2 import TEST, LayerParameter, NetParameter

_BATCH = 8
_SETTINGS = {"Convolution": "convolution_param", "InnerProduct": "inner_product_param"}
_UNSUPPORTED = ("Convolution3D", "Deconvolution", "GRU", "LSTM", "NdConvolution", "RNN")


@dataclass
class Model:
    """Each layer has its own weights."""

    layers: list[LayerParameter]
    weights: dict[str, list[Array]]

    def build(self) -> Net:
        net = Net(NetParameter(layer=self.layers), TEST)
        for name, blobs in net.params.items():
            for blob, array in zip(blobs, self.weights[name], strict=True):
                blob.data[...] = array
        net.set_precision("fp32")
        net.set_lean()
        return net

    def run(self, images: Array, blobs: Sequence[str]) -> Iterator[list[Array]]:
        """The values of those blobs for each batch. The next one overwrites them."""
        net = self.build()
        net.pin(*blobs)
        for start in range(0, len(images), _BATCH):
            net(images[start : start + _BATCH])
            yield [net.blobs[name].data for name in blobs]

    def readers(self) -> dict[str, list[LayerParameter]]:
        readers = defaultdict(list)
        for layer in self.layers:
            for name in layer.bottom:
                readers[name].append(layer)
        return readers

    def writers(self) -> dict[str, LayerParameter]:
        return {top: layer for layer in self.layers for top in layer.top}


def load(definition: NetParameter, weights: Path) -> Model:
    """As it is defined, but with a name of its own for each layer."""
    net, layers = Net(definition, TEST, weights=weights), copy.deepcopy(list(definition.layer))
    names = Names([])
    for layer in layers:
        layer.name = names.new(layer.name or layer.type)
        del layer.param[:], layer.blobs[:]
    # The net has inserted Split layers.
    pairs = zip(
        *([x for x in each if x.type != "Split"] for each in (layers, net.layers)), strict=True
    )
    return Model(layers, {x.name: [blob.data.copy() for blob in built.blobs] for x, built in pairs})


def is_product(layer: LayerParameter) -> bool:
    return layer.type in _SETTINGS or layer.type in _UNSUPPORTED


def obstacle(model: Model, layer: LayerParameter) -> str | None:
    """Why a product cannot be quantised."""
    if layer.type in _UNSUPPORTED:
        return f"{layer.type} has no int8 kernel"
    weights = model.weights[layer.name][0]
    if layer.inner_product_param.transpose:
        return "its weights are transposed"
    if layer.type == "Convolution" and (
        weights.ndim not in (3, 4) or layer.convolution_param.axis != 1
    ):
        return "only convolutions over one or two axes have int8 kernels"
    if len(layer.bottom) > 1:
        return "it has several bottoms"
    return None if np.isfinite(weights).all() else "its weights are not finite"


def add_bias(model: Model, layer: LayerParameter, addend: Array) -> None:
    weights, *bias = model.weights[layer.name]
    model.weights[layer.name] = [weights, sum(bias, addend).astype(np.float32)]
    getattr(layer, _SETTINGS[layer.type]).ClearField("bias_term")


def _is_affine_by_channel(model: Model, layer: LayerParameter, channels: int) -> bool:
    if len(layer.bottom) != 1 or layer.type not in ("BatchNorm", "Bias", "BN", "Scale"):
        return False
    weights = model.weights[layer.name]
    if layer.type == "BatchNorm":
        settings = layer.batch_norm_param
        return settings.use_global_stats or not settings.HasField("use_global_stats")
    if layer.type == "BN":
        return len(weights) == 4  # The kind with moving averages.
    return layer.scale_param.axis == layer.bias_param.axis == 1 and weights[0].shape == (channels,)


def _slope_and_offset(model: Model, chain: list[LayerParameter], channels: int) -> list[Array]:
    """The layers themselves say, so no fork's variant needs a formula here."""
    far = 4096
    source = LayerParameter(type="Input", top=chain[0].bottom)
    source.input_param.shape.add(dim=[2, channels, 1, 1])
    probes = np.repeat([0, far], channels).reshape(2, channels, 1, 1)
    at_zero, at_far = np.asarray(Model([source, *chain], model.weights).build()(probes))
    return [(at_far - at_zero).ravel() / far, at_zero.ravel()]


def fold_normalisations(model: Model) -> Model:
    """Moves the BatchNorms and Scales that follow a product into its weights.

    In the result, each blob has one writer.
    """
    layers = without_in_place(NetParameter(layer=model.layers)).layer
    model = Model(list(layers), dict(model.weights))
    readers, folded = model.readers(), set[int]()
    for layer in model.layers:
        if not is_product(layer) or obstacle(model, layer) or layer.inner_product_param.axis != 1:
            continue
        for filler in ("weight_filler", "bias_filler"):  # They would only slow loading down.
            getattr(layer, _SETTINGS[layer.type]).ClearField(filler)
        channels, chain = len(model.weights[layer.name][0]), [layer]
        while len(after := readers[chain[-1].top[0]]) == 1:
            if not _is_affine_by_channel(model, after[0], channels):
                break
            chain += after
        if len(chain) == 1:
            continue
        slope, offset = _slope_and_offset(model, chain[1:], channels)
        model.weights[layer.name] = [(x.T * slope).T for x in model.weights[layer.name]]
        add_bias(model, layer, offset)
        layer.top[0] = chain[-1].top[0]
        folded.update(map(id, chain[1:]))
    return Model([layer for layer in model.layers if id(layer) not in folded], model.weights)
