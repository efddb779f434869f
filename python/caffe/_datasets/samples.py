"""Images with their labels, masks or boxes, whatever format they came in."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from .. import _image_files
from .._command_line import say
from .._errors import Error
from ..proto import caffe_pb2

#: The label of a mask's pixels that do not count.
IGNORED = 255
BACKGROUND = "background"


class Task(Enum):
    CLASSIFY = "classification"
    SEGMENT = "segmentation"
    DETECT = "detection"


class Box(NamedTuple):
    label: int
    #: Left, top, right and bottom, in fractions of the image.
    edges: tuple[float, float, float, float]
    #: Neither finding nor missing it counts. A crowd may be found in any number of parts.
    difficult: bool = False
    crowd: bool = False


@dataclass
class Sample:
    image: Path
    label: int = 0
    mask: Path | None = None
    boxes: list[Box] = field(default_factory=list)


@dataclass
class Skipped:
    """The files that are left out."""

    sentences: list[str] = field(default_factory=list)
    causes: Counter[str] = field(default_factory=Counter)

    def add(self, cause: str, sentence: object) -> None:
        self.causes[cause] += 1
        self.sentences.append(str(sentence))

    def summary(self) -> str:
        return ", ".join(f"{count:,} {cause}" for cause, count in self.causes.most_common())


@dataclass
class Dataset:
    """A detection set's first class is the background."""

    task: Task
    classes: list[str]
    samples: list[Sample]
    #: How many images, pixels or boxes each class has.
    counts: Counter[int] = field(default_factory=Counter)
    #: Whether the masks are black and white, for the classes 0 and 1.
    binary: bool = False

    def renumbered(self, classes: list[str]) -> "Dataset":
        """With the labels that its classes' names have in `classes`. Masks keep their numbers."""
        numbers = {name.strip(): label for label, name in enumerate(classes)}
        if self.task is Task.SEGMENT:
            new = {label: label for label in self.counts if label < len(classes)}
        else:
            names = {label: self.classes[label].strip() for label in self.counts}
            new = {label: numbers[name] for label, name in names.items() if name in numbers}
        for label in self.counts.keys() - new.keys():
            raise KeyError(self.classes[label])
        samples = [
            Sample(
                each.image,
                new[each.label] if self.task is Task.CLASSIFY else 0,
                each.mask,
                [box._replace(label=new[box.label]) for box in each.boxes],
            )
            for each in self.samples
        ]
        counts = Counter({new[label]: count for label, count in self.counts.items()})
        return Dataset(self.task, classes, samples, counts, self.binary)


def readable_images(paths: Iterable[Path], place: Path, skipped: Skipped) -> list[Path]:
    """Decodes every image once, so that none can end a run later."""
    candidates = list(paths)
    say(f"Checking {len(candidates):,} images in {place}")
    reader = caffe_pb2.LayerParameter()
    reader.transform_param.resize_height = reader.transform_param.resize_width = 8
    good = []
    for path, image in zip(candidates, _image_files.read_images(candidates, reader), strict=True):
        if isinstance(image, Error):
            skipped.add("unreadable", image)
        else:
            good.append(path)
    return good
