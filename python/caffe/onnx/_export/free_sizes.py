"""Sizes that a model leaves free. Each layer is lowered at several, to see what follows them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from ..._wrappers._net import Net
from ...proto import caffe_pb2

# In the first trial each of these is twice what the net declares, and then in turn three times.
# None is ever 1, for which a layer might take a shortcut.
SYMBOLS = BATCH, REGIONS, SELECTED = "batch", "regions", "selected"


@dataclasses.dataclass(frozen=True)
class Free:
    """A number that follows a free size, with its value in each trial."""

    trials: tuple[int, ...]

    @staticmethod
    def named(symbol: str, declared: int) -> "Free":
        return Free(tuple(declared * (3 if each == symbol else 2) for each in ("", *SYMBOLS)))

    @property
    def symbol(self) -> str:
        changes = zip(SYMBOLS, self.trials[1:], strict=True)
        return [symbol for symbol, value in changes if value != self.trials[0]][-1]

    def describe(self, declared: Mapping[str, int]) -> str:
        """As in "batch" or "batch*2+1", where `declared` has the net's own free sizes."""
        first, other = self.trials[0], self.trials[1 + SYMBOLS.index(self.symbol)]
        slope, rest = Fraction(other - first, declared.get(self.symbol, 1)), 3 * first - 2 * other
        return f"{self.symbol}*{slope}{rest:+}".removesuffix("+0").removesuffix("*1")


Size: TypeAlias = int | Free
Shape: TypeAlias = tuple[Size, ...]
# For each free size of the inputs, where it stands: (input, axis).
FreeAxes: TypeAlias = dict[str, list[tuple[str, int]]]


class FixedSizeError(Exception):
    """The net, or its translation, cannot leave the size called `symbol` free."""

    def __init__(self, symbol: str, reason: str) -> None:
        super().__init__(reason)
        self.symbol = symbol


def in_trials(shapes: Sequence[Sequence[Size]]) -> list[list[list[int]]]:
    """These shapes in each trial."""
    return [
        [[size.trials[trial] if isinstance(size, Free) else size for size in x] for x in shapes]
        for trial in range(1 + len(SYMBOLS))
    ]


def merge(trials: Sequence[Any]) -> Any:
    """Joins the trials' nested lists and dicts into one, with a Free wherever they differ."""
    first = trials[0]
    if len(set(map(repr, trials))) == 1:
        return first
    if isinstance(first, dict):
        return {key: merge([each[key] for each in trials]) for key in first}
    if isinstance(first, list | tuple):
        return [merge(each) for each in zip(*trials, strict=True)]
    return Free(tuple(trials))


def product(sizes: Sequence[Size]) -> Size:
    result: Size = merge([math.prod(shape) for (shape,) in in_trials([sizes])])
    return result


def group_axes(shape: Shape, sizes: Shape) -> list[Shape] | None:
    """Cuts a shape into runs of axes whose products are `sizes`, if it has such runs."""
    if len(sizes) == 1:
        return [shape]
    for end in range(len(shape) + 1):
        if product(shape[:end]) == sizes[0] and (rest := group_axes(shape[end:], sizes[1:])):
            return [shape[:end], *rest]
    return None


def free_axes(layers: list[caffe_pb2.LayerParameter], net: Net) -> FreeAxes:
    """The batch is axis 0 of the inputs that agree with the first, or a recurrent net's streams."""
    shapes = {name: tuple(net.blobs[name].shape) for name in net.inputs}
    axes = {name: 0 for name, shape in shapes.items() if shape}
    regions = []
    for layer in layers:
        if layer.type == "ROIPooling" and layer.bottom[1] in axes:
            regions.append((layer.bottom[1], axes.pop(layer.bottom[1])))
        elif layer.type in ("GRU", "LSTM", "RNN", "LSTMUnit"):
            markers = layer.bottom[2 if layer.type == "LSTMUnit" else 1]
            if markers in shapes:
                steps, streams = shapes[markers]
                timed = ((steps, streams), (1, streams))
                axes.update({name: 1 for name in axes if shapes[name][:2] in timed})
    sizes = [shapes[name][axis] for name, axis in axes.items()]
    batch = [(name, axis) for name, axis in axes.items() if shapes[name][axis] == sizes[0]]
    return {symbol: places for symbol, places in {BATCH: batch, REGIONS: regions}.items() if places}
