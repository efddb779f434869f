#!/usr/bin/env python3
"""Writes the prototxts of the residual nets in this folder."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent


class NetText:
    """A prototxt under construction. Each method adds layers, and returns the name of their top."""

    def __init__(self, name: str, *, training: bool, average_fraction: float) -> None:
        self.lines = ["# Written by models/make_resnets.py.", f'name: "{name}"']
        self.training = training
        self.average_fraction = average_fraction

    def layer(self, name: str, kind: str, bottoms: list[str], top: str, *settings: str) -> str:
        links = "".join(f' bottom: "{bottom}"' for bottom in bottoms)
        head = f'layer {{ name: "{name}" type: "{kind}"{links} top: "{top}"'
        self.lines.append("\n  ".join([head, *settings]) + " }")
        return top

    def filler(self, text: str) -> str:
        return f"\n    weight_filler {{ {text} }}" if self.training else ""

    def input(self, *shape: int) -> str:
        dims = " ".join(f"dim: {size}" for size in shape)
        return self.layer("data", "Input", [], "data", f"input_param {{ shape {{ {dims} }} }}")

    def database(self, phase: str, source: str, batch: int, transform: str, order: str = "") -> str:
        return self.layer(
            "data",
            "Data",
            [],
            "data",
            f'top: "label" include {{ phase: {phase} }}',
            f"transform_param {{ {transform} }}",
            f'data_param {{ source: "{source}" backend: LMDB batch_size: {batch}{order} }}',
        )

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

    def relu(self, blob: str) -> str:
        return self.layer(f"{blob}_relu", "ReLU", [blob], blob)

    def join(self, name: str, branch: str, shortcut: str) -> str:
        return self.relu(self.layer(name, "Eltwise", [branch, shortcut], name))

    def classifier(self, bottom: str, classes: int, smoothing: float = 0) -> None:
        pool = "pooling_param { pool: AVE global_pooling: true }"
        self.layer("pool", "Pooling", [bottom], "pool", pool)
        filler = self.filler('type: "gaussian" std: 0.01')
        product = f"inner_product_param {{ num_output: {classes}{filler} }}"
        self.layer("scores", "InnerProduct", ["pool"], "scores", product)
        if not self.training:
            self.layer("prob", "Softmax", ["scores"], "prob")
            return
        both, in_test = ["scores", "label"], "include { phase: TEST }"
        smooth = [f"loss_param {{ label_smoothing: {smoothing} }}"] if smoothing else []
        self.layer("loss", "SoftmaxWithLoss", both, "loss", *smooth)
        self.layer("accuracy", "Accuracy", both, "accuracy", in_test)
        if classes > 10:
            self.layer("top5", "Accuracy", both, "top5", in_test, "accuracy_param { top_k: 5 }")


def resnet14(training: bool) -> NetText:
    """For 28x28 grey images: three stages of two basic blocks."""
    net = NetText("ResNet-14", training=training, average_fraction=0.95)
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
    net.classifier(top, 10)
    return net


def resnet50(training: bool) -> NetText:
    """For ImageNet, with each stage's stride in a 3x3 convolution (known as version 1.5)."""
    net = NetText("ResNet-50", training=training, average_fraction=0.9)
    if training:
        normalise = "mean_value: [103.53, 116.28, 123.68] std_value: [57.38, 57.12, 58.4]"
        both = f"crop_size: 224 force_color: true\n    {normalise}"
        augment = f"random_resized_crop {{}} mirror: true {both}"
        net.database("TRAIN", "data/imagenet/train_lmdb", 256, augment, " shuffle: true")
        net.database("TEST", "data/imagenet/val_lmdb", 250, f"resize_shorter: 256 {both}")
    else:
        net.input(1, 3, 224, 224)
    top = net.relu(net.conv_norm("stem", "data", 64, 7, 2))
    pool = "pooling_param { pool: MAX kernel_size: 3 stride: 2 }"
    top = net.layer("stem_pool", "Pooling", [top], "stem_pool", pool)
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
    net.classifier(top, 1000, smoothing=0.1)
    return net


MODELS: dict[str, Callable[[bool], NetText]] = {"resnet14": resnet14, "resnet50": resnet50}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only list the files that differ")
    check = parser.parse_args().check
    outdated = False
    for folder, make in MODELS.items():
        for name, training in (("train_val", True), ("deploy", False)):
            path = HERE / folder / f"{name}.prototxt"
            text = "\n".join(make(training).lines) + "\n"
            if not check:
                path.write_text(text)
            elif not path.exists() or path.read_text() != text:
                print(f"{path} differs from what {Path(__file__).name} writes")
                outdated = True
    return 1 if outdated else 0


if __name__ == "__main__":
    sys.exit(main())
