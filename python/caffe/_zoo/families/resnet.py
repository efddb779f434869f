"""ResNet, ResNeXt and their kin with squeeze-and-excitation, deep stems and pooled shortcuts."""

from ...net_spec import Top
from .writer import RELU, SIGMOID, Writer


def _stem(net: Writer, x: Top) -> Top:
    units = [("conv1", "bn1")]
    if net.has("conv1.0"):
        units = [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
    for index, (conv, norm) in enumerate(units):
        x = net.unit(conv, norm, x, RELU, stride=1 if index else 2)
    return net.add(
        "maxpool", "Pooling", x, pool="MAX", kernel_size=3, stride=2, pad=1, round_mode="FLOOR"
    )


def _shortcut(net: Writer, module: str, x: Top, stride: int) -> Top:
    if not net.has(module):
        return x
    if net.is_convolution(f"{module}.0"):
        return net.unit(f"{module}.0", f"{module}.1", x, stride=stride)
    if stride > 1:
        x = net.add(f"{module}.0", "Pooling", x, pool="AVE", kernel_size=2, stride=stride)
    return net.unit(f"{module}.1", f"{module}.2", x)


def _block(net: Writer, block: str, x: Top, stride: int) -> Top:
    shortcut = _shortcut(net, f"{block}.downsample", x, stride)
    strides = (1, stride, 1) if net.has(f"{block}.conv3") else (stride, 1)
    for number, step in enumerate(strides, 1):
        activation = RELU if number < len(strides) else None
        x = net.unit(f"{block}.conv{number}", f"{block}.bn{number}", x, activation, step)
    x = net.excite(f"{block}.se", ("fc1", "fc2"), x, RELU, SIGMOID)
    return net.activate(block, net.add(block, "Eltwise", x, shortcut), RELU)


def resnet(net: Writer, x: Top) -> Top:
    x = _stem(net, x)
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        for index, block in enumerate(net.children(f"layer{stage}")):
            x = _block(net, block, x, 1 if index else stride)
    return net.classifier("fc", net.average("global_pool", x))
