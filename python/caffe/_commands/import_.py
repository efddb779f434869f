"""Turns an ONNX model into a deploy net and its weights, which can be trained.

caffe import --model resnet18.onnx --output resnet18/
"""

import argparse
from pathlib import Path

from .._command_line import show
from .._errors import Error
from .._files import require_replaceable
from . import _onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="the ONNX file")
    add("--output", required=True, type=Path, help="a folder for deploy.prototxt and the weights")
    _onnx.add_shared_arguments(parser)
    add("--portable", action="store_true", help="use only what BVLC Caffe 1.0 has")
    add("--overwrite", action="store_true", help="replace a net that is in the folder")


def run(flags: argparse.Namespace) -> None:
    from ..onnx import import_net

    prototxt, weights = flags.output / "deploy.prototxt", flags.output / "weights.caffemodel"
    for path in (prototxt, weights):
        if path.exists() and not flags.overwrite:
            raise Error(f"{path} exists; choose another --output, or give --overwrite")
    require_replaceable(prototxt, "a net", lambda text: b"layer" in text and b"\0" not in text)
    with _onnx.plain_warnings():
        conversion = import_net(
            flags.model, outputs=flags.blobs, shapes=dict(flags.shape), portable=flags.portable
        )
    flags.output.mkdir(parents=True, exist_ok=True)
    conversion.save_caffe(prototxt, weights)
    net = conversion.net
    show(f"Wrote {prototxt}, with {len(conversion.definition.layer)} layers, and {weights}.")
    for role, names in (("input", net.inputs), ("output", net.outputs)):
        for name in names:
            show(f"  {role:6} {name}: {' x '.join(map(str, net.blobs[name].shape))}")
    if not flags.nocheck:
        _onnx.check(conversion)
