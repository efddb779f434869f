"""Which of its inputs' sizes are built into an imported net.

The model is translated again at other sizes. The net can follow an axis if that gives the same
layers and weights, or if the net refuses each size that the model refuses.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TypeAlias

from ..._errors import NetError
from ..._wrappers._net import Net
from .._conversion import ConversionError
from .draft import Blob, Draft, Shape
from .moves import resized

Shapes: TypeAlias = Mapping[str, Shape]


def fixed_axes(
    inputs: Shapes, draft: Draft, net: Net, translate: Callable[[Shapes], Draft]
) -> list[tuple[str, int]]:
    """Each input and axis, but the batch's. `net` was built from `draft`, and gets reshaped."""

    def is_right(shapes: Shapes) -> bool:
        try:
            return _are_alike(draft, translate(shapes))
        except ConversionError:
            return reshape_error(net, shapes) is not None

    # Inputs that agree along an axis, such as an image and its mask, change together.
    groups: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name, shape in inputs.items():
        for axis in range(1, len(shape)):
            groups[axis, shape[axis]].append(name)
    fixed = []
    for (axis, size), names in groups.items():
        trials = (
            {**inputs, **{name: resized(inputs[name], axis, other) for name in names}}
            for other in {size - 1, size + 1, 2 * size} - {0}
        )
        if not all(map(is_right, trials)):
            fixed += [(name, axis) for name in names]
    return fixed


def for_any_batch(
    inputs: Shapes,
    free: list[str],
    fixed: list[tuple[str, int]],
    translate: Callable[[Shapes, list[tuple[str, int]]], Draft],
) -> Draft:
    """The net for all sizes of axis 0 of the `free` inputs, or else one that refuses others."""
    # A size of 1, or one that equals another, would not show where the batch is.
    trials = ({**inputs, **{x: resized(inputs[x], 0, size) for x in free}} for size in (11, 13))
    try:
        first, second = (translate(shapes, fixed) for shapes in trials) if free else (None, None)
    except ConversionError:
        first = second = None
    if first is None or second is None:
        return translate(inputs, fixed)
    for ours, theirs in zip(first.layers, second.layers, strict=False):
        if ours.type == "Input":
            ours.input_param.shape[0].dim[:] = inputs[ours.top[0]]
        elif ours.type == theirs.type == "Reshape" and ours != theirs:
            sizes = zip(first.shapes[ours.name], second.shapes[theirs.name], strict=False)
            dims = [size if size == other else -1 for size, other in sizes]
            if dims.count(-1) == 1:
                ours.reshape_param.shape.dim[:] = theirs.reshape_param.shape.dim[:] = dims
    if _are_alike(first, second):
        return first
    return translate(inputs, fixed + [(x, 0) for x in free])


def require_size(draft: Draft, x: Blob, name: str, axis: int) -> Blob:
    """Adds a Reshape that changes nothing, and that raises if the axis gets another size."""
    fields = {"axis": axis, "num_axes": 1, "shape": {"dim": [x.shape[axis]]}}
    title = f"{name}_axis_{axis}_must_be_{x.shape[axis]}"
    return draft.add(title, "Reshape", [x], [x.shape], (), (), fields)[0]


def _are_alike(first: Draft, second: Draft) -> bool:
    ours, theirs = ([each for each in d.layers if each.name in d.weights] for d in (first, second))
    return ours == theirs and all(
        a.shape == b.shape and a.tobytes() == b.tobytes()
        for layer in ours
        for a, b in zip(first.weights[layer.name], second.weights[layer.name], strict=True)
    )


def reshape_error(net: Net, shapes: Shapes) -> NetError | None:
    """Gives the net's inputs these shapes."""
    try:
        for name, shape in shapes.items():
            net.blobs[name].reshape(*shape)
        net.reshape()
    except NetError as error:
        return error
    return None
