"""The lists that the data layers of a run read."""

import os
import re
from collections import Counter
from pathlib import Path

from .._errors import FileError
from .._files import as_lines
from .._trained import read_lines
from ..proto.caffe_pb2 import LayerParameter
from .samples import Box, Dataset, Sample, Task

_BINARY_MASKS = "ImageLabelmapData"
_LAYERS = {Task.CLASSIFY: "ImageData", Task.SEGMENT: "ImageMaskData", Task.DETECT: "AnnotatedData"}
_WORDS_PER_BOX = 6


def layer_type(dataset: Dataset) -> str:
    return _BINARY_MASKS if dataset.binary else _LAYERS[dataset.task]


def root_of(dataset: Dataset) -> Path:
    """The folder that holds all its files, and every class's folder."""
    folders = {path.parent for each in dataset.samples for path in (each.image, each.mask) if path}
    root = Path(os.path.commonpath(map(os.path.abspath, folders)))
    is_one_class = dataset.task is Task.CLASSIFY and len({s.label for s in dataset.samples}) == 1
    return root.parent if is_one_class else root


def as_list(dataset: Dataset, root: Path) -> bytes:
    """Only paths that would be misread get quotes."""

    def word(path: Path) -> str:
        text = os.path.relpath(path, root)
        return f'"{text}"' if re.search(r'[\s"]', text) else text

    def target(sample: Sample) -> list[str]:
        if dataset.task is Task.DETECT:
            rows = [(box.label, *box.edges, int(box.difficult)) for box in sample.boxes]
            return [f"{number:.7g}" for row in rows for number in row]
        return [word(sample.mask) if sample.mask else str(sample.label)]

    return as_lines(" ".join([word(each.image), *target(each)]) for each in dataset.samples)


def _sample_of(line: str, task: Task, root: str) -> Sample:
    if task is Task.CLASSIFY:
        path, label = line.rsplit(maxsplit=1)
        return Sample(Path(root + re.sub(r'^"(.*)"$', r"\1", path)), int(label))
    image, *rest = (a or b for a, b in re.findall(r'"(.*?)"(?=\s|$)|(\S+)', line))
    if task is Task.SEGMENT:
        (mask,) = rest
        return Sample(Path(root + image), mask=Path(root + mask))
    sample = Sample(Path(root + image))
    for at in range(0, len(rest), _WORDS_PER_BOX):
        number, left, top, right, bottom, difficult = map(float, rest[at : at + _WORDS_PER_BOX])
        sample.boxes.append(Box(int(number), (left, top, right, bottom), difficult != 0))
    return sample


def read_list(layer: LayerParameter, classes: list[str]) -> Dataset | None:
    """The samples of a data layer, if it reads such a list."""
    tasks = {name: task for task, name in _LAYERS.items()} | {_BINARY_MASKS: Task.SEGMENT}
    source, root = Path(layer.image_data_param.source), layer.image_data_param.root_folder
    if layer.type not in tasks or not source.is_file():
        return None
    task = tasks[layer.type]
    try:
        samples = [_sample_of(line, task, root) for line in read_lines(source) if line]
    except ValueError as error:
        raise FileError(f"{source} is not a list for {layer.type}: {error}") from None
    return Dataset(task, classes, samples, Counter(), layer.type == _BINARY_MASKS)
