"""Translates a net, with its weights, into the PyTorch module that one would write by hand."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import torch
from torch import nn

import caffe
from caffe._definitions import read_window
from caffe.proto import caffe_pb2

from .. import BenchmarkError
from ..nets import IMAGES, Classifier

Layer: TypeAlias = caffe_pb2.LayerParameter


class Apply(nn.Module):
    """A layer without parameters."""

    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


class FlatLinear(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.flatten(1))


class Model(nn.Module):
    """Maps images to a list with the scores of each head.

    Attributes:
        counterparts: The parameter that stands for each learnt blob, by layer name and index.
    """

    def __init__(self, net: Classifier, weights: caffe.Net) -> None:
        super().__init__()
        self.head_names, self.head_weights = list(net.heads), list(net.heads.values())
        self.counterparts: dict[tuple[str, int], nn.Parameter] = {}
        self.modules_in_order = nn.ModuleList()
        self.names: list[tuple[list[str], str]] = []
        arrays = {
            name: [torch.from_numpy(blob.data.copy()) for blob in blobs]
            for name, blobs in weights.params.items()
        }
        producers = {IMAGES: "Input"}
        for group in _groups(net.layers):
            first, last = group[0], group[-1]
            if len(last.top) != 1:
                raise _untranslatable(last, f"{len(last.top)} tops")
            if first.type == "BatchNorm":
                module = _batch_norm(group, arrays)
            else:
                module = _translate(first, arrays.get(first.name, []), producers[first.bottom[0]])
            for index, parameter in enumerate(module.parameters()):
                if index < len(arrays[last.name]):
                    self.counterparts[last.name, index] = parameter
            self.modules_in_order.append(module)
            self.names.append((list(first.bottom), last.top[0]))
            producers[last.top[0]] = first.type

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        tensors = {IMAGES: images}
        for module, (inputs, output) in zip(self.modules_in_order, self.names, strict=True):
            tensors[output] = module(*(tensors[name] for name in inputs))
        return [tensors[name].flatten(1) for name in self.head_names]

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = [nn.functional.cross_entropy(scores, labels) for scores in self(images)]
        return sum(weight * loss for weight, loss in zip(self.head_weights, losses, strict=True))


def _groups(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Each layer by itself, but for a Scale that is the only reader of the BatchNorm before it."""
    groups: list[list[Layer]] = []
    for index, layer in enumerate(layers):
        before = layers[index - 1]
        follows = index > 0 and before.type == "BatchNorm" and layer.bottom == before.top
        if follows and layer.type == "Scale" and layer.scale_param.axis == 1:
            hidden = all(before.top[0] not in later.bottom for later in layers[index + 1 :])
            if hidden or layer.top == before.top:
                groups[-1].append(layer)
                continue
        groups.append([layer])
    return groups


def _untranslatable(layer: Layer, what: str) -> BenchmarkError:
    return BenchmarkError(f'layer "{layer.name}" ({layer.type}): no translation for {what}')


def _loaded(module: nn.Module, arrays: Sequence[torch.Tensor]) -> nn.Module:
    for name, array in zip(("weight", "bias"), arrays, strict=False):
        setattr(module, name, nn.Parameter(array))
    return module


def _batch_norm(group: list[Layer], arrays: Mapping[str, list[torch.Tensor]]) -> nn.Module:
    mean, variance, weight = arrays[group[0].name]
    module = nn.BatchNorm2d(len(mean), group[0].batch_norm_param.eps, affine=len(group) == 2)
    if weight.item() != 0:
        module.running_mean, module.running_var = mean / weight, variance / weight
    if len(group) == 2:
        _loaded(module, arrays[group[1].name])
        module.bias.requires_grad_(group[1].scale_param.bias_term)
    return module


def _convolution(layer: Layer, arrays: list[torch.Tensor]) -> nn.Module:
    param = layer.convolution_param
    if arrays[0].dim() != 4:
        raise _untranslatable(layer, "other than two spatial axes")
    outputs, inputs, *kernel = arrays[0].shape
    geometry = read_window(layer, (1, 1))[1:]
    channels = (inputs * param.group, outputs)
    module = nn.Conv2d(*channels, kernel, *geometry, param.group, param.bias_term, device="meta")
    return _loaded(module, arrays)


def _pooling(layer: Layer) -> nn.Module:
    param = layer.pooling_param
    if param.pool == param.STOCHASTIC:
        raise _untranslatable(layer, "stochastic pooling")
    if param.global_pooling:
        return (nn.AdaptiveMaxPool2d if param.pool == param.MAX else nn.AdaptiveAvgPool2d)(1)
    geometry = read_window(layer)[:3]
    kind = nn.MaxPool2d if param.pool == param.MAX else nn.AvgPool2d
    return kind(*geometry, ceil_mode=param.round_mode == param.CEIL)


def _eltwise(layer: Layer) -> nn.Module:
    param = layer.eltwise_param
    if any(coefficient != 1 for coefficient in param.coeff):
        raise _untranslatable(layer, "coefficients")
    join = {param.SUM: torch.add, param.PROD: torch.mul, param.MAX: torch.maximum}[param.operation]
    return Apply(lambda *inputs: functools.reduce(join, inputs))


def _translate(layer: Layer, arrays: list[torch.Tensor], producer: str) -> nn.Module:
    """`producer` is the type of the layer that wrote the first bottom."""
    match layer.type:
        case "Convolution":
            return _convolution(layer, arrays)
        case "InnerProduct" if not layer.inner_product_param.transpose:
            outputs, inputs = arrays[0].shape
            return _loaded(FlatLinear(inputs, outputs, len(arrays) > 1, device="meta"), arrays)
        case "Pooling":
            return _pooling(layer)
        case "ReLU":
            # Only the results of these are neither views nor needed for their own gradients.
            free = producer in ("BatchNorm", "Convolution", "InnerProduct", "Eltwise")
            in_place = free and layer.top == layer.bottom
            slope = layer.relu_param.negative_slope
            return nn.LeakyReLU(slope, in_place) if slope else nn.ReLU(in_place)
        case "Sigmoid":
            return nn.Sigmoid()
        case "TanH":
            return nn.Tanh()
        case "LRN" if layer.lrn_param.norm_region == layer.lrn_param.ACROSS_CHANNELS:
            lrn = layer.lrn_param
            return nn.LocalResponseNorm(lrn.local_size, lrn.alpha, lrn.beta, lrn.k)
        case "Dropout":
            return nn.Dropout(layer.dropout_param.dropout_ratio)
        case "Eltwise":
            return _eltwise(layer)
        case "Concat":
            axis = layer.concat_param.axis
            return Apply(lambda *inputs: torch.cat(inputs, axis))
        case "Flatten":
            return nn.Flatten(layer.flatten_param.axis, layer.flatten_param.end_axis)
        case "Reshape" if (layer.reshape_param.axis, layer.reshape_param.num_axes) == (0, -1):
            dims = list(layer.reshape_param.shape.dim)
            return Apply(lambda x: x.reshape([dim or x.shape[i] for i, dim in enumerate(dims)]))
    raise _untranslatable(layer, "this type, or these settings")
