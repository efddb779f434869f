"""What rounding costs: in each layer's own result, and in the net's outputs."""

from collections.abc import Callable, Sequence

import numpy as np

from .._definitions import gives_probabilities
from .._wrappers._blob import Array
from ..proto.caffe_pb2 import LayerParameter
from .model import Model
from .rounding import Rounding

# Their results jump where an input barely changes, so the inputs are compared.
_SELECTING = ("ArgMax", "DetectionOutput", "Proposal", "Threshold")
# If a classifier's confidence is honest, its accuracy falls by half the divergence.
_POINTS_PER_NAT = 50


def correct_biases(
    rounding: Rounding, products: Sequence[LayerParameter], images: Array
) -> dict[str, float]:
    """Takes each output's mean error off its bias. Returns each layer's relative error after it."""
    model, twins = rounding.beside(products)
    sums = [np.zeros((4, len(model.weights[name][0]))) for name in twins]
    for batch in model.run(images, [*(layer.top[0] for layer in products), *twins]):
        for layer, total, exact, rounded in zip(
            products, sums, batch, batch[len(twins) :], strict=False
        ):
            pixels = exact[0, 0].size if layer.type == "Convolution" else 1
            exact, error = (x.reshape(-1, total.shape[1], pixels) for x in (exact, rounded - exact))
            total[0] += len(exact) * pixels
            total[1] += error.sum((0, 2))
            total[2:] += [np.einsum("ncp,ncp->c", x, x) for x in (error, exact)]
    errors = {}
    for layer, (count, error, squares, signal) in zip(products, sums, strict=True):
        rounding.corrections[layer.name] = (-error / count).astype(np.float32)
        rest = max((squares - error**2 / count).sum(), 0)
        errors[layer.name] = float(np.sqrt(rest / (signal.sum() or 1)))
    return errors


class Judge:
    """Compares other forms of a model with its own outputs."""

    def __init__(self, model: Model, images: Array) -> None:
        readers, writers = model.readers(), model.writers()
        self._blobs: list[str] = []
        pending = [name for name in writers if not readers[name]]
        for name in pending:
            if writers[name].type.endswith(_SELECTING):
                pending += writers[name].bottom
            elif name not in self._blobs:
                self._blobs.append(name)
        self._images = images
        self._exact = self._outputs(model, len(images))
        first = self._exact[0][0]
        self.classifies = len(self._blobs) == 1 and 1 < first[0].size == first.shape[:2][-1]
        self._has_probabilities = gives_probabilities(model.layers, self._blobs[0])

    def _outputs(self, model: Model, count: int) -> list[list[Array]]:
        return [[x.copy() for x in batch] for batch in model.run(self._images[:count], self._blobs)]

    def _log_probabilities(self, batches: list[list[Array]]) -> Array:
        scores = np.concatenate([x.reshape(len(x), -1) for (x,) in batches]).astype(np.float64)
        if self._has_probabilities:
            scores = np.log(np.maximum(scores, np.finfo(np.float32).tiny))
        return np.asarray(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))

    def compare(self, model: Model, count: int) -> tuple[float, float | None]:
        """The loss in points on the first images, and for a classifier the share of equal labels.

        For other nets, a point is a squared error of 1% of the worst output's squares.
        """
        theirs = self._outputs(model, count)
        ours = self._exact[: len(theirs)]
        if self.classifies:
            exact, rounded = map(self._log_probabilities, (ours, theirs))
            divergence = (np.exp(exact) * (exact - rounded)).sum(1).mean()
            same = exact.argmax(1) == rounded.argmax(1)
            return _POINTS_PER_NAT * max(float(divergence), 0), float(same.mean())
        sums = [
            [(np.square(x - y).sum(), np.square(x).sum()) for x, y in zip(*pair, strict=True)]
            for pair in zip(ours, theirs, strict=True)
        ]
        return float(max(100 * error / (total or 1) for error, total in np.sum(sums, 0))), None


def costly_layers(
    names: Sequence[str], loss_of: Callable[[Sequence[str]], float], limit: float
) -> dict[str, float]:
    """Those that cost more than `limit` by themselves, found by halving the groups that do."""
    loss = loss_of(names)
    if loss <= limit:
        return {}
    if len(names) == 1:
        return {names[0]: loss}
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    return costly_layers(first, loss_of, limit) | costly_layers(second, loss_of, limit)
