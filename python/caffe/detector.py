"""Classifying windows of images, as R-CNN does."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import io
from ._sources import Path, Source
from ._vision import VisionNet


class Detector(VisionNet):
    """A net that cuts windows out of images, warps them to its input and scores them.

    A window is (ymin, xmin, ymax, xmax), in pixels.

    Args:
        mean, input_scale, raw_scale, channel_swap: See caffe.io.Transformer.
        context_pad: See `configure_crop`.
    """

    def __init__(
        self,
        model_file: Source,
        pretrained_file: Path,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """Widens each window so that, once warped, it has a border of `context_pad` pixels.

        Where the border leaves the image, it is filled with the mean, `crop_mean`.
        """
        name = self.inputs[0]
        _, channels, height, width = self.blobs[name].shape
        if context_pad and not 0 < 2 * context_pad < min(height, width):
            raise ValueError(f"a context_pad of {context_pad} does not fit {height}x{width} inputs")
        self.context_pad = context_pad
        self.crop_dims = np.array([height, width, channels])
        self.crop_mean = np.zeros((height, width, channels), dtype=np.float32)
        if name in self.transformer.mean:
            # The image that preprocessing turns into zeros.
            neutral = self.transformer.deprocess(name, np.zeros((channels, height, width)))
            self.crop_mean[...] = neutral.reshape(self.crop_mean.shape)

    def crop(self, im: NDArray[Any], window: ArrayLike) -> NDArray[Any]:
        """The window of an H x W x C image: as it is, or with `context_pad`, widened and warped."""
        box = np.asarray(window, dtype=np.float64).reshape(2, 2)
        limit = np.array(im.shape[:2])
        if (box[1] < box[0]).any() or (box[0] >= limit).any() or (box[1] < 0).any():
            raise ValueError(f"the window {box.ravel()} holds nothing of an image of {im.shape}")
        if not self.context_pad:
            (top, left), (bottom, right) = np.maximum(box, 0).astype(int)
            return im[top:bottom, left:right]

        size = self.crop_dims[:2]
        radius = (box[1] - box[0] + 1) / 2
        reach = radius * size / (size - 2 * self.context_pad)
        wide = np.round([box[0] + radius - reach, box[0] + radius + reach])
        scale = size / (wide[1] - wide[0] + 1)
        inside = np.clip(wide, 0, limit).astype(int)
        y, x = start = np.round((inside[0] - wide[0]) * scale).astype(int)
        warped = np.minimum(np.round((inside[1] - inside[0] + 1) * scale).astype(int), size - start)

        (top, left), (bottom, right) = inside
        result = self.crop_mean.copy()
        result[y : y + warped[0], x : x + warped[1]] = io.resize_image(
            im[top:bottom, left:right], warped.tolist()
        )
        return result

    def detect_windows(
        self, images_windows: Iterable[tuple[Path, Iterable[ArrayLike]]]
    ) -> list[dict[str, Any]]:
        """Scores windows, given as (image file, windows) pairs.

        Returns:
            For each window, a dict of its "filename", "window" and "prediction".
        """
        detections: list[dict[str, Any]] = []
        for filename, given in images_windows:
            windows = list(given)
            if not windows:
                continue
            image = io.load_image(filename, color=bool(self.crop_dims[2] != 1))
            scores = self._score([self.crop(image, window) for window in windows])
            detections += [
                {"window": window, "prediction": score, "filename": filename}
                for window, score in zip(windows, scores, strict=True)
            ]
        return detections

    def detect_selective_search(self, image_fnames: Iterable[Path]) -> list[dict[str, Any]]:
        """`detect_windows` on the proposals of the module selective_search_ijcv_with_python."""
        try:
            import selective_search_ijcv_with_python as search
        except ImportError as error:
            raise ImportError(
                "selective search needs the module selective_search_ijcv_with_python, and MATLAB; "
                "without them, give a list of windows"
            ) from error
        paths = [os.path.abspath(os.fsdecode(name)) for name in image_fnames]
        proposals = search.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, proposals, strict=True))
