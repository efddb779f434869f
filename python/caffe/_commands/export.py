"""Writes a deploy net and its weights as an ONNX model, whose batch size is free.

caffe export --model deploy.prototxt --weights net.caffemodel --output net.onnx
"""

import argparse
import os
from pathlib import Path

from .._command_line import show
from .._errors import Error
from .._trained import weights_beside
from .._zoo import hub_models
from .._zoo.store import DEPLOY
from . import _onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model", required=True, help="a deploy net, a folder with a deploy.prototxt, or timm/NAME"
    )
    add("--weights", help="its weights; by default those beside it")
    add("--output", required=True, help="the ONNX file to write")
    _onnx.add_shared_arguments(parser)
    add("--fixed_batch", action="store_true", help="keep the inputs' batch size")
    add("--level", type=int, default=0, help="the level of the net's state")
    add("--stage", type=_onnx.words, default=[], metavar="A,B", help="its stages")


def run(flags: argparse.Namespace) -> None:
    from ..onnx import export_net

    model = hub_models.get(flags.model) if hub_models.is_name(flags.model) else Path(flags.model)
    model = model / DEPLOY if model.is_dir() else model
    weights = flags.weights or weights_beside(model)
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
        )
    conversion.save_onnx(flags.output)
    source = f" and the weights of {weights}" if weights else ""
    graph = conversion.model.graph
    show(f"Wrote {flags.output}, with {len(graph.node)} nodes{source}.")
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            sizes = (size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim)
            show(f"  {role:6} {value.name}: {' x '.join(map(str, sizes)) or 'a scalar'}")
    if not flags.nocheck:
        _onnx.check(conversion)
