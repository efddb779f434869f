"""caffe::Predictor: a trained model for any number of threads."""

import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._errors import FileError
from .._sources import Path
from ._blob import Array

Picture: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | NDArray[np.uint8]


def _as_arrays(picture: Any) -> list[NDArray[np.uint8]]:
    """Files become one axis, and pixels three."""
    if isinstance(picture, list | tuple):
        return [array for each in picture for array in _as_arrays(each)]
    if isinstance(picture, str | os.PathLike):
        return [np.fromfile(picture, np.uint8)]
    if isinstance(picture, bytes | bytearray | memoryview):
        return [np.frombuffer(picture, np.uint8)]
    if hasattr(picture, "getbands"):  # From Pillow, where a pixel may be an index or have 16 bits.
        picture = picture.convert("RGB")
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8 or not 2 <= pixels.ndim <= 4 or pixels.size == 0:
        raise ValueError(
            f"got {pixels.dtype} of the shape {pixels.shape}, but pixels are uint8, as H x W or "
            "H x W x C; values that are prepared already go to `run`"
        )
    return list(pixels) if pixels.ndim == 4 else [np.atleast_3d(pixels)]


class Predictor:
    """A trained model, which several threads may call at once.

    Args:
        model: A model's folder, a name in the zoo, or a deploy prototxt.
        weights: In place of a folder's own.
        gpu: The GPU's number. By default it runs on the CPU.
        threads: The CPU threads that work on one call; by default all.
        outputs: The blobs to return. By default those that no layer reads.

    Attributes:
        inputs: Each input's shape in the prototxt, by its name; `outputs` likewise.
        labels: The names of the classes, if the folder has them.
    """

    __module__ = "caffe"

    def __init__(
        self,
        model: Path,
        weights: Path | None = None,
        *,
        gpu: int | None = None,
        precision: "_core.Precision" = "fp32",
        threads: int = 0,
        outputs: Iterable[str] = (),
    ) -> None:
        from .._trained import model_folder  # Most scripts never need the zoo.

        self._handle = _core.Predictor(
            os.fsencode(model_folder(os.fsdecode(model)) or model),
            os.fsencode(weights or ""),
            -1 if gpu is None else gpu,
            precision,
            threads,
            [outputs] if isinstance(outputs, str) else list(dict.fromkeys(outputs)),
        )
        self.inputs, self.outputs = self._handle.inputs(), self._handle.outputs()
        self.labels = [os.fsdecode(name) for name in self._handle.labels()]

    def __repr__(self) -> str:
        return f"<Predictor from {self.inputs} to {self.outputs}>"

    def __call__(
        self, pictures: Picture | list[Picture], *, bgr: bool = False
    ) -> Array | dict[str, Array]:
        """Prepares one picture or a list of them as training's tests did, and runs that batch.

        Args:
            pictures: Of any sizes: paths, files' contents, Pillow's images, or arrays of uint8.
            bgr: Whether arrays have blue first, as OpenCV's do. By default red comes first.

        Returns:
            The output, or with several outputs a dict of them.
        """
        try:
            return self._named(self._handle.run_pictures(_as_arrays(pictures), not bgr))
        except FileError as error:
            listed = pictures if isinstance(pictures, list | tuple) else [pictures]
            for index, each in enumerate(listed):
                place = f"picture {index}:"
                if isinstance(each, str | os.PathLike) and place in str(error):
                    raise FileError(str(error).replace(place, f"{each}:")) from None
            raise

    def run(self, *arrays: ArrayLike, **named: ArrayLike) -> Array | dict[str, Array]:
        """Likewise for the inputs' own values, given in order or by name."""
        given = dict(zip(self.inputs, arrays, strict=False), **named)
        if given.keys() != self.inputs.keys() or len(given) != len(arrays) + len(named):
            raise ValueError(f"give one array for each of the inputs: {', '.join(self.inputs)}")
        values = [np.asarray(given[name], np.float32) for name in self.inputs]
        return self._named(self._handle.run(values))

    def _named(self, results: list[Array]) -> Array | dict[str, Array]:
        return results[0] if len(results) == 1 else dict(zip(self.outputs, results, strict=True))
