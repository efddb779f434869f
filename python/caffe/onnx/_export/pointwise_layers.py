"""Layers that treat each element by itself."""

import functools
import math

from .layer import Layer, exports

_PLAIN = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}


@exports(*_PLAIN)
def _plain(layer: Layer) -> str:
    return layer.op(_PLAIN[layer.param.type], layer.x)


@exports("Dropout")
def _dropout(layer: Layer) -> str:
    p = layer.param.dropout_param
    if layer.training or p.sample_weights_test:
        layer.refuse("a Dropout that drops values in testing")
    return layer.affine(layer.x, 1 if p.scale_train else 1 - p.dropout_ratio)


@exports("ReLU")
def _relu(layer: Layer) -> str:
    slope = layer.param.relu_param.negative_slope
    return layer.op("LeakyRelu", layer.x, alpha=slope) if slope else layer.op("Relu", layer.x)


@exports("PReLU")
def _prelu(layer: Layer) -> str:
    return layer.op("PRelu", layer.x, layer.blobs[0].reshape(-1, *[1] * (len(layer.shape) - 2)))


@exports("ELU")
def _elu(layer: Layer) -> str:
    return layer.op("Elu", layer.x, alpha=layer.param.elu_param.alpha)


@exports("Clip")
def _clip(layer: Layer) -> str:
    return layer.op("Clip", layer.x, layer.param.clip_param.min, layer.param.clip_param.max)


@exports("Swish")
def _swish(layer: Layer) -> str:
    gate = layer.op("Sigmoid", layer.affine(layer.x, layer.param.swish_param.beta))
    return layer.op("Mul", layer.x, gate)


@exports("Threshold")
def _threshold(layer: Layer) -> str:
    return layer.as_floats(layer.op("Greater", layer.x, layer.param.threshold_param.threshold))


def _log_of_base(base: float) -> float:
    return 1 if base == -1 else math.log(base)


@exports("Exp")
def _exp(layer: Layer) -> str:
    p = layer.param.exp_param
    rate = _log_of_base(p.base)
    return layer.op("Exp", layer.affine(layer.x, rate * p.scale, rate * p.shift))


@exports("Log")
def _log(layer: Layer) -> str:
    p = layer.param.log_param
    natural = layer.op("Log", layer.affine(layer.x, p.scale, p.shift))
    return layer.affine(natural, 1 / _log_of_base(p.base))


@exports("Power")
def _power(layer: Layer) -> str:
    p = layer.param.power_param
    base = layer.affine(layer.x, p.scale, p.shift)
    return base if p.power == 1 else layer.op("Pow", base, p.power)


@exports("Eltwise")
def _eltwise(layer: Layer) -> str:
    p = layer.param.eltwise_param
    op = {p.SUM: "Add", p.PROD: "Mul", p.MAX: "Max"}[p.operation]
    terms = map(layer.affine, layer.bottoms, p.coeff or [1] * len(layer.bottoms))
    return functools.reduce(functools.partial(layer.op, op), terms)
