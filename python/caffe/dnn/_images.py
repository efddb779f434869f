"""Between images, which are H x W x C or H x W, and blobs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core

_CV_8U, _CV_32F = 0, 5


def by_channel(scalar: ArrayLike | None, channels: int) -> NDArray[np.float32]:
    """As in OpenCV, the channels that a number or a short list does not reach get 0."""
    values = np.zeros(channels, np.float32)
    given = np.ravel(0 if scalar is None else scalar)[:channels]
    values[: len(given)] = given
    return values[:, None, None]


def _fitted(image: NDArray[Any], height: int, width: int, crop: bool) -> NDArray[Any]:
    if image.shape[:2] == (height, width):
        return image
    factor = float(np.float32(max(height / len(image), width / image.shape[1]))) if crop else 0
    resized = _core.resize_bilinearly(np.ascontiguousarray(image), height, width, factor)
    top, left = (len(resized) - height) // 2, (resized.shape[1] - width) // 2
    return resized[top : top + height, left : left + width]


def blobFromImages(
    images: Iterable[ArrayLike],
    scalefactor: float = 1.0,
    size: Sequence[int] | None = None,
    mean: ArrayLike | None = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = _CV_32F,
) -> NDArray[Any]:
    """(image - mean) * scalefactor for each image of uint8 or float32, as N x C x H x W.

    Args:
        size: The width and the height; by default the first image's.
        mean: For each channel of the result.
        crop: Keeps the aspect, and takes the middle.
    """
    arrays = [np.atleast_3d(np.asarray(image)) for image in images]
    if not arrays or any(x.ndim != 3 or not x.size or x.dtype not in ("u1", "f4") for x in arrays):
        raise ValueError("an image is missing or empty, or it has neither uint8 nor float32")
    if ddepth != _CV_32F and (ddepth != _CV_8U or scalefactor != 1 or np.any(mean)):
        raise ValueError("ddepth must be CV_32F, or CV_8U without a scalefactor and a mean")
    width, height = size if size is not None and any(size) else arrays[0].shape[1::-1]
    channels = arrays[0].shape[2]
    order = [2, 1, 0, *range(3, channels)] if swapRB and channels > 2 else range(channels)
    blob = np.empty((len(arrays), channels, height, width), "u1" if ddepth == _CV_8U else "f4")
    for planes, image in zip(blob, arrays, strict=True):
        if image.shape[2] != channels:
            raise ValueError(f"the images have {channels} and {image.shape[2]} channels")
        fitted = _fitted(image, height, width, crop)
        for plane, channel in zip(planes, order, strict=True):
            plane[...] = fitted[..., channel]
    if ddepth == _CV_32F:
        blob -= by_channel(mean, channels)
        blob *= np.float32(scalefactor)
    return blob


def blobFromImage(
    image: ArrayLike,
    scalefactor: float = 1.0,
    size: Sequence[int] | None = None,
    mean: ArrayLike | None = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = _CV_32F,
) -> NDArray[Any]:
    """`blobFromImages` for one."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


def imagesFromBlob(blob: ArrayLike) -> tuple[NDArray[Any], ...]:
    return tuple(
        x[0].copy() if len(x) == 1 else x.transpose(1, 2, 0).copy() for x in np.asarray(blob)
    )
