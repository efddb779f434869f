"""Finds image files, and reads them with the very layer that training uses."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ._blob import Array
from ._errors import Error, FileError
from ._net import Net
from .proto import caffe_pb2

# With formats that cannot be decoded, so that they are reported as such.
_EXTENSIONS = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|p[nbgp]m|gif|tiff?|webp|hei[cf]|avif)", re.I)
_BATCH = 32


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """At any depth, in order, without hidden ones. A link back to a folder above is not taken."""
    real = folder.resolve()
    if real in above:
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from files_under(path, above | {real}) if path.is_dir() else [path]


def is_named_like_image(path: Path) -> bool:
    return _EXTENSIONS.fullmatch(path.suffix) is not None


def image_list(entries: Iterable[tuple[Path, int]]) -> bytes:
    """The text of an ImageData layer's source. Only paths that would be misread get quotes."""
    lines = []
    for path, label in entries:
        text = str(path)
        lines.append(f'"{text}" {label}\n' if re.search(r'[\s"]', text) else f"{text} {label}\n")
    return os.fsencode("".join(lines))


def _batches(paths: Sequence[Path], reader: caffe_pb2.LayerParameter) -> Iterator[Array | Error]:
    """Each batch, or its first error. Ends early if the layer cannot read the first image."""
    definition = caffe_pb2.NetParameter(layer=[reader])
    layer = definition.layer[0]
    layer.name, layer.type, layer.top[:] = "images", "ImageData", ["images"]
    layer.image_data_param.batch_size = size = min(_BATCH, len(paths))
    with tempfile.NamedTemporaryFile(suffix=".txt") as source:
        source.write(image_list((path, 0) for path in paths))
        source.flush()
        layer.image_data_param.source = source.name

        def without_list(error: Error) -> Error:
            place = rf"^.*{re.escape(source.name)}:\d+ \((.*?)\): (cannot read \1: |\1 )?"
            return FileError(re.sub(place, r"\1: ", str(error)))

        try:
            net = Net(definition, caffe_pb2.TEST)
        except Error as error:
            yield without_list(error)
            return
    for start in range(0, len(paths), size):
        try:
            yield net.forward()["images"][: len(paths) - start].copy()
        except Error as error:
            yield without_list(error)


def _read_listable(
    paths: Sequence[Path], reader: caffe_pb2.LayerParameter
) -> Iterator[Array | Error]:
    """A batch that fails is read again, an image at a time."""
    start = 0
    while start < len(paths):
        for batch in _batches(paths[start:], reader):
            these, start = paths[start : start + _BATCH], start + _BATCH
            if isinstance(batch, Error) and len(these) > 1:
                for path in these:
                    yield from _read_listable([path], reader)
            else:
                yield from [batch] if isinstance(batch, Error) else batch


def read_images(paths: Sequence[Path], reader: caffe_pb2.LayerParameter) -> Iterator[Array | Error]:
    """For each path its C x H x W values, or an error that names it.

    Args:
        reader: Has the `transform_param` and `image_data_param`, less the source and batch size.
    """
    unlistable = {path for path in paths if re.search(r"[\x00-\x1f]", str(path))}
    images = _read_listable([path for path in paths if path not in unlistable], reader)
    for path in paths:
        if path in unlistable:
            yield FileError(f"{str(path)!r} has a control character in its name; rename it")
        else:
            yield next(images)
