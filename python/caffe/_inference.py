"""Runs a trained model on image files, whichever of the three tasks it has."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import _core, _image_files, _trained
from ._datasets.samples import Task
from ._definitions import gives_probabilities
from ._errors import Error, FileError
from ._wrappers._blob import Array
from ._wrappers._net import Net
from .proto import caffe_pb2

_BATCH = 16
_DETECTORS = ("DetectionOutput", "Yolov3DetectionOutput")
_MOST_MASK_CLASSES = 255


def use_device(flags: argparse.Namespace) -> None:
    """By the flags of `_trained.add_flags`."""
    if flags.gpu is not None:
        _core.set_device(flags.gpu)
        _core.set_mode_gpu()
    if flags.precision:
        _core.set_precision(flags.precision)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Which model to run, where, and what its classes are called."""
    add = parser.add_argument
    add("--model", required=True, help=_trained.MODEL_HELP)
    _trained.add_flags(parser, default_device="the CPU")
    add(
        "--labels", type=Path, metavar="FILE", help="a line for each class, in place of the model's"
    )


def image_paths(paths: Sequence[Path]) -> list[Path]:
    """The files, and the images in the folders."""
    found = []
    for path in paths:
        inside = filter(_image_files.is_named_like_image, _image_files.files_under(path))
        if not (images := list(inside) if path.is_dir() else [path]):
            raise FileError(f"{path} holds no images")
        found += images
    return found


def best_classes(scores: Array, size: tuple[int, int]) -> NDArray[np.uint8]:
    """The mask of this width and height for a segmenter's scores, which are resized bilinearly."""
    planes = np.ascontiguousarray(scores.transpose(1, 2, 0))
    resized = _core.resize_bilinearly(planes, size[1], size[0], 0)
    mask: NDArray[np.uint8] = resized.argmax(axis=2).astype(np.uint8)
    return mask


class Model:
    """Raises FileError unless the net has one output, which suits a task.

    Attributes:
        class_count: None for a detector whose output does not tell.
    """

    def __init__(
        self, trained: _trained.Trained, weights: Path | None, blob: str | None = None
    ) -> None:
        """With `blob`, the results are that blob's values; "" stands for the head's input."""
        self._trained, layers = trained, trained.definition.layer
        self._net = net = Net(trained.deploy, caffe_pb2.TEST)
        shapes = [tuple(net.blobs[name].shape) for name in net.outputs]
        self._output, self._is_raw, self.task = net.outputs[0], blob is not None, Task.CLASSIFY
        self.class_count: int | None = None
        if blob is not None:
            self._output = blob or self._features()
            if self._output not in net.blobs:
                raise Error(f'{trained.deploy} has no blob "{blob}"')
        elif trained.gives_features:
            raise Error(
                f"{trained.deploy} gives features, not classes; caffe finetune adds a classifier"
            )
        elif layers[-1].type in _DETECTORS:
            self.task, self._output = Task.DETECT, layers[-1].top[0]
            self.class_count = layers[-1].detection_output_param.num_classes or None
        elif len(shapes) == 1 and len(shapes[0]) >= 2 and set(shapes[0][2:]) <= {1}:
            self.class_count = shapes[0][1]
        elif len(shapes) == 1 and len(shapes[0]) == 4 and 1 < shapes[0][1] <= _MOST_MASK_CLASSES:
            self.task, self.class_count = Task.SEGMENT, shapes[0][1]
        else:
            found = ", ".join(f"{n} {shape}" for n, shape in zip(net.outputs, shapes, strict=True))
            raise FileError(
                f"{trained.deploy} must have one output, a score for each class, not {found}"
            )
        self._needs_softmax = not gives_probabilities(layers, self._output)
        self._reader = (
            self._whole_image_reader() if self.task is not Task.CLASSIFY else trained.reader
        )
        net.copy_from(weights or trained.weights())
        net.set_lean(blob is None)

    def _features(self) -> str:
        layers = self._trained.definition.layer
        products = [layer for layer in layers if layer.type in ("InnerProduct", "Convolution")]
        if self._trained.gives_features or not products:
            return self._net.outputs[0]
        return str(products[-1].bottom[0])

    def _whole_image_reader(self) -> caffe_pb2.LayerParameter:
        """Masks and boxes are of the whole image, so none of it may be cropped or padded."""
        reader = caffe_pb2.LayerParameter()
        reader.CopyFrom(self._trained.reader)
        transform, (height, width) = (
            reader.transform_param,
            self._net.blobs[self._net.inputs[0]].shape[2:],
        )
        for field in ("crop_size", "crop_h", "crop_w", "resize_shorter", "pad", "pad_value"):
            transform.ClearField(field)
        if transform.HasField("resize_param"):
            transform.resize_param.MergeFrom(
                caffe_pb2.ResizeParameter(resize_mode="WARP", height=height, width=width)
            )
        else:
            transform.resize_height, transform.resize_width = height, width
        return reader

    def class_names(self, labels: Path | None = None) -> list[str]:
        """From `labels`, or else the model's own, or else the classes' numbers."""
        labels = labels or self._trained.labels()
        if labels is None:
            yolo = self._trained.definition.layer[-1].yolov3_detection_output_param
            return [str(label) for label in range(self.class_count or yolo.num_classes + 1)]
        names = _trained.read_labels(labels)
        if len(names) != (self.class_count or len(names)):
            raise FileError(
                f"{labels} has {len(names)} lines, but the net has {self.class_count} classes"
            )
        return names

    def run(self, paths: list[Path]) -> Iterator[tuple[Path, Array]]:
        """For each readable image, its classes' probabilities, its pixels' scores, or its rows of
        a class, a score and four edges. It says why any other is left out."""
        images = _image_files.readable(paths, self._reader)
        source = self._net.blobs[self._net.inputs[0]]
        while batch := list(islice(images, _BATCH)):
            pixels = np.stack([image for _, image in batch])
            source.reshape(*pixels.shape)
            source.data[...] = pixels[:, ::-1] if self._trained.takes_rgb else pixels
            self._net.forward()
            results = self._split(self._net.blobs[self._output].data.copy(), len(batch))
            yield from zip((path for path, _ in batch), results, strict=True)

    def _split(self, output: Array, images: int) -> Sequence[Array]:
        if self.task is Task.DETECT:
            rows = output.reshape(-1, 7)
            rows[:, 3:] = rows[:, 3:].clip(0, 1)
            return [rows[(rows[:, 0] == n) & (rows[:, 1] >= 0), 1:] for n in range(images)]
        if self.task is Task.SEGMENT:
            return list(output)
        scores = output.reshape(images, -1)
        if self._needs_softmax and not self._is_raw:
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        return list(scores)
