"""The scores of the three tasks. One that has nothing to count is NaN."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .._datasets.samples import Box

Floats = NDArray[np.float64]
COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
_COCO_MOST_DETECTIONS = 100
# What a detection is at some overlap.
WRONG, RIGHT, UNCOUNTED = 0, 1, 2


def ratio(part: NDArray[np.int64], whole: NDArray[np.int64]) -> Floats:
    shares: Floats = np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0)
    return shares


def mean(scores: Floats) -> float:
    """Of those that are not NaN."""
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else float("nan")


def confusion(
    labels: NDArray[np.integer], found: NDArray[np.integer], classes: int
) -> NDArray[np.int64]:
    """A row for each label, and a column for each class that was found."""
    cells = labels.astype(np.int64).ravel() * classes + found.ravel()
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def intersection_over_union(matrix: NDArray[np.int64]) -> Floats:
    return ratio(matrix.diagonal(), matrix.sum(0) + matrix.sum(1) - matrix.diagonal())


def _overlaps(found: Floats, boxes: list[Box], crowds_cover: bool) -> Floats:
    """A row for each detection. With `crowds_cover`, a crowd's is the share inside it."""
    own, other = found[:, None], np.reshape([box.edges for box in boxes], (1, -1, 4))
    sides = np.minimum(own[..., 2:], other[..., 2:]) - np.maximum(own[..., :2], other[..., :2])
    shared = sides.clip(0).prod(-1)
    own_area, other_area = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (own, other))
    crowds = np.array([box.crowd and crowds_cover for box in boxes], bool)
    shares: Floats = shared / np.where(crowds, own_area, own_area + other_area - shared).clip(
        1e-300
    )
    return shares


def _match_as_coco(found: Floats, boxes: list[Box]) -> NDArray[np.int64]:
    """Each detection takes the free object that it overlaps most, and a difficult one only if there
    is no other. It has a column for each of COCO's overlaps."""
    outcomes = np.full((len(found), len(COCO_OVERLAPS)), WRONG)
    if not boxes:
        return outcomes
    difficult, crowd = np.array([(box.difficult, box.crowd) for box in boxes]).T
    free, each = np.ones((len(COCO_OVERLAPS), len(boxes)), bool), np.arange(len(COCO_OVERLAPS))
    for outcome, overlaps in zip(outcomes, _overlaps(found, boxes, crowds_cover=True), strict=True):
        merit = np.where(free & (overlaps >= COCO_OVERLAPS[:, None]), overlaps + 2 * ~difficult, 0)
        best = len(boxes) - 1 - merit[:, ::-1].argmax(axis=1)
        hits = merit[each, best] > 0
        outcome[hits] = np.where(difficult[best[hits]], UNCOUNTED, RIGHT)
        free[each[hits], best[hits]] = crowd[best[hits]]
    return outcomes


def _match_as_voc(found: Floats, boxes: list[Box]) -> NDArray[np.int64]:
    """Each detection has only the object that it overlaps most, even if that is taken."""
    outcomes, taken = np.full(len(found), WRONG), set()
    for index, overlaps in enumerate(_overlaps(found, boxes, crowds_cover=False) if boxes else ()):
        best = int(overlaps.argmax())
        if overlaps[best] >= COCO_OVERLAPS[0] and (boxes[best].difficult or best not in taken):
            outcomes[index] = UNCOUNTED if boxes[best].difficult else RIGHT
            taken.add(best)
    return outcomes


@dataclass
class ClassDetections:
    """One class's detections in all images."""

    objects: int = 0
    scores: list[Floats] = field(default_factory=list)
    #: A column for each of COCO's overlaps, and a last one for VOC's rules.
    outcomes: list[NDArray[np.int64]] = field(default_factory=list)

    def add(self, rows: Floats, boxes: list[Box]) -> tuple[Floats, NDArray[np.int64]]:
        """Takes rows of a score and four edges. Returns the scores and VOC's outcomes."""
        rows = rows[np.argsort(-rows[:, 0], kind="stable")]
        coco, voc = _match_as_coco(rows[:, 1:], boxes), _match_as_voc(rows[:, 1:], boxes)
        coco[_COCO_MOST_DETECTIONS:] = UNCOUNTED
        self.objects += sum(not box.difficult for box in boxes)
        self.scores.append(rows[:, 0])
        self.outcomes.append(np.column_stack([coco, voc]))
        return rows[:, 0], voc

    def average_precision(self, column: int, points: int | None) -> float:
        """The mean of the best precisions at so many recalls, or with None at each object's."""
        if self.objects == 0:
            return float("nan")
        order = np.argsort(-np.concatenate(self.scores), kind="stable")
        outcomes = np.concatenate(self.outcomes)[order, column]
        right = np.cumsum(outcomes[outcomes != UNCOUNTED] == RIGHT)
        precision = np.append(right / np.arange(1, len(right) + 1), 0)
        best = np.maximum.accumulate(precision[::-1])[::-1]
        recalls = (
            np.linspace(0, 1, points) if points else np.arange(1, self.objects + 1) / self.objects
        )
        return float(best[np.searchsorted(right / self.objects, recalls)].mean())
