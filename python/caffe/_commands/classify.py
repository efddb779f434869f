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
from itertools import islice
from pathlib import Path

import numpy as np

from .. import _core, _image_files, _trained
from .._command_line import positive, show
from .._definitions import gives_probabilities
from .._errors import Error, FileError
from .._wrappers._blob import Array
from .._wrappers._net import Net
from ..proto import caffe_pb2

_BATCH = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="a file, or a folder to search")
    add("--model", required=True, help=_trained.MODEL_HELP)
    _trained.add_flags(parser, default_device="the CPU")
    add(
        "--labels", type=Path, metavar="FILE", help="a line for each class, in place of the model's"
    )
    add("--top", type=positive, default=1, metavar="N", help="classes for each image (default: 1)")


def _image_paths(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := list(filter(_image_files.is_named_like_image, _image_files.files_under(path))):
        return found
    raise FileError(f"{path} holds no images")


def _class_names(labels: Path | None, count: int) -> list[str]:
    if labels is None:
        return [str(label) for label in range(count)]
    names = _trained.read_labels(labels)
    if len(names) != count:
        raise FileError(f"{labels} has {len(names)} lines, but the net has {count} classes")
    return names


def _scores(net: Net, images: Array) -> Array:
    net.blobs[net.inputs[0]].reshape(*images.shape)
    net.blobs[net.inputs[0]].data[...] = images
    return net.forward()[net.outputs[0]].reshape(len(images), -1)


def _softmax(scores: Array) -> Array:
    powers: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def _load(model: _trained.Trained, weights: Path | None) -> Net:
    if model.gives_features:
        raise Error(f"{model.deploy} gives features, not classes; caffe finetune adds a classifier")
    net = Net(model.deploy, caffe_pb2.TEST)
    shapes = [tuple(net.blobs[name].shape) for name in net.outputs]
    if len(shapes) != 1 or len(shapes[0]) < 2 or any(size != 1 for size in shapes[0][2:]):
        found = ", ".join(
            f"{name} {shape}" for name, shape in zip(net.outputs, shapes, strict=True)
        )
        raise FileError(f"{model.deploy} must have one output, a score for each class, not {found}")
    net.copy_from(weights or model.weights())
    net.set_lean()
    return net


def run(flags: argparse.Namespace) -> None:
    if flags.gpu is not None:
        _core.set_device(flags.gpu)
        _core.set_mode_gpu()
    if flags.precision:
        _core.set_precision(flags.precision)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # A name may be in any encoding.
    paths = [image for path in flags.images for image in _image_paths(path)]
    model = _trained.open_trained(flags.model, flags.transform, flags.rgb)
    net = _load(model, flags.weights)
    names = _class_names(flags.labels or model.labels(), net.blobs[net.outputs[0]].shape[1])

    needs_softmax = not gives_probabilities(model.definition.layer, net.outputs[0])
    unread = len(paths)
    images = _image_files.readable(paths, model.reader)
    while batch := list(islice(images, _BATCH)):
        unread -= len(batch)
        pixels = np.stack([image for _, image in batch])
        rows = _scores(net, pixels[:, ::-1] if model.takes_rgb else pixels)
        for (path, _), row in zip(batch, _softmax(rows) if needs_softmax else rows, strict=True):
            for label in np.argsort(-row, kind="stable")[: flags.top]:
                show(path, f"{row[label]:.4f}", names[label])
    if unread:
        raise Error(f"{unread} of {len(paths)} images could not be read")
