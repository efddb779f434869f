"""Non-maximum suppression."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def NMSBoxes(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> NDArray[np.int32]:
    """The indices of the boxes (x, y, width, height) that no better one overlaps, best first.

    Args:
        eta: Multiplies the threshold after each kept box, while that is above 0.5.
        top_k: How many of the best boxes are considered; 0 for all.
    """
    boxes, ranks = np.asarray(bboxes, float).reshape(-1, 4), np.asarray(scores, np.float32).ravel()
    if len(boxes) != len(ranks):
        raise ValueError(f"there are {len(boxes)} boxes, but {len(ranks)} scores")
    low, high, areas = boxes[:, :2], boxes[:, :2] + boxes[:, 2:], boxes[:, 2:].prod(1)
    order = np.argsort(-ranks, kind="stable")[: top_k or None]
    kept: list[int] = []
    for index in order[ranks[order] > np.float32(score_threshold)]:
        sides = np.minimum(high[kept], high[index]) - np.maximum(low[kept], low[index])
        shared = sides.clip(0).prod(1)
        if (shared <= nms_threshold * (areas[kept] + areas[index] - shared)).all():
            kept.append(index)
            nms_threshold *= eta if eta < 1 and nms_threshold > 0.5 else 1
    return np.array(kept, np.int32)
