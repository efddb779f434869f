"""Which sizes of which blobs follow the batch size. The net is reshaped to find out."""

from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

from ..._errors import NetError
from ..._wrappers._net import Net
from ...proto import caffe_pb2

# A free size is a name: "batch", or "batch*..." for one that follows from it.
Size: TypeAlias = int | str
Shape: TypeAlias = tuple[Size, ...]
Shapes: TypeAlias = dict[str, Shape]
# For each free size of the inputs, where it stands: (input, axis).
FreeAxes: TypeAlias = dict[str, list[tuple[str, int]]]

BATCH, REGIONS, SELECTED = "batch", "regions", "selected"


class FixedSizeError(Exception):
    """The net, or its translation, cannot leave the size called `symbol` free."""

    def __init__(self, size: str, reason: str) -> None:
        super().__init__(reason)
        self.symbol = size.partition("*")[0]


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        if isinstance(size, int) and isinstance(result, int):
            result *= size
        elif result == 1 or size == 1:
            result = size if result == 1 else result
        else:
            result = f"{size}*{result}" if isinstance(size, str) else f"{result}*{size}"
    return result


def free_axes(layers: list[caffe_pb2.LayerParameter], net: Net) -> FreeAxes:
    """The batch is axis 0 of the inputs that agree with the first, or a recurrent net's streams."""
    shapes = {name: tuple(net.blobs[name].shape) for name in net.inputs}
    axes = {name: 0 for name, shape in shapes.items() if shape}
    regions = []
    for layer in layers:
        if layer.type == "ROIPooling" and layer.bottom[1] in axes:
            regions.append((layer.bottom[1], axes.pop(layer.bottom[1])))
        elif layer.type in ("LSTM", "RNN", "LSTMUnit"):
            markers = layer.bottom[2 if layer.type == "LSTMUnit" else 1]
            if markers in shapes:
                steps, streams = shapes[markers]
                timed = ((steps, streams), (1, streams))
                axes.update({name: 1 for name in axes if shapes[name][:2] in timed})
    sizes = [shapes[name][axis] for name, axis in axes.items()]
    batch = [(name, axis) for name, axis in axes.items() if shapes[name][axis] == sizes[0]]
    return {symbol: places for symbol, places in {BATCH: batch, REGIONS: regions}.items() if places}


def probe(net: Net, free: FreeAxes) -> Shapes:
    """The shape of every blob. Raises FixedSizeError if the net takes no other size."""
    declared = {name: tuple(blob.shape) for name, blob in net.blobs.items()}
    # Until it has run, a Filter has selected nothing.
    shapes: dict[str, list[Size]] = {
        name: [size or SELECTED for size in shape] for name, shape in declared.items()
    }
    for name, layer in net.layer_dict.items():
        if layer.type == "DetectionOutput":
            shapes[net.top_names[name][0]][2] = SELECTED
    for symbol, places in free.items():
        base = declared[places[0][0]][places[0][1]]
        try:
            for name, axis in places:
                net.blobs[name].reshape(
                    *declared[name][:axis], 2 * base, *declared[name][axis + 1 :]
                )
            net.reshape()
            doubled = {name: tuple(blob.shape) for name, blob in net.blobs.items()}
        except NetError as error:
            raise FixedSizeError(symbol, f"the net refuses {2 * base}: {error}") from None
        finally:
            for name, _ in places:
                net.blobs[name].reshape(*declared[name])
            net.reshape()
        for name, shape in shapes.items():
            for axis, sizes in enumerate(zip(declared[name], doubled[name], strict=True)):
                if sizes == (base, 2 * base):
                    shape[axis] = symbol
                elif sizes[0] != sizes[1]:
                    slope, rest = Fraction(sizes[1] - sizes[0], base), 2 * sizes[0] - sizes[1]
                    shape[axis] = f"{symbol}*{slope}{rest:+}".removesuffix("+0")
    return {name: tuple(shape) for name, shape in shapes.items()}
