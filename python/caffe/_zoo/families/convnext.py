"""ConvNeXt. Its linear layers are 1x1 convolutions here, so nothing is transposed."""

from ...net_spec import Top
from .residual import Blocks
from .writer import Writer


def convnext(net: Writer, x: Top) -> Top:
    stages = {stage: list(net.children(f"{stage}.blocks")) for stage in net.children("stages")}
    blocks = Blocks(net, sum(map(len, stages.values())), eps=1e-6)
    if net.is_convolution("stem.1"):
        x = blocks.norm("stem.2", net.conv("stem.1", net.conv("stem.0", x, 2), 2), axis=1)
    else:
        x = blocks.norm("stem.1", net.patches("stem.0", x), axis=1)
    for stage, names in stages.items():
        if net.has(f"{stage}.downsample"):
            x = net.patches(f"{stage}.downsample.1", blocks.norm(f"{stage}.downsample.0", x, 1))
        for name in names:
            x = blocks.convolutional(name, x)
    if net.has("norm_pre"):
        x = net.average("head.pool", blocks.norm("norm_pre", x, axis=1))
    else:
        x = blocks.norm("head.norm", net.average("head.pool", x), axis=1)
    return net.classifier("head.fc", x)
