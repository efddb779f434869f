"""Writes what a model finds in images: labels, masks, boxes or embeddings.

  caffe predict --model finetuned photos/
  caffe predict --model finetuned --draw drawn/ --output found.json photos/
  caffe predict --model resnet18 --embed --output features.csv photos/

Each row has an image and one label, box or class of pixels. Boxes are in pixels.
A segmenter's masks are indexed PNGs of their images' size.
"""

import argparse
import csv
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .. import _pictures, _trained
from .._command_line import positive, printable, say
from .._datasets.samples import Task
from .._errors import Error
from .._evaluation.scoring import SHOWN_SCORE, captioned
from .._files import require_replaceable, require_unused_output, write_whole
from .._inference import Model, add_model_flags, best_classes, image_paths, use_device
from .._names import Names
from .._wrappers._blob import Array

Row = dict[str, str | float | list[float]]
_COLUMNS = {
    Task.CLASSIFY: ("image", "class", "score"),
    Task.SEGMENT: ("image", "class", "share", "mask"),
    Task.DETECT: ("image", "class", "score", "left", "top", "right", "bottom"),
}
_LEAST_DRAWN_SIDE = 384


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="a file, or a folder to search")
    add_model_flags(parser)
    add("--output", type=Path, metavar="FILE", help="a .csv or .json (default: CSV is printed)")
    add("--top", type=positive, default=1, metavar="N", help="labels for each image (default: 1)")
    add(
        "--threshold",
        type=float,
        default=SHOWN_SCORE,
        metavar="X",
        help="a box's least score (default: 0.5)",
    )
    add(
        "--masks",
        type=Path,
        default="masks",
        metavar="FOLDER",
        help="a segmenter's (default: masks)",
    )
    shown = parser.add_mutually_exclusive_group().add_argument
    shown(
        "--draw", type=Path, metavar="FOLDER", help="for the images, with the results drawn on them"
    )
    shown("--embed", action="store_true", help="write each image's features")
    add(
        "--blob", default="", metavar="NAME", help="that --embed writes (default: the head's input)"
    )


class _Predictions:
    """Turns a model's results into rows, masks and pictures."""

    def __init__(self, flags: argparse.Namespace, model: Model) -> None:
        self._flags, self._task = flags, model.task
        self._classes = [] if flags.embed else model.class_names(flags.labels)
        self._stems = Names(())
        folders = [flags.draw, flags.masks if model.task is Task.SEGMENT else None]
        for folder in filter(None, folders):
            require_unused_output(folder, "--draw" if folder is flags.draw else "--masks")

    def _save(self, path: Path, contents: bytes) -> str:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, contents)
        return str(path)

    def _values(self, image: Path, result: Array) -> Iterator[list[str | float]]:
        flags, stem = self._flags, self._stems.new(image.stem)
        picture = _pictures.open_picture(image, _LEAST_DRAWN_SIDE) if flags.draw else None
        if self._task is Task.SEGMENT:
            mask = best_classes(result, _pictures.upright_size(image))
            path = self._save(
                flags.masks / f"{stem}.png", _pictures.encoded(_pictures.indexed(mask), "PNG")
            )
            for label, count in zip(*np.unique(mask, return_counts=True), strict=True):
                yield [self._classes[label], round(count / mask.size, 6), path]
            picture = picture and _pictures.with_mask(picture, mask)
        elif self._task is Task.DETECT:
            rows, sides = result[result[:, 1] >= flags.threshold], _pictures.upright_size(image) * 2
            rows = rows[np.argsort(-rows[:, 1], kind="stable")]
            for row in rows.astype(float):
                yield [self._classes[int(row[0])], round(row[1], 4), *(row[2:] * sides).round(1)]
            picture = picture and _pictures.with_boxes(picture, captioned(rows, self._classes))
        else:
            best = np.argsort(-result, kind="stable")[: flags.top]
            yield from ([self._classes[label], round(float(result[label]), 4)] for label in best)
            whole = np.array([[best[0], result[best[0]], 0, 0, 1, 1]], np.float32)
            picture = picture and _pictures.with_boxes(picture, captioned(whole, self._classes))
        if picture:
            self._save(flags.draw / f"{stem}.jpg", _pictures.encoded(picture, "JPEG"))

    def rows(self, image: Path, result: Array) -> list[Row]:
        if self._flags.embed:
            return [{"image": str(image), "embedding": [float(f"{value:.7g}") for value in result]}]
        each = self._values(image, result)
        return [
            dict(zip(_COLUMNS[self._task], [str(image), *values], strict=True)) for values in each
        ]


def _cells(row: Row) -> Iterator[str | float]:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    for value in row.values():
        if isinstance(value, str):
            yield "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
        else:
            yield from value if isinstance(value, list) else [value]


def _as_csv(rows: list[Row], columns: tuple[str, ...]) -> bytes:
    if rows and isinstance(embedding := rows[0].get("embedding"), list):
        columns = ("image", *(f"f{index}" for index in range(len(embedding))))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *map(_cells, rows)])
    return text.getvalue().encode(errors="surrogateescape")


def run(flags: argparse.Namespace) -> None:
    suffix = flags.output.suffix.lower() if flags.output else ".csv"
    if suffix not in (".csv", ".json"):
        raise Error(f'--output is "{flags.output}"; its name must end in .csv or .json')
    if flags.output:
        starts = (b"image,class,s", b"image,f0", b'[\n {\n  "image": ', b"[]")
        require_replaceable(
            flags.output, "a file of predictions", lambda old: old.startswith(starts)
        )
    if flags.blob and not flags.embed:
        raise Error("--blob needs --embed")
    use_device(flags)
    paths = image_paths(flags.images)
    trained = _trained.open_trained(flags.model, flags.transform, flags.rgb)
    model = Model(trained, flags.weights, flags.blob if flags.embed else None)
    predictions = _Predictions(flags, model)
    found = [predictions.rows(image, result) for image, result in model.run(paths)]
    rows = [row for each in found for row in each]
    contents = (
        _as_csv(rows, _COLUMNS[model.task])
        if suffix == ".csv"
        else json.dumps(rows, indent=1).encode()
    )
    if flags.output:
        write_whole(flags.output, contents)
        say(f"Wrote {flags.output}")
    else:
        sys.stdout.buffer.write(contents)
    if len(found) < len(paths):
        raise Error(f"{len(paths) - len(found)} of {len(paths)} images could not be read")
