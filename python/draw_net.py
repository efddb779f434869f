#!/usr/bin/env python3
"""Draws a net's graph."""

import argparse

import caffe
from caffe import _command_line, draw

PHASES = {"TRAIN": caffe.TRAIN, "TEST": caffe.TEST, "ALL": None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("input_net_proto_file", help="the net's prototxt")
    add("output_image_file", help="its extension chooses the format: .png, .svg, .pdf, .gv, ...")
    add("--rankdir", choices=["LR", "RL", "TB", "BT"], default="LR", help="the graph's direction")
    add("--phase", choices=list(PHASES), default="ALL", help="whose layers to draw")
    add("--display_lrm", action="store_true", help="show each layer's lr_mult")
    flags = parser.parse_args()

    net = caffe.read_net(flags.input_net_proto_file)
    draw.draw_net_to_file(
        net, flags.output_image_file, flags.rankdir, PHASES[flags.phase], flags.display_lrm
    )
    _command_line.show(f"Drew {flags.output_image_file}")


if __name__ == "__main__":
    _command_line.run(main)
