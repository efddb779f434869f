#!/usr/bin/env python3
"""Writes the prototxts of the residual nets that come with a solver."""

import sys

from net_text import NetText, write_models


class ResNetText(NetText):
    def __init__(self, name: str, *, training: bool, average_fraction: float) -> None:
        super().__init__(name, training=training)
        self.average_fraction = average_fraction

    def conv_norm(
        self, name: str, bottom: str, width: int, kernel: int, stride: int = 1, gain: int = 1
    ) -> str:
        """Convolution, BatchNorm and Scale. The scale starts at `gain`."""
        shape = f"num_output: {width} kernel_size: {kernel} stride: {stride} pad: {kernel // 2}"
        filler = self.filler('type: "msra" variance_norm: FAN_OUT')
        conv = f"convolution_param {{ {shape} bias_term: false{filler} }}"
        self.layer(name, "Convolution", [bottom], name, conv)
        norm, scale = [], ["scale_param { bias_term: true }"]
        if self.training:
            norm = [f"batch_norm_param {{ moving_average_fraction: {self.average_fraction} }}"]
            scale = [
                "param { decay_mult: 0 } param { decay_mult: 0 }",
                f"scale_param {{ bias_term: true filler {{ value: {gain} }} }}",
            ]
        self.layer(f"{name}_norm", "BatchNorm", [name], name, *norm)
        return self.layer(f"{name}_scale", "Scale", [name], name, *scale)


def resnet14(training: bool) -> NetText:
    """For 28x28 grey images: three stages of two basic blocks."""
    net = ResNetText("ResNet-14", training=training, average_fraction=0.95)
    if training:
        normalise = "mean_value: 73 scale: 0.0111"  # Fashion-MNIST's mean, and 1 / its deviation.
        net.database("TRAIN", "data/fashion_mnist/train_lmdb", 128, f"{normalise} mirror: true")
        net.database("TEST", "data/fashion_mnist/test_lmdb", 250, normalise)
    else:
        net.input(1, 1, 28, 28)
    top = net.relu(net.conv_norm("stem", "data", 32, 3))
    for stage, width in enumerate((32, 64, 128), start=1):
        for block in (1, 2):
            name = f"stage{stage}_{block}"
            stride = 2 if stage > 1 and block == 1 else 1
            shortcut = net.conv_norm(f"{name}_skip", top, width, 1, stride) if stride > 1 else top
            branch = net.relu(net.conv_norm(f"{name}a", top, width, 3, stride))
            top = net.join(name, net.conv_norm(f"{name}b", branch, width, 3), shortcut)
    return net.finish(net.product("scores", net.average("pool", top), 10), top5=False)


def resnet9(training: bool) -> NetText:
    """For 28x28 grey images: few and wide layers, which a GPU is fast at."""
    net = ResNetText("ResNet-9", training=training, average_fraction=0.9)
    if training:
        normalise = "mean_value: 73 scale: 0.0111"
        augment = (
            "pad: 2 pad_value: 0 crop_size: 28 mirror: true random_erasing { probability: 0.5 }"
        )
        order = "\n    shuffle: true cache: true"
        net.database(
            "TRAIN", "data/fashion_mnist/train_lmdb", 256, f"{normalise}\n    {augment}", order
        )
        net.database("TEST", "data/fashion_mnist/test_lmdb", 1000, normalise, " cache: true")
    else:
        net.input(1, 1, 28, 28)
    top = net.relu(net.conv_norm("stem", "data", 64, 3))
    for stage, width in enumerate((128, 256), start=1):
        name = f"stage{stage}"
        top = net.relu(net.conv_norm(f"{name}_wider", top, width, 3))
        top = net.pool(f"{name}_pool", top, "MAX kernel_size: 2 stride: 2")
        branch = net.relu(net.conv_norm(f"{name}a", top, width, 3))
        top = net.join(name, net.conv_norm(f"{name}b", branch, width, 3), top)
    top = net.average("pool", net.relu(net.conv_norm("last", top, 256, 3)))
    return net.finish(net.product("scores", top, 10), top5=False, smoothing=0.1)


def resnet50(training: bool) -> NetText:
    """For ImageNet, with each stage's stride in a 3x3 convolution (known as version 1.5)."""
    net = ResNetText("ResNet-50", training=training, average_fraction=0.9)
    if training:
        normalise = "mean_value: [103.53, 116.28, 123.68] std_value: [57.38, 57.12, 58.4]"
        both = f"crop_size: 224 force_color: true\n    {normalise}"
        augment = f"random_resized_crop {{}} mirror: true {both}"
        net.database("TRAIN", "data/imagenet/train_lmdb", 256, augment, " shuffle: true")
        net.database("TEST", "data/imagenet/val_lmdb", 250, f"resize_shorter: 256 {both}")
    else:
        net.input(1, 3, 224, 224)
    top = net.relu(net.conv_norm("stem", "data", 64, 7, 2))
    top = net.pool("stem_pool", top)
    for stage, (width, blocks) in enumerate(((64, 3), (128, 4), (256, 6), (512, 3)), start=1):
        for block in range(1, blocks + 1):
            name = f"stage{stage}_{block}"
            stride = 2 if stage > 1 and block == 1 else 1
            wide = 4 * width
            shortcut = net.conv_norm(f"{name}_skip", top, wide, 1, stride) if block == 1 else top
            branch = net.relu(net.conv_norm(f"{name}a", top, width, 1))
            branch = net.relu(net.conv_norm(f"{name}b", branch, width, 3, stride))
            # With a gain of 0 the block starts as its shortcut, which steadies the first steps.
            top = net.join(name, net.conv_norm(f"{name}c", branch, wide, 1, gain=0), shortcut)
    return net.finish(net.product("scores", net.average("pool", top), 1000), smoothing=0.1)


if __name__ == "__main__":
    sys.exit(
        write_models(__file__, {"resnet9": resnet9, "resnet14": resnet14, "resnet50": resnet50})
    )
