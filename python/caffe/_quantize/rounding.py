"""Where a net's values are rounded, and to which grids."""

import copy
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from .._errors import Error
from .._names import Names
from .._wrappers._blob import Array
from ..proto.caffe_pb2 import LayerParameter, QuantizeParameter
from .model import Model, add_bias, is_product

_LAST_CODE = 255
_SAMPLES_PER_BATCH = 16384
_BINS = 4096


def _is_plain_sum(layer: LayerParameter) -> bool:
    p = layer.eltwise_param
    is_sum = layer.type == "Eltwise" and p.operation == p.SUM
    return is_sum and len(layer.bottom) == 2 and set(p.coeff) <= {1}


def _only_selects(layer: LayerParameter) -> bool:
    if layer.type == "Pooling":
        return layer.pooling_param.pool == layer.pooling_param.MAX and len(layer.top) == 1
    return layer.type in ("Flatten", "Reshape")


def _best_grid(values: Array) -> QuantizeParameter:
    """The one with the least squared error, which may leave rare values out."""
    counts, edges = np.histogram(values.astype(np.float64), _BINS)
    centres, counts = ((edges[1:] + edges[:-1]) / 2)[counts > 0], counts[counts > 0]
    ends = np.array([min(values.min(), 0), max(values.max(), 0)], np.float64)
    if not np.ptp(ends) > _LAST_CODE * np.finfo(np.float32).tiny:
        return QuantizeParameter(scale=1)
    for end in (1, 0):
        trials = np.tile(ends, (128, 1))
        trials[:, end] *= np.geomspace(1, 0.03, len(trials))
        low, high = trials.T[:, :, None]
        beyond = np.abs(centres - np.clip(centres, low, high))
        rounding = ((high - low) / _LAST_CODE) ** 2 / 12
        ends = trials[np.argmin((beyond**2 + rounding) @ counts)]
    scale = np.ptp(ends) / _LAST_CODE
    return QuantizeParameter(scale=scale, zero_point=round(-ends[0] / scale))


class Rounding:
    """The grids that some products need, calibrated on `images`.

    Attributes:
        corrections: What is added to a product's bias when it is in int8.
    """

    def __init__(
        self, model: Model, products: Sequence[LayerParameter], images: Array, weight_bits: int
    ) -> None:
        self.model, self._bits = model, weight_bits
        self.corrections: dict[str, Array] = {}
        self._blobs = self._blobs_of(products)
        blobs = list(dict.fromkeys(name for each in self._blobs.values() for name in each))
        self._grids = self._calibrate(blobs, images)
        for layer in model.layers:
            if _only_selects(layer) and {layer.bottom[0], layer.top[0]} <= self._grids.keys():
                self._grids[layer.top[0]] = self._grids[layer.bottom[0]]

    def _blobs_of(self, products: Sequence[LayerParameter]) -> Mapping[str, list[str]]:
        """Each one's input, and its result if that joins a shortcut which is rounded too."""
        readers = self.model.readers()
        ends = {name for layer in products for name in (*layer.bottom, *layer.top)}
        blobs = {layer.name: [*layer.bottom] for layer in products}
        for layer in products:
            after = readers[layer.top[0]]
            if len(after) == 1 and _is_plain_sum(after[0]) and ends.issuperset(after[0].bottom):
                blobs[layer.name].append(layer.top[0])
        return blobs

    def _calibrate(self, blobs: list[str], images: Array) -> dict[str, QuantizeParameter]:
        draw = np.random.default_rng(0).integers
        samples: dict[str, list[Array]] = {name: [] for name in blobs}
        for batch in self.model.run(images, blobs):
            for name, values in zip(blobs, batch, strict=True):
                samples[name].append(values.take(draw(values.size, size=_SAMPLES_PER_BATCH)))
                if not np.isfinite(samples[name][-1]).all():
                    raise Error(f'on these images, blob "{name}" has NaN or infinity')
        return {name: _best_grid(np.concatenate(parts)) for name, parts in samples.items()}

    def _names(self) -> Names:
        return Names(name for layer in self.model.layers for name in (layer.name, *layer.top))

    def _quantize_layer(self, blob: str, names: Names) -> LayerParameter:
        name = names.new(f"{blob}/int8")
        return LayerParameter(
            name=name, type="Quantize", bottom=[blob], top=[name], quantize_param=self._grids[blob]
        )

    def applied_to(self, chosen: Collection[str]) -> Model:
        """The model with the products of these names in int8. Others read what is not rounded."""
        blobs = {blob for name in chosen for blob in self._blobs[name]}
        model, rounded, names = Model([], dict(self.model.weights)), dict[str, str](), self._names()
        for layer in copy.deepcopy(self.model.layers):
            if layer.name in chosen:
                layer.weight_quantization.bits = self._bits
                add_bias(model, layer, self.corrections[layer.name])
            if layer.name in chosen or not is_product(layer):
                layer.bottom[:] = [rounded.get(name, name) for name in layer.bottom]
            model.layers.append(layer)
            for top in filter(blobs.__contains__, layer.top):
                model.layers.append(self._quantize_layer(top, names))
                rounded[top] = model.layers[-1].top[0]
        return model

    def beside(self, products: Sequence[LayerParameter]) -> tuple[Model, list[str]]:
        """The model with an int8 copy of each product on its exact input, and the copies' tops."""
        model = Model([*self.model.layers], dict(self.model.weights))
        names, tops = self._names(), []
        for layer in products:
            rounding, twin = self._quantize_layer(layer.bottom[0], names), copy.deepcopy(layer)
            twin.name = twin.top[0] = names.new(layer.name)
            twin.bottom[0], twin.weight_quantization.bits = rounding.top[0], self._bits
            model.layers += [rounding, twin]
            model.weights[twin.name] = model.weights[layer.name]
            tops.append(twin.name)
        return model, tops
