#!/usr/bin/env python3
"""Prints a net as a table, with a line for each layer. It needs pycaffe on PYTHONPATH."""

import argparse
from typing import Any

import caffe
from caffe import _command_line
from caffe.draw import describe_window


def learning(layer: Any) -> str:
    """The `param` entries that say more than the defaults."""
    entries = []
    for spec in layer.param:
        words = [spec.name] if spec.name else []
        words += [f"lr x{spec.lr_mult:g}"] * (spec.lr_mult != 1)
        words += [f"decay x{spec.decay_mult:g}"] * (spec.decay_mult != 1)
        entries.append(" ".join(words) or "-")
    return f"({', '.join(entries)})" if set(entries) - {"-"} else ""


def geometry(layer: Any) -> str:
    words = describe_window(layer)
    for param in (layer.convolution_param, layer.inner_product_param, layer.recurrent_param):
        if param.HasField("num_output"):
            words.insert(0, f"outputs: {param.num_output}")
    if layer.convolution_param.group != 1:
        words.append(f"groups: {layer.convolution_param.group}")
    return ", ".join(words)


def row(layer: Any) -> list[str]:
    weights = [f"{weight:g} * " for weight in layer.loss_weight] + [""] * len(layer.top)
    tops = ", ".join(weight + top for weight, top in zip(weights, layer.top, strict=False))
    bottoms = ", ".join(layer.bottom)
    return [layer.name, layer.type, bottoms, "->", tops, geometry(layer), learning(layer)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filename", help="the net's prototxt")
    parser.add_argument(
        "-w", "--max-width", type=int, default=30, help="pad columns to at most this"
    )
    flags = parser.parse_args()

    rows = [row(layer) for layer in caffe.read_net(flags.filename).layer]
    widths = [min(max(map(len, column)), flags.max_width) for column in zip(*rows, strict=True)]
    for cells in rows:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())


if __name__ == "__main__":
    _command_line.run(main)
