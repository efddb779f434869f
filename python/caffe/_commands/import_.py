"""Turns an ONNX model into a deploy net and its weights, which can be trained.

caffe import --model resnet18.onnx --output resnet18/
"""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from .. import _preprocessing
from .._command_line import say, show
from .._errors import Error
from .._files import as_lines, require_replaceable, write_whole
from .._zoo.store import DEPLOY, LABELS, MEAN, WEIGHTS
from . import _onnx

if TYPE_CHECKING:
    from ..onnx import Conversion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="the ONNX file")
    add("--output", required=True, type=Path, help="a folder for deploy.prototxt and the weights")
    _onnx.add_shared_arguments(parser)
    add("--portable", action="store_true", help="use only what BVLC Caffe 1.0 has")
    add("--overwrite", action="store_true", help="replace a net that is in the folder")


def _unpack_metadata(conversion: "Conversion", folder: Path) -> None:
    """The labels and the preprocessing of a model that `caffe export` has written."""
    from ..onnx import _metadata

    try:
        labels, reader, mean = _metadata.read(conversion.model)
        files = {LABELS: as_lines(labels), MEAN: mean}
    except ValueError as error:
        say(f"Warning: the model's metadata are left out: {error}")
        return
    for name, contents in files.items():
        if contents and not os.path.lexists(folder / name):
            write_whole(folder / name, contents)
        elif contents and (folder / name).read_bytes() != contents:
            raise Error(f"{folder / name} differs from the model's; move it away")
    if reader is not None:
        if mean:
            reader.transform_param.mean_file = MEAN
            conversion.definition.paths_relative_to_file = True
        _preprocessing.attach(reader, conversion.definition.layer[0])


def run(flags: argparse.Namespace) -> None:
    from ..onnx import import_net

    prototxt, weights = flags.output / DEPLOY, flags.output / WEIGHTS
    for path in (prototxt, weights):
        if path.exists() and not flags.overwrite:
            raise Error(f"{path} exists; choose another --output, or give --overwrite")
    require_replaceable(prototxt, "a net", lambda text: b"layer" in text and b"\0" not in text)
    with _onnx.plain_warnings():
        conversion = import_net(
            flags.model, outputs=flags.blobs, shapes=dict(flags.shape), portable=flags.portable
        )
    flags.output.mkdir(parents=True, exist_ok=True)
    if not flags.portable:
        _unpack_metadata(conversion, flags.output)
    conversion.save_caffe(prototxt, weights)
    net = conversion.net
    show(f"Wrote {prototxt}, with {len(conversion.definition.layer)} layers, and {weights}.")
    for role, names in (("input", net.inputs), ("output", net.outputs)):
        for name in names:
            show(f"  {role:6} {name}: {' x '.join(map(str, net.blobs[name].shape))}")
    if not flags.nocheck:
        _onnx.check(conversion)
