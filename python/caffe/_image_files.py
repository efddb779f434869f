"""Finds image files, and reads them by the rules of the ImageData layer."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import _core
from ._command_line import say
from ._errors import Error, FileError
from ._wrappers._blob import Array
from .proto import caffe_pb2

_BATCH = 256


def is_litter(path: Path) -> bool:
    """Whether it is hidden, or was left by an archiver or an operating system."""
    return _core.is_litter(os.fsencode(path.name))


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """At any depth, in order, without litter. A link back to a folder above is not taken."""
    real = folder.resolve()
    if real in above:
        return
    for path in sorted(folder.iterdir()):
        if not is_litter(path):
            yield from files_under(path, above | {real}) if path.is_dir() else [path]


def is_named_like_image(path: Path) -> bool:
    return _core.is_named_like_image(os.fsencode(path))


def read_images(paths: Sequence[Path], reader: caffe_pb2.LayerParameter) -> Iterator[Array | Error]:
    """For each path its C x H x W values, or an error that names it.

    Args:
        reader: Has the `transform_param` and `image_data_param`, less the source and batch size.
    """
    layer = reader.SerializeToString()
    for start in range(0, len(paths), _BATCH):
        these = paths[start : start + _BATCH]
        images = _core.read_images(layer, [os.fsencode(path) for path in these])
        for path, image in zip(these, images, strict=True):
            # Such a name fits neither a line of a list nor one of a table of results.
            if re.search(r"[\x00-\x1f]", str(path)):
                yield FileError(f"{str(path)!r} has a control character in its name; rename it")
            elif isinstance(image, bytes):
                yield FileError(image.decode("utf-8", "backslashreplace"))
            else:
                yield image


def readable(paths: list[Path], reader: caffe_pb2.LayerParameter) -> Iterator[tuple[Path, Array]]:
    """Likewise, but it leaves out the files that cannot be read, and says why."""
    for path, image in zip(paths, read_images(paths, reader), strict=True):
        if isinstance(image, Error):
            say(str(image))
        else:
            yield path, image
