"""Writes a deploy net and its weights as an ONNX model, whose batch size is free.

caffe export --model finetuned --preprocess --output net.onnx
caffe export --model deploy.prototxt --weights net.caffemodel --output net.onnx
"""

import argparse
import json
import os
from pathlib import Path

from .. import _trained
from .._command_line import show
from .._errors import Error
from .._zoo.store import DEPLOY
from . import _onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=_trained.MODEL_HELP)
    add("--weights", help="its weights; by default those beside it")
    add("--output", required=True, help="the ONNX file to write")
    _onnx.add_shared_arguments(parser)
    add("--fixed_batch", action="store_true", help="keep the inputs' batch size")
    add("--opset", type=int, choices=(11, 12, 13), default=13, help="default: 13")
    add("--precision", choices=("fp32", "fp16"), default="fp32", help="of the products")
    add("--preprocess", action="store_true", help="take pictures of any size, as RGB bytes")
    _trained.add_preprocessing_flags(parser)
    add("--level", type=int, default=0, help="the level of the net's state")
    add("--stage", type=_onnx.words, default=[], metavar="A,B", help="its stages")


def run(flags: argparse.Namespace) -> None:
    from ..onnx import _metadata, export_net

    model = _trained.model_folder(flags.model) or Path(flags.model)
    model = model / DEPLOY if model.is_dir() else model
    weights = flags.weights or _trained.weights_beside(model)
    for given in filter(None, (model, weights)):
        if os.path.realpath(given) == os.path.realpath(flags.output):
            raise Error(f"--output would replace {given}")
    with _onnx.plain_warnings():
        conversion = export_net(
            model,
            weights,
            outputs=flags.blobs,
            shapes=dict(flags.shape),
            fixed_batch=flags.fixed_batch,
            level=flags.level,
            stages=flags.stage,
            opset=flags.opset,
            precision=flags.precision,
            preprocess=flags.preprocess,
            transform=flags.transform,
            rgb=flags.rgb,
        )
    conversion.save_onnx(flags.output)
    source = f" and the weights of {weights}" if weights else ""
    graph = conversion.model.graph
    show(f"Wrote {flags.output}, with {len(graph.node)} nodes{source}.")
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            sizes = (size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim)
            show(f"  {role:6} {value.name}: {' x '.join(map(str, sizes)) or 'a scalar'}")
    if reader := _metadata.read(conversion.model).reader:
        show(f"  Prepare pictures so: {json.dumps(_metadata.describe(reader))}")
    if not flags.nocheck:
        _onnx.check(conversion)
