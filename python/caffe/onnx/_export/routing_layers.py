"""Layers that make blobs, or join, cut and reshape them."""

import numpy as np

from .layer import END, Layer, exports


@exports("Input")
def _input(layer: Layer) -> list[str]:
    return list(layer.param.top)


@exports("Parameter")
def _parameter(layer: Layer) -> str:
    return layer.op("Identity", layer.blobs[0])


@exports("DummyData")
def _dummy_data(layer: Layer) -> list[str]:
    fillers, tops = layer.param.dummy_data_param.data_filler, []
    for index, shape in enumerate(layer.top_shapes):
        filler = fillers[index % len(fillers)] if fillers else None
        if filler and filler.type != "constant":
            layer.refuse(f'a "{filler.type}" filler; only a constant can be exported')
        value = filler.value if filler else 0
        tops.append(layer.op("Identity", np.full(layer.fixed(shape), value, np.float32)))
    return tops


@exports("Split", "Silence")
def _split(layer: Layer) -> list[str]:
    return [layer.x] * len(layer.top_shapes)


@exports("Flatten", "Reshape")
def _reshape(layer: Layer) -> str:
    return layer.reshape(layer.x, layer.shape, layer.top_shape)


@exports("Concat")
def _concat(layer: Layer) -> str:
    p = layer.param.concat_param
    axis = layer.axis(p.concat_dim if p.HasField("concat_dim") else p.axis)
    return layer.op("Concat", *layer.bottoms, axis=axis) if len(layer.bottoms) > 1 else layer.x


@exports("Slice")
def _slice(layer: Layer) -> list[str]:
    p = layer.param.slice_param
    axis = layer.axis(p.slice_dim if p.HasField("slice_dim") else p.axis)
    if not p.slice_point:
        return layer.ops("Split", len(layer.top_shapes), layer.x, axis=axis)
    cuts = zip([0, *p.slice_point], [*p.slice_point, END], strict=True)
    return [layer.slice(layer.x, axis, start, end) for start, end in cuts]


@exports("Crop")
def _crop(layer: Layer) -> str:
    p = layer.param.crop_param
    y = layer.x
    for index, axis in enumerate(range(layer.axis(p.axis), len(layer.shape))):
        if layer.top_shape[axis] != layer.shape[axis]:
            start = p.offset[index % len(p.offset)] if p.offset else 0
            y = layer.slice(y, axis, start, start + layer.fixed([layer.top_shape[axis]])[0])
    return y


@exports("Tile")
def _tile(layer: Layer) -> str:
    repeats = [1] * len(layer.shape)
    repeats[layer.param.tile_param.axis] = layer.param.tile_param.tiles
    return layer.op("Tile", layer.x, repeats)


@exports("BatchReindex")
def _batch_reindex(layer: Layer) -> str:
    return layer.op("Gather", layer.x, layer.as_indices(layer.bottoms[1]))


@exports("Filter")
def _filter(layer: Layer) -> list[str]:
    selector = layer.op("Reshape", layer.bottoms[-1], [-1])
    chosen = layer.op("Reshape", layer.op("NonZero", selector), [-1])
    return [layer.op("Gather", x, chosen) for x in layer.bottoms[:-1]]
