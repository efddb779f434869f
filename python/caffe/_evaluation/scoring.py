"""Runs a model over a data set, and keeps its scores and its worst mistakes."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .. import _pictures
from .._datasets.masks import read_mask
from .._datasets.samples import IGNORED, Dataset, Sample, Task
from .._errors import Error, FileError
from .._inference import Model, best_classes
from .._wrappers._blob import Array
from . import metrics
from .metrics import Floats

_MISTAKES = 24
#: The least score of a box that is shown, or counted as a mistake.
SHOWN_SCORE = 0.5
Results = Iterator[tuple[Sample, Array]]


@dataclass(order=True)
class Mistake:
    badness: float
    image: Path
    caption: str = field(compare=False)
    #: Each draws on the image. If there are two, the first draws the truth.
    views: list[Callable[[Image.Image], Image.Image]] = field(compare=False, default_factory=list)


@dataclass
class Evaluation:
    task: Task
    classes: list[str]
    images: int = 0
    #: The first of each is the main one.
    scores: dict[str, float] = field(default_factory=dict)
    class_scores: dict[str, Floats] = field(default_factory=dict)
    #: The images, pixels or objects of each class.
    support: list[int] = field(default_factory=list)
    confusion: NDArray[np.int64] | None = None
    mistakes: list[Mistake] = field(default_factory=list)

    def note(self, mistake: Mistake) -> None:
        heapq.heappush(self.mistakes, mistake)
        if len(self.mistakes) > _MISTAKES:
            heapq.heappop(self.mistakes)

    def lines(self, of: str) -> list[str]:
        """The scores, and the worst classes. `of` is a word for the images."""
        lines = [
            f"{name} on {self.images:,} {of}: {value:.4f}" for name, value in self.scores.items()
        ]
        name, scores = next(iter(self.class_scores.items()))
        worst = [c for c in np.argsort(scores, kind="stable")[:3] if scores[c] < 1]
        unit = {Task.CLASSIFY: "images", Task.SEGMENT: "pixels", Task.DETECT: "objects"}[self.task]
        each = [f"{self.classes[c]} {scores[c]:.2f} ({self.support[c]:,} {unit})" for c in worst]
        return lines + [f"The classes with the least {name}: {', '.join(each)}"] * bool(each)


def _score_matrix(found: Evaluation, matrix: NDArray[np.int64]) -> None:
    recall = metrics.ratio(matrix.diagonal(), matrix.sum(1))
    found.confusion, found.support = matrix, matrix.sum(1).tolist()
    found.scores["Accuracy"] = float(matrix.trace() / max(matrix.sum(), 1))
    found.scores["Mean accuracy of the classes"] = metrics.mean(recall)
    found.class_scores["accuracy"] = recall
    found.class_scores["precision"] = metrics.ratio(matrix.diagonal(), matrix.sum(0))


def _classify(found: Evaluation, results: Results) -> None:
    pairs = []
    for sample, probabilities in results:
        best = int(probabilities.argmax())
        pairs.append((sample.label, best))
        if best != sample.label:
            caption = f"{found.classes[sample.label]}, taken for {found.classes[best]}"
            chance = float(probabilities[best])
            badness = chance - float(probabilities[sample.label])
            found.note(Mistake(badness, sample.image, f"{caption} ({chance:.2f})"))
    labels, chosen = np.reshape(np.array(pairs, np.int64), (-1, 2)).T
    _score_matrix(found, metrics.confusion(labels, chosen, len(found.classes)))


def _segment(found: Evaluation, results: Results, binary: bool) -> None:
    classes = len(found.classes)
    matrix = np.zeros((classes, classes), np.int64)
    for sample, scores in results:
        assert sample.mask is not None
        truth = read_mask(sample.mask, binary)
        mask, counts = best_classes(scores, (truth.shape[1], truth.shape[0])), truth != IGNORED
        if (last := truth[counts].max(initial=0)) >= classes:
            raise FileError(
                f"the mask {sample.mask} has the class {last}, but the last is {classes - 1}"
            )
        own = metrics.confusion(truth[counts], mask[counts], classes)
        matrix += own
        if wrong := float(1 - own.trace() / own.sum()) if own.any() else 0:
            views = [partial(_pictures.with_mask, mask=each) for each in (truth, mask)]
            found.note(
                Mistake(wrong, sample.image, f"{wrong:.1%} of its pixels are wrong", [*views])
            )
    found.class_scores["IoU"] = metrics.intersection_over_union(matrix)
    found.scores["mIoU"] = metrics.mean(found.class_scores["IoU"])
    _score_matrix(found, matrix)


def captioned(rows: Array, classes: list[str]) -> list[tuple[int, list[float], str]]:
    """A detector's rows, for `_pictures.with_boxes`."""
    return [(int(r[0]), r[2:].tolist(), f"{classes[int(r[0])]} {r[1]:.2f}") for r in rows[::-1]]


def _detect(found: Evaluation, results: Results) -> None:
    by_class = [metrics.ClassDetections() for _ in found.classes]
    for sample, rows in results:
        right = wrong = 0
        for label in {*rows[:, 0].astype(int), *(box.label for box in sample.boxes)}:
            boxes = [box for box in sample.boxes if box.label == label]
            scores, outcomes = by_class[label].add(
                rows[rows[:, 0] == label, 1:].astype(float), boxes
            )
            counted = outcomes[scores >= SHOWN_SCORE].ravel().tolist()
            right += counted.count(metrics.RIGHT)
            wrong += counted.count(metrics.WRONG)
        missed = sum(not box.difficult for box in sample.boxes) - right
        if missed or wrong:
            truth = [(box.label, box.edges, found.classes[box.label]) for box in sample.boxes]
            shown = captioned(rows[rows[:, 1] >= SHOWN_SCORE], found.classes)
            views = [
                partial(_pictures.with_boxes, boxes=truth),
                partial(_pictures.with_boxes, boxes=shown),
            ]
            found.note(
                Mistake(missed + wrong, sample.image, f"{missed} missed, {wrong} wrong", [*views])
            )

    def precisions(column: int, points: int | None) -> Floats:
        return np.array([each.average_precision(column, points) for each in by_class])

    coco = [precisions(column, 101) for column in range(len(metrics.COCO_OVERLAPS))]
    found.class_scores = {
        "COCO AP at 0.5": coco[0],
        "COCO AP at 0.75": coco[5],
        "COCO AP": np.mean(coco, axis=0),
        "VOC AP": precisions(-1, None),
        "VOC 2007 AP": precisions(-1, 11),
    }
    found.scores = {n.replace("AP", "mAP"): metrics.mean(s) for n, s in found.class_scores.items()}
    found.support = [each.objects for each in by_class]


def evaluate(model: Model, dataset: Dataset) -> Evaluation:
    """`dataset` has the model's classes."""
    found = Evaluation(dataset.task, dataset.classes)
    by_path = {sample.image: sample for sample in dataset.samples}

    def results() -> Results:
        for path, result in model.run([sample.image for sample in dataset.samples]):
            found.images += 1
            yield by_path[path], result

    if dataset.task is Task.SEGMENT:
        _segment(found, results(), dataset.binary)
    else:
        (_classify if dataset.task is Task.CLASSIFY else _detect)(found, results())
    if found.images == 0:
        raise Error("there is no readable image to score")
    found.mistakes.sort(reverse=True)
    return found
