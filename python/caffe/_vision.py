"""What Classifier and Detector share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._sources import Path, Source
from ._wrappers._blob import Array
from ._wrappers._net import Net
from .io import Transformer
from .proto import caffe_pb2


class VisionNet(Net):
    """A trained net whose first input takes images, with the `transformer` that prepares them."""

    def __init__(
        self,
        model_file: Source,
        pretrained_file: Path,
        mean: ArrayLike | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        Net.__init__(self, model_file, caffe_pb2.TEST, weights=pretrained_file)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            raise ValueError("the net needs an Input layer of the shape N x C x H x W")
        name = self.inputs[0]
        self.transformer = Transformer({name: tuple(self.blobs[name].shape)})
        self.transformer.set_transpose(name, (2, 0, 1))
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)

    def _score(self, images: Sequence[NDArray[Any]] | NDArray[Any]) -> Array:
        """The net's first output for each H x W x C image."""
        name = self.inputs[0]
        batch = np.array([self.transformer.preprocess(name, image) for image in images])
        return self.forward_all(None, **{name: batch})[self.outputs[0]]
