"""From images to what a net was trained on, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._wrappers._blob import Array
from .images import resize_image


class Transformer:
    """Prepares H x W x C images for the inputs of a net.

    `preprocess` resizes an image, then applies those of these steps that have been set: transpose,
    channel_swap, raw_scale, mean and input_scale. Each is kept in a dict of its name, by input.

    Args:
        inputs: The N x C x H x W shape of each input, by name.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, NDArray[Any]] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: ArrayLike) -> Array:
        """One image, as the input `in_` takes it. `data` is left as it is."""
        size = self._shape(in_)[2:]
        values = np.array(data, dtype=np.float32)
        if values.shape[:2] != size:
            values = resize_image(values, size)
        if in_ in self.transpose:
            values = values.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            values = values[list(self.channel_swap[in_])]
        if in_ in self.raw_scale:
            values *= self.raw_scale[in_]
        if in_ in self.mean:
            values -= self.mean[in_]
        if in_ in self.input_scale:
            values *= self.input_scale[in_]
        return values

    def deprocess(self, in_: str, data: ArrayLike) -> NDArray[Any]:
        """Undoes `preprocess`, but for the resizing. Axes of size 1 are dropped."""
        shape = self._shape(in_)
        values = np.array(data, dtype=np.result_type(np.asarray(data), np.float32))
        while values.ndim >= len(shape) and len(values) == 1:
            values = values[0]
        if in_ in self.input_scale:
            values /= self.input_scale[in_]
        if in_ in self.mean:
            values += self.mean[in_]
        if in_ in self.raw_scale:
            values /= self.raw_scale[in_]
        if in_ in self.channel_swap:
            values = values[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            values = values.transpose(np.argsort(self.transpose[in_]).tolist())
        return values.squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Reorders the axes: (2, 0, 1) turns H x W x C into C x H x W."""
        axes = len(self._shape(in_)) - 1
        if len(order) != axes:
            raise ValueError(f"the order {tuple(order)} must name each of {axes} axes")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Reorders the channels, after the transposition: (2, 1, 0) turns RGB into BGR."""
        channels = self._shape(in_)[1]
        if len(order) != channels:
            raise ValueError(f"the order {tuple(order)} must name each of {channels} channels")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Multiplies before the mean is taken off: 255 for a net that was trained on bytes."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """Subtracts a value for each channel, or an image, which is resized to the input."""
        shape = self._shape(in_)
        values = np.asarray(mean)
        if values.ndim == 1:
            values = values[:, None, None]
        elif values.ndim == 2:
            values = values[None]
        if values.ndim != 3 or len(values) != shape[1]:
            raise ValueError(f"a mean of the shape {np.shape(mean)} does not fit the input {shape}")
        if values.shape[1:] not in ((1, 1), shape[2:]):
            values = resize_image(values.transpose(1, 2, 0), shape[2:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Multiplies after the mean is taken off."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def _shape(self, in_: str) -> tuple[int, ...]:
        if in_ not in self.inputs:
            raise ValueError(f"there is no input {in_!r}; the inputs are {list(self.inputs)}")
        return tuple(self.inputs[in_])
