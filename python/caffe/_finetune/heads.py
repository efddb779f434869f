"""A feature pyramid on any backbone, and the heads that segment and detect on it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._names import Names
from ..net_spec import assign_proto
from ..proto.caffe_pb2 import TEST, TRAIN, LayerParameter

_WIDTH = 96
_STRIDES = (4, 8, 16, 32)
_MOST_EXTRA_TOKENS = 8
# Priors have these sides, in cells, and the same areas at an aspect of 2 and of 1/2.
_PRIOR_SIDES = (3, 3 * math.sqrt(2))
_PRIORS = 3 * len(_PRIOR_SIDES)
_BOX_CODE = {"code_type": "CENTER_SIZE"}


class Feature(NamedTuple):
    """A blob of a backbone that has a vector for each cell of a grid over the image."""

    blob: str
    shape: tuple[int, ...]
    #: "planes" for C x H x W, "cells" for H x W x C, and "tokens" for (some + H * W) x C.
    form: str
    grid: tuple[int, int]


def as_feature(
    blob: str, shape: tuple[int, ...], image: Sequence[int]
) -> tuple[int, Feature] | None:
    """The blob's stride, and what it is, unless it is none of the forms."""
    for stride in _STRIDES:
        rows, columns = (side // stride for side in image)

        def fits(sides: Sequence[int], grid: Sequence[int] = (rows, columns)) -> bool:
            return all(
                abs(a - b) <= min(2, b // 4) or a == b + 1 for a, b in zip(sides, grid, strict=True)
            )

        if len(shape) == 4 and shape[2] * shape[3] > 1 and fits(shape[2:]):
            return stride, Feature(blob, shape, "planes", (shape[2], shape[3]))
        if len(shape) == 4 and shape[1] * shape[2] > 1 and fits(shape[1:3]):
            return stride, Feature(blob, shape, "cells", (shape[1], shape[2]))
        if (
            len(shape) == 3
            and rows * columns > 1
            and 0 <= shape[1] - rows * columns <= _MOST_EXTRA_TOKENS
        ):
            return stride, Feature(blob, shape, "tokens", (rows, columns))
    return None


class Head:
    """Its methods add layers to `layers`, and return the name of the last top."""

    def __init__(self, names: Names, image: str) -> None:
        self.layers: list[LayerParameter] = []
        self._names, self._image = names, image

    def add(
        self, name: str, kind: str, *bottoms: str, in_place: bool = False, **fields: Any
    ) -> str:
        name = self._names.new(name)
        layer = LayerParameter(
            name=name, type=kind, bottom=bottoms, top=[bottoms[0] if in_place else name]
        )
        for field, value in fields.items():
            assign_proto(layer, field, value)
        self.layers.append(layer)
        return str(layer.top[0])

    def _conv(self, name: str, x: str, outputs: int, kernel: int, **fields: Any) -> str:
        fields = {"weight_filler": {"type": "gaussian", "std": 0.01}} | fields
        fields |= {"num_output": outputs, "kernel_size": kernel, "pad": kernel // 2}
        return self.add(name, "Convolution", x, convolution_param=fields)

    def _unit(
        self, name: str, x: str, kernel: int = 3, stride: int = 1, outputs: int = _WIDTH
    ) -> str:
        x = self._conv(
            name, x, outputs, kernel, stride=stride, bias_term=False, weight_filler={"type": "msra"}
        )
        self.add(f"{name}_norm", "BatchNorm", x, in_place=True)
        self.add(f"{name}_scale", "Scale", x, in_place=True, scale_param={"bias_term": True})
        return self.add(f"{name}_relu", "ReLU", x, in_place=True)

    def _planes(self, name: str, feature: Feature) -> str:
        x = feature.blob
        if feature.form == "tokens":
            if extra := feature.shape[1] - math.prod(feature.grid):
                rest = self.add(f"{name}_rest", "Slice", x, slice_param={"slice_point": extra})
                self.layers[-1].top.append(x := self._names.new(f"{name}_patches"))
                self.layers.append(
                    LayerParameter(name=f"{rest}_unused", type="Silence", bottom=[rest])
                )
            x = self.add(
                f"{name}_cells",
                "Reshape",
                x,
                reshape_param={"shape": {"dim": [0, *feature.grid, -1]}},
            )
        if feature.form == "planes":
            return x
        return self.add(f"{name}_planes", "Permute", x, permute_param={"order": [0, 3, 1, 2]})

    def _pyramid(self, features: dict[int, Feature], finest: int) -> dict[int, str]:
        """Each level has its own features and those of the coarser ones. Levels that the backbone
        lacks below its first, as a ViT does, come from a few convolutions of the image."""
        sides = {
            s: self._planes(f"level{s}", f)
            for s, f in features.items()
            if s >= min(finest, max(features))
        }
        if min(sides) > finest:
            x, stride = self._image, 2
            while stride < min(features):
                x = self._unit(f"detail{stride}", x, stride=2, outputs=min(8 * stride, _WIDTH))
                sides |= {stride: x} if stride >= finest else {}
                stride *= 2
        levels: dict[int, str] = {}
        for stride in sorted(sides, reverse=True):
            x = self._unit(f"side{stride}", sides[stride], kernel=1)
            if levels:
                nearest = {"mode": "NEAREST"}
                above = self.add(
                    f"above{stride}",
                    "Interpolate",
                    levels[min(levels)],
                    x,
                    interpolate_param=nearest,
                )
                x = self.add(f"sum{stride}", "Eltwise", x, above)
            levels[stride] = self._unit(f"level{stride}", x)
        return levels

    def segment(self, features: dict[int, Feature], classes: int) -> str:
        """The scores of each pixel of the image."""
        levels = self._pyramid(features, finest=4)
        coarse = self._conv("coarse_scores", levels[min(levels)], classes, kernel=1)
        return self.add("scores", "Interpolate", coarse, self._image)

    def detect(self, features: dict[int, Feature], classes: int, side: int) -> list[str]:
        """SSD's offsets, scores and priors."""
        levels = self._pyramid(features, finest=8)
        while max(levels) * _PRIOR_SIDES[-1] < side / 2:
            levels[2 * max(levels)] = self._unit(
                f"level{2 * max(levels)}", levels[max(levels)], stride=2
            )
        parts: dict[str, list[str]] = {"offsets": [], "scores": [], "priors": []}
        for stride, x in sorted(levels.items()):
            for part, each in (("offsets", 4), ("scores", classes)):
                y = self._conv(f"{part}{stride}", x, _PRIORS * each, kernel=3)
                y = self.add(f"{y}_cells", "Permute", y, permute_param={"order": [0, 2, 3, 1]})
                parts[part].append(self.add(f"{part}{stride}_flat", "Flatten", y))
            sizes = {
                "min_size": [round(stride * cells) for cells in _PRIOR_SIDES],
                "aspect_ratio": 2,
            }
            sizes["variance"] = [0.1, 0.1, 0.2, 0.2]
            parts["priors"].append(
                self.add(f"priors{stride}", "PriorBox", x, self._image, prior_box_param=sizes)
            )
        axes = {"offsets": 1, "scores": 1, "priors": 2}
        return [
            self.add(part, "Concat", *parts[part], concat_param={"axis": axes[part]})
            for part in parts
        ]

    def detections(self, predicted: list[str], classes: int, **rules: Any) -> str:
        offsets, scores, priors = predicted
        shape = {"shape": {"dim": [0, -1, classes]}}
        scores = self.add("scores_by_prior", "Reshape", scores, reshape_param=shape, **rules)
        scores = self.add("probabilities", "Softmax", scores, softmax_param={"axis": 2}, **rules)
        settings = _BOX_CODE | {
            "num_classes": classes,
            "keep_top_k": 100,
            "confidence_threshold": 0.01,
            "nms_param": {"nms_threshold": 0.45, "top_k": 200},
        }
        return self.add(
            "detections",
            "DetectionOutput",
            offsets,
            scores,
            priors,
            detection_output_param=settings,
            **rules,
        )

    def judge_boxes(self, predicted: list[str], objects: str, classes: int) -> str:
        """Adds the loss, and the test's score."""
        settings = _BOX_CODE | {"num_classes": classes, "use_difficult_gt": False}
        training, testing = {"phase": TRAIN}, {"phase": TEST}
        self.add(
            "loss",
            "MultiBoxLoss",
            *predicted,
            objects,
            multibox_loss_param=settings,
            include=training,
        )
        found = self.detections(predicted, classes, include=testing)
        scoring = {"num_classes": classes, "evaluate_difficult_gt": False}
        return self.add(
            "mAP",
            "DetectionEvaluate",
            found,
            objects,
            detection_evaluate_param=scoring,
            include=testing,
        )
