"""Classifying whole images."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import io
from ._sources import Path, Source
from ._vision import VisionNet
from ._wrappers._blob import Array


class Classifier(VisionNet):
    """A net that resizes, crops and scores images.

    Args:
        image_dims: The (height, width) that images get before they are cropped to the net's input,
            `crop_dims`; by default that same size.
        mean, input_scale, raw_scale, channel_swap: See caffe.io.Transformer.
    """

    def __init__(
        self,
        model_file: Source,
        pretrained_file: Path,
        image_dims: Sequence[int] | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Iterable[NDArray[Any]], oversample: bool = True) -> Array:
        """The net's first output, N x classes, for H x W x C images of any sizes.

        Args:
            oversample: Averages over ten crops (see caffe.io.oversample) in place of the centre.
        """
        images = [io.resize_image(image, self.image_dims) for image in inputs]
        if not images:
            raise ValueError("there is no image to classify")
        # A few images at a time, so that the crops of a large folder need not fit into memory.
        group = self.blobs[self.inputs[0]].num
        scores = []
        for start in range(0, len(images), group):
            crops = io.oversample(images[start : start + group], self.crop_dims)
            if oversample:
                scores.append(self._score(crops).reshape(len(crops) // 10, 10, -1).mean(axis=1))
            else:
                scores.append(self._score(crops[4::10]))
        return np.concatenate(scores)
