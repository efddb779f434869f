"""Images as height x width x channels arrays."""

import contextlib
import struct
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._optional import need
from .._sources import Path
from .._wrappers._blob import Array

_ORIENTATION_TAG = 0x0112


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def load_image(filename: Path | IO[bytes], color: bool = True) -> Array:
    """Reads an image as float32 values from 0 to 1, upright and without its alpha channel.

    Returns:
        H x W x 3 in RGB order or, without `color`, the luminance as H x W x 1.
    """
    pillow = need("PIL.Image", "pillow", "caffe.io.load_image")
    with pillow.open(filename) as image:
        if image.mode == "F":
            pixels = np.asarray(image, dtype=np.float32)
        elif image.mode.startswith("I"):
            pixels = np.asarray(image, dtype=np.float32) / np.float32(2**16 - 1)
        else:
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            pixels = np.asarray(image.convert(mode), dtype=np.float32) / np.float32(255)
        # Not ImageOps.exif_transpose, which also follows XMP; the data layers do not.
        exif = pillow.Exif()
        with contextlib.suppress(SyntaxError, struct.error):  # Pillow's errors for a damaged block.
            exif.load(image.info.get("exif", b""))
        pixels = _upright(pixels, exif.get(_ORIENTATION_TAG, 1))
    if pixels.ndim == 3 and not color:
        pixels = pixels @ np.array([0.2125, 0.7154, 0.0721], dtype=np.float32)
    if pixels.ndim == 2:
        pixels = np.repeat(pixels[:, :, None], 3 if color else 1, axis=2)
    return pixels


def resize_image(
    im: ArrayLike, new_dims: Sequence[int] | NDArray[Any], interp_order: int = 1
) -> Array:
    """Resamples an H x W x C image to `new_dims`, (height, width), with a spline of that order.

    Gray and colour images are smoothed before they shrink, and their pixels are taken as squares.
    With any other number of channels, the corner samples stay in place.
    """
    ndimage = need("scipy.ndimage", "scipy", "caffe.io.resize_image")
    image = np.asarray(im, dtype=np.float64)
    size = tuple(int(side) for side in new_dims)
    if image.ndim != 3 or image.size == 0:
        raise ValueError(f"an image must be height x width x channels, not {image.shape}")
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"new_dims is {size}; it must be a positive height and width")
    zoom = np.divide(size, image.shape[:2])
    is_picture = image.shape[2] in (1, 3)
    result = np.empty((*size, image.shape[2]), dtype=np.float32)
    for channel in range(image.shape[2]):
        plane = image[:, :, channel]
        if is_picture:
            plane = ndimage.gaussian_filter(plane, np.maximum(1 / zoom - 1, 0) / 2, mode="mirror")
        result[:, :, channel] = ndimage.zoom(
            plane, zoom, order=interp_order, mode="mirror", grid_mode=is_picture
        )
    if is_picture:
        np.clip(result, image.min(), image.max(), out=result)
    return result


def oversample(
    images: Sequence[NDArray[Any]] | NDArray[Any], crop_dims: Sequence[int] | NDArray[Any]
) -> Array:
    """Ten crops of each image: its four corners and its centre, then those five mirrored.

    Returns:
        10N x height x width x C, with `crop_dims` as (height, width).
    """
    height, width = (int(side) for side in crop_dims)
    crops = []
    for image in images:
        bottom, right = image.shape[0] - height, image.shape[1] - width
        if bottom < 0 or right < 0:
            raise ValueError(f"a {height}x{width} crop does not fit an image of {image.shape}")
        corners = [(0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)]
        five = [image[y : y + height, x : x + width] for y, x in corners]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, dtype=np.float32)
