"""Says what images show.

  caffe classify --model resnet18 cat.jpg
  caffe classify --model finetuned --top 3 photos/
  caffe classify --model net.prototxt --weights net.caffemodel --transform caffe cat.jpg

Each line has an image, a probability and a class, with tabs between them. Images
are prepared by the model's own data layer, as in its tests during training.
"""

import argparse
import io
import sys
from pathlib import Path

import numpy as np

from .. import _trained
from .._command_line import positive, show
from .._datasets.samples import Task
from .._errors import Error, FileError
from .._inference import Model, add_model_flags, image_paths, use_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="a file, or a folder to search")
    add_model_flags(parser)
    add("--top", type=positive, default=1, metavar="N", help="classes for each image (default: 1)")


def run(flags: argparse.Namespace) -> None:
    use_device(flags)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # A name may be in any encoding.
    paths = image_paths(flags.images)
    trained = _trained.open_trained(flags.model, flags.transform, flags.rgb)
    model = Model(trained, flags.weights)
    if model.task is not Task.CLASSIFY:
        raise FileError(
            f"{trained.deploy} must have one output, a score for each class; "
            f"for {model.task.value}, use caffe predict"
        )
    names, unread = model.class_names(flags.labels), len(paths)
    for path, row in model.run(paths):
        unread -= 1
        for label in np.argsort(-row, kind="stable")[: flags.top]:
            show(path, f"{row[label]:.4f}", names[label])
    if unread:
        raise Error(f"{unread} of {len(paths)} images could not be read")
