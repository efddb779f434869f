#!/usr/bin/env python3
"""Writes the prototxts of the ImageNet nets that have published weights.

Layers have the names and shapes that those weights need.
"""

import sys
from functools import partial

from net_text import NetText, write_models

WARPED = "resize_height: 256 resize_width: 256"
SHORTER = "resize_shorter: 256"
CAFFE_MEAN = "mean_value: [104, 117, 123]"
MOBILENET_MEAN = "mean_value: [103.94, 116.78, 123.68] scale: 0.017"
TIMM_MEAN = "mean_value: [103.53, 116.28, 123.675] std_value: [57.375, 57.12, 58.395]"

# The widths of 1x1, 3x3_reduce, 3x3, 5x5_reduce, 5x5 and pool_proj.
INCEPTIONS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


class ZooText(NetText):
    """Starts with a blob "data" of colour images, `side` pixels square."""

    def __init__(self, name: str, training: bool, side: int, resize: str, normalise: str) -> None:
        super().__init__(name, training=training)
        if not training:
            self.input(1, 3, side, side)
            return
        both = f"{resize} crop_size: {side} force_color: true\n    {normalise}"
        mirrored = f"mirror: true {both}"
        self.database("TRAIN", "data/imagenet/train_lmdb", 64, mirrored, " shuffle: true")
        self.database("TEST", "data/imagenet/val_lmdb", 50, both)

    def conv(
        self,
        name: str,
        bottom: str,
        width: int,
        kernel: int,
        stride: int = 1,
        *,
        padded: bool = True,
        group: int = 1,
        bias: bool = True,
    ) -> str:
        settings = f"num_output: {width} kernel_size: {kernel}"
        settings += f" stride: {stride}" * (stride > 1)
        settings += f" pad: {kernel // 2}" * (padded and kernel > 1)
        settings += f" group: {group}" * (group > 1) + " bias_term: false" * (not bias)
        settings += self.filler('type: "msra"')
        return self.layer(
            name, "Convolution", [bottom], name, f"convolution_param {{ {settings} }}"
        )

    def norm(self, name: str, scale_name: str, bottom: str, top: str = "") -> str:
        top = self.layer(name, "BatchNorm", [bottom], top or bottom)
        return self.layer(scale_name, "Scale", [top], top, "scale_param { bias_term: true }")

    def lrn(self, name: str, bottom: str) -> str:
        return self.layer(name, "LRN", [bottom], name, "lrn_param { local_size: 5 alpha: 0.0001 }")

    def dropout(self, name: str, blob: str, ratio: float = 0.5) -> str:
        settings = f"dropout_param {{ dropout_ratio: {ratio} }}"
        return self.layer(name, "Dropout", [blob], blob, settings)

    def concat(self, name: str, *parts: str) -> str:
        return self.layer(name, "Concat", list(parts), name)

    def unit(self, prefix: str, part: str, bottom: str, width: int, kernel: int) -> str:
        """A convolution and its ReLU, as GoogLeNet and SqueezeNet name them."""
        top = self.conv(f"{prefix}/{part}", bottom, width, kernel)
        return self.relu(top, f"{prefix}/relu_{part}")

    def three_products(self, top: str) -> NetText:
        for index in (6, 7):
            top = self.relu(self.product(f"fc{index}", top, 4096), f"relu{index}")
            self.dropout(f"drop{index}", top)
        return self.finish(self.product("fc8", top, 1000))


def alexnet(training: bool, pool_first: bool = False) -> NetText:
    """CaffeNet is AlexNet with each pool before its LRN."""
    net = ZooText("CaffeNet" if pool_first else "AlexNet", training, 227, WARPED, CAFFE_MEAN)

    def shrink(index: int, top: str) -> str:
        net.relu(top, f"relu{index}")
        if pool_first:
            return net.lrn(f"norm{index}", net.pool(f"pool{index}", top))
        return net.pool(f"pool{index}", net.lrn(f"norm{index}", top))

    top = shrink(1, net.conv("conv1", "data", 96, 11, 4, padded=False))
    top = shrink(2, net.conv("conv2", top, 256, 5, group=2))
    for index, width, group in ((3, 384, 1), (4, 384, 2), (5, 256, 2)):
        top = net.relu(net.conv(f"conv{index}", top, width, 3, group=group), f"relu{index}")
    return net.three_products(net.pool("pool5", top))


def vgg16(training: bool) -> NetText:
    net = ZooText("VGG-16", training, 224, SHORTER, "mean_value: [103.939, 116.779, 123.68]")
    top = "data"
    for stage, (width, depth) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        for index in range(1, depth + 1):
            top = net.relu(net.conv(f"conv{stage}_{index}", top, width, 3), f"relu{stage}_{index}")
        top = net.pool(f"pool{stage}", top, "MAX kernel_size: 2 stride: 2")
    return net.three_products(top)


def googlenet(training: bool) -> NetText:
    net = ZooText("GoogLeNet", training, 224, WARPED, CAFFE_MEAN)
    top = net.relu(net.conv("conv1/7x7_s2", "data", 64, 7, 2), "conv1/relu_7x7")
    top = net.lrn("pool1/norm1", net.pool("pool1/3x3_s2", top))
    top = net.unit("conv2", "3x3", net.unit("conv2", "3x3_reduce", top, 64, 1), 192, 3)
    top = net.lrn("conv2/norm2", top)
    for place, (direct, reduce3, width3, reduce5, width5, pooled) in INCEPTIONS.items():
        if place.endswith("a"):
            top = net.pool(f"pool{int(place[0]) - 1}/3x3_s2", top)
        name = f"inception_{place}"
        parts = [net.unit(name, "1x1", top, direct, 1)]
        for side, narrow, wide in ((3, reduce3, width3), (5, reduce5, width5)):
            reduced = net.unit(name, f"{side}x{side}_reduce", top, narrow, 1)
            parts.append(net.unit(name, f"{side}x{side}", reduced, wide, side))
        pool = net.pool(f"{name}/pool", top, "MAX kernel_size: 3 pad: 1")
        top = net.concat(f"{name}/output", *parts, net.unit(name, "pool_proj", pool, pooled, 1))
    top = net.dropout("pool5/drop_7x7_s1", net.average("pool5/7x7_s1", top), 0.4)
    return net.finish(net.product("loss3/classifier", top, 1000))


def squeezenet(training: bool) -> NetText:
    net = ZooText("SqueezeNet 1.1", training, 227, WARPED, CAFFE_MEAN)
    top = net.relu(net.conv("conv1", "data", 64, 3, 2, padded=False), "relu_conv1")
    for index in range(2, 10):
        if index in (2, 4, 6):
            top = net.pool(f"pool{index - 1}", top)
        name, width = f"fire{index}", 16 * (index // 2)
        narrow = net.unit(name, "squeeze1x1", top, width, 1)
        parts = [net.unit(name, f"expand{side}x{side}", narrow, 4 * width, side) for side in (1, 3)]
        top = net.concat(f"{name}/concat", *parts)
    top = net.relu(net.conv("conv10", net.dropout("drop9", top), 1000, 1), "relu_conv10")
    return net.finish(net.average("pool10", top))


def mobilenet(training: bool) -> NetText:
    net = ZooText("MobileNet v1", training, 224, SHORTER, MOBILENET_MEAN)

    def unit(place: str, top: str, width: int, kernel: int, stride: int, group: int = 1) -> str:
        top = net.conv(f"conv{place}", top, width, kernel, stride, group=group, bias=False)
        return net.relu(net.norm(f"{top}/bn", f"{top}/scale", top), f"relu{place}")

    places = ["2_1", "2_2", "3_1", "3_2", "4_1", "4_2", *(f"5_{i}" for i in range(1, 7)), "6"]
    top, inputs = unit("1", "data", 32, 3, 2), 32
    for place, width in zip(places, (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024), strict=True):
        stride = 2 if width > max(inputs, 64) else 1
        top = unit(f"{place}/dw", top, inputs, 3, stride, group=inputs)
        top, inputs = unit(f"{place}/sep", top, width, 1, 1), width
    return net.finish(net.conv("fc7", net.average("pool6", top), 1000, 1))


def mobilenet_v2(training: bool) -> NetText:
    """The published net has plain ReLUs, and its third stride in conv4_7."""
    net = ZooText("MobileNet v2", training, 224, SHORTER, MOBILENET_MEAN)

    def unit(place: str, top: str, width: int, kernel: int, stride: int = 1, group: int = 1) -> str:
        top = net.conv(f"conv{place}", top, width, kernel, stride, group=group, bias=False)
        top = net.norm(f"{top}/bn", f"{top}/scale", top, f"{top}/bn")
        return top if place.endswith("linear") else net.relu(top, f"relu{place}")

    stages = {2: (16, 24), 3: (24, 32), 4: (32, 32, 64, 64, 64, 64, 96), 5: (96, 96, 160)}
    stages[6] = (160, 160, 320)
    top, inputs = unit("1", "data", 32, 3, 2), 32
    for stage, widths in stages.items():
        for index, width in enumerate(widths, 1):
            place = f"{stage}_{index}"
            wide = inputs if place == "2_1" else 6 * inputs
            stride = 2 if index == len(widths) and stage < 6 else 1
            branch = unit(f"{place}/expand", top, wide, 1)
            branch = unit(f"{place}/dwise", branch, wide, 3, stride, group=wide)
            branch = unit(f"{place}/linear", branch, width, 1)
            if width == inputs:
                branch = net.layer(f"block_{place}", "Eltwise", [top, branch], f"block_{place}")
            top, inputs = branch, width
    top = net.average("pool6", unit("6_4", top, 1280, 1))
    return net.finish(net.conv("fc7", top, 1000, 1))


def msra_resnet50(training: bool) -> NetText:
    """The first ResNet-50, with each stage's stride in a 1x1 convolution."""
    net = ZooText("ResNet-50 v1", training, 224, SHORTER, CAFFE_MEAN)

    def unit(place: str, top: str, width: int, kernel: int, stride: int = 1) -> str:
        top = net.conv(f"res{place}", top, width, kernel, stride, bias=False)
        return net.norm(f"bn{place}", f"scale{place}", top)

    top = net.norm("bn_conv1", "scale_conv1", net.conv("conv1", "data", 64, 7, 2))
    top = net.pool("pool1", net.relu(top))
    for stage, letters in enumerate(("abc", "abcd", "abcdef", "abc"), 2):
        width = 16 << stage
        for letter in letters:
            place, stride = f"{stage}{letter}_branch", 2 if stage > 2 and letter == "a" else 1
            shortcut = unit(f"{place}1", top, 4 * width, 1, stride) if letter == "a" else top
            top = net.relu(unit(f"{place}2a", top, width, 1, stride))
            top = net.relu(unit(f"{place}2b", top, width, 3))
            top = net.join(f"res{stage}{letter}", shortcut, unit(f"{place}2c", top, 4 * width, 1))
    return net.finish(net.product("fc1000", net.average("pool5", top), 1000))


def timm_resnet(depth: int, training: bool) -> NetText:
    """Layers are named as PyTorch's modules, which is how their tensors are found."""
    net = ZooText(f"ResNet-{depth}", training, 224, "resize_shorter: 235", TIMM_MEAN)
    counts = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]
    # The kernel and the relative width of each convolution in a block.
    block = {18: ((3, 1), (3, 1)), 50: ((1, 1), (3, 1), (1, 4))}[depth]

    def unit(conv: str, norm: str, top: str, width: int, kernel: int, stride: int) -> str:
        top = net.conv(conv, top, width, kernel, stride, bias=False)
        return net.norm(norm, f"{norm}_scale", top)

    top, inputs = net.relu(unit("conv1", "bn1", "data", 64, 7, 2)), 64
    top = net.pool("maxpool", top, "MAX kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR")
    strided = 1 + [kernel for kernel, _ in block].index(3)
    for stage, count in enumerate(counts, 1):
        width = 32 << stage
        outputs = width * block[-1][1]
        for index in range(count):
            name, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            shortcut = top
            if inputs != outputs:
                side = f"{name}.downsample"
                shortcut = unit(f"{side}.0", f"{side}.1", top, outputs, 1, stride)
            for i, (kernel, factor) in enumerate(block, 1):
                step = stride if i == strided else 1
                top = unit(f"{name}.conv{i}", f"{name}.bn{i}", top, factor * width, kernel, step)
                if i < len(block):
                    net.relu(top)
            top, inputs = net.join(name, top, shortcut), outputs
    return net.finish(net.product("fc", net.average("global_pool", top), 1000))


def main() -> int:
    return write_models(
        __file__,
        {
            "bvlc_alexnet": alexnet,
            "bvlc_googlenet": googlenet,
            "bvlc_reference_caffenet": partial(alexnet, pool_first=True),
            "mobilenet": mobilenet,
            "mobilenet_v2": mobilenet_v2,
            "msra_resnet50": msra_resnet50,
            "squeezenet": squeezenet,
            "timm_resnet18": partial(timm_resnet, 18),
            "timm_resnet50": partial(timm_resnet, 50),
            "vgg16": vgg16,
        },
    )


if __name__ == "__main__":
    sys.exit(main())
