"""Turns a draft into the net that a person would have written."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from ...proto import caffe_pb2
from .draft import Blob, Draft

Layer: TypeAlias = caffe_pb2.LayerParameter
_BIASED = {
    "Convolution": "convolution_param",
    "Deconvolution": "convolution_param",
    "InnerProduct": "inner_product_param",
    "Scale": "scale_param",
}
_NORMS = {
    "GroupNorm": "group_norm_param",
    "LayerNorm": "layer_norm_param",
    "RMSNorm": "rms_norm_param",
}
# Which layers may overwrite whose top. In BVLC Caffe, any other pair may spoil a gradient.
_LINEAR = (*_BIASED, "BatchNorm", "Bias")
_IN_PLACE_AFTER = {
    "BatchNorm": _LINEAR,
    "Scale": _LINEAR,
    "ReLU": (*_LINEAR, "sum"),
    "Dropout": (*_LINEAR, "ReLU"),
}


class _Net:
    """The layers of a draft that its outputs need, and who writes and reads each blob."""

    def __init__(self, draft: Draft, outputs: Mapping[str, Blob]) -> None:
        self.readers = Counter(blob.name for blob in outputs.values())
        needed = []
        for layer in reversed(draft.layers):
            if layer.type == "Input" or any(self.readers[top] for top in layer.top):
                self.readers.update(layer.bottom)
                needed.append(layer)
        draft.layers = self.layers = needed[::-1]
        self.writers = {top: layer for layer in self.layers for top in layer.top}

    def private_writer(self, blob: str) -> Layer | None:
        """The layer that writes a blob which has only one reader."""
        return self.writers[blob] if self.readers[blob] == 1 else None


def tidy(draft: Draft, outputs: Mapping[str, Blob]) -> list[Layer]:
    net = _Net(draft, outputs)
    for layer in net.layers:
        _skip_flatten(net, layer)
        _join_bias(net, layer, draft)
        _join_norm_terms(net, layer, draft)

    net = _Net(draft, outputs)
    blobs = {name: name for name in net.writers}
    endings = []
    for name, blob in outputs.items():
        if net.private_writer(blob.name) and net.writers[blob.name].type != "Input":
            blobs[blob.name] = name
        elif name != blob.name:  # Only a blob that no layer reads is an output.
            endings.append(draft.layer(name, "Split", [blob.name], [name]))
    layers = []
    for layer in net.layers:
        layers.append(layer)
        if unread := [top for top in layer.top if not net.readers[top]]:
            layers.append(draft.layer(f"{layer.name}_unused", "Silence", unread, []))
        if _may_work_in_place(net, layer) and blobs[layer.top[0]] == layer.top[0]:
            blobs[layer.top[0]] = blobs[layer.bottom[0]]
    layers += endings
    for layer in layers:
        for names in (layer.bottom, layer.top):
            names[:] = [blobs.get(name, name) for name in names]
    return layers


def _skip_flatten(net: _Net, layer: Layer) -> None:
    if layer.type == "InnerProduct" and layer.inner_product_param.axis == 1:
        writer = net.private_writer(layer.bottom[0])
        if writer and writer.type == "Flatten":
            layer.bottom[0] = writer.bottom[0]


def _join_bias(net: _Net, layer: Layer, draft: Draft) -> None:
    """A Bias becomes the bias term of the layer before it."""
    if layer.type != "Bias" or len(layer.bottom) != 1:
        return
    writer = net.private_writer(layer.bottom[0])
    if not writer or writer.type not in _BIASED or len(writer.bottom) != 1:
        return
    p = getattr(writer, _BIASED[writer.type])
    span = p.axis, p.num_axes if writer.type == "Scale" else 1
    is_free = not p.bias_term and not writer.param and not layer.param
    if is_free and span == (layer.bias_param.axis, layer.bias_param.num_axes):
        p.bias_term = True
        draft.weights[writer.name] += draft.weights[layer.name]
        writer.top[0] = layer.top.pop()
        net.writers[writer.top[0]] = writer


def _join_norm_terms(net: _Net, layer: Layer, draft: Draft) -> None:
    """A Scale or a Bias becomes that term of the normalisation before it."""
    if layer.type not in ("Scale", "Bias") or len(layer.bottom) != 1 or not layer.top:
        return
    writer = net.private_writer(layer.bottom[0])
    if not writer or writer.type not in _NORMS:
        return
    p, own = getattr(writer, _NORMS[writer.type]), getattr(layer, f"{layer.type.lower()}_param")
    rank = len(draft.shapes[layer.name])
    span = (1, 1) if writer.type == "GroupNorm" else (p.axis % rank, p.num_axes)
    term = f"{layer.type.lower()}_term"
    if span != (own.axis, own.num_axes) or p.bias_term or getattr(p, term):
        return
    p.ClearField(term)
    if not getattr(p, term):
        setattr(p, term, True)
    while layer.param and len(writer.param) < len(draft.weights[writer.name]):
        writer.param.add()
    writer.param.extend(layer.param)
    draft.weights[writer.name] += draft.weights[layer.name]
    writer.top[0] = layer.top.pop()
    net.writers[writer.top[0]] = writer


def _may_work_in_place(net: _Net, layer: Layer) -> bool:
    writer = net.private_writer(layer.bottom[0]) if len(layer.bottom) == 1 else None
    if not writer or layer.relu_param.negative_slope < 0:
        return False
    is_sum = writer.type == "Eltwise" and writer.eltwise_param.operation == writer.eltwise_param.SUM
    return ("sum" if is_sum else writer.type) in _IN_PLACE_AFTER.get(layer.type, ())
