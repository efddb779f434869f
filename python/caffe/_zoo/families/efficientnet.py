"""The nets of inverted residual blocks: EfficientNet, MobileNetV2 and MobileNetV3."""

from collections.abc import Sequence
from typing import NamedTuple

from ...net_spec import Top
from .writer import HARD_SIGMOID, HARD_SWISH, RELU, RELU6, SIGMOID, SWISH, Activation, Writer


class _Stage(NamedTuple):
    stride: int
    activation: Activation
    # Those of squeeze-and-excitation.
    inner: Activation = RELU
    gate: Activation = HARD_SIGMOID


def _block(net: Writer, block: str, x: Top, stage: _Stage, stride: int) -> Top:
    if net.has(f"{block}.conv"):
        return net.unit(f"{block}.conv", f"{block}.bn1", x, stage.activation, stride)
    y, norms = x, (f"{block}.bn{number}" for number in (1, 2, 3))
    widens = net.has(f"{block}.conv_pwl")
    if widens:
        y = net.unit(f"{block}.conv_pw", next(norms), y, stage.activation)
    y = net.unit(f"{block}.conv_dw", next(norms), y, stage.activation, stride)
    y = net.excite(f"{block}.se", ("conv_reduce", "conv_expand"), y, stage.inner, stage.gate)
    y = net.unit(f"{block}.conv_pwl" if widens else f"{block}.conv_pw", next(norms), y)
    keeps_shape = stride == 1 and net.channels[y] == net.channels[x]
    return net.add(block, "Eltwise", y, x) if keeps_shape else y


def _body(net: Writer, x: Top, activation: Activation, stages: Sequence[_Stage]) -> Top:
    x = net.unit("conv_stem", "bn1", x, activation, stride=2)
    for number, stage in enumerate(stages):
        for index, block in enumerate(net.children(f"blocks.{number}")):
            x = _block(net, block, x, stage, 1 if index else stage.stride)
    return x


def efficientnet(net: Writer, x: Top, activation: Activation = SWISH) -> Top:
    stages = [_Stage(stride, activation, activation, SIGMOID) for stride in (1, 2, 2, 2, 1, 2, 1)]
    x = net.unit("conv_head", "bn2", _body(net, x, activation, stages), activation)
    return net.classifier("classifier", net.average("global_pool", x))


def mobilenet_v2(net: Writer, x: Top) -> Top:
    return efficientnet(net, x, RELU6)


def _mobilenet_v3(net: Writer, x: Top, with_relu: Sequence[int], others: Sequence[int]) -> Top:
    """The arguments are the strides of its stages."""
    stages = [_Stage(stride, RELU) for stride in with_relu]
    stages += [_Stage(stride, HARD_SWISH) for stride in others]
    x = net.conv("conv_head", net.average("global_pool", _body(net, x, HARD_SWISH, stages)))
    return net.classifier("classifier", net.activate("conv_head", x, HARD_SWISH))


def mobilenet_v3_small(net: Writer, x: Top) -> Top:
    return _mobilenet_v3(net, x, (2, 2), (2, 1, 2, 1))


def mobilenet_v3_large(net: Writer, x: Top) -> Top:
    return _mobilenet_v3(net, x, (1, 2, 2), (2, 1, 2, 1))
