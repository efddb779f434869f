"""Compares the error of Doppio's half-precision gradients with that of PyTorch's autocast.

Both get the same weights and batch, and each is held against its own true fp32. The exit status is
1 if one of Doppio's errors is more than twice PyTorch's.
"""

import argparse
import statistics
import sys

import numpy as np
import torch

import caffe

from . import nets
from .nets import IMAGES, LABELS, BenchmarkError, Classifier
from .ours import doctors_head
from .torch_model import Apply, Model
from .torch_peer import DTYPES, allow_tf32, device_of

Gradients = dict[tuple[str, int], np.ndarray]
FIRST_SCALE = 2.0**14
# By the third iteration, a solver replays the CUDA graph that it trains with.
FEWEST_ITERATIONS = 3


class Trial:
    """A net with its weights and one batch."""

    def __init__(self, net: Classifier, gpu: int | None) -> None:
        caffe.set_random_seed(1)
        self.net, self.device = net, device_of(gpu)
        self.weights = caffe.Net(net.with_batch(1).for_inference(), caffe.TRAIN)
        self.model = Model(net, self.weights).to(self.device, memory_format=torch.channels_last)
        self.images = net.noise()
        self.labels = np.random.default_rng(2).integers(net.classes(), size=net.shape[0])
        for index, module in enumerate(self.model.modules_in_order):
            if isinstance(module, torch.nn.Dropout):
                self.model.modules_in_order[index] = _repeatable_dropout(module.p, seed=index)
        self.has_dropout = any(layer.type == "Dropout" for layer in net.layers)
        if gpu is not None:
            caffe.set_device(gpu)
            caffe.set_mode_gpu()

    def ours(self, precision: str, iterations: int) -> tuple[Gradients, int]:
        """The gradients of the first iteration from `iterations` on that does not overflow.

        The rate is 0, so iterations differ only in their loss scale and their Dropout masks, which
        follow from the seed and the iteration's number, whatever the precision.
        """
        settings = f'base_lr: 0 lr_policy: "fixed" random_seed: 1 precision: "{precision}"'
        solver = caffe.get_solver(settings, net=self.net.for_training(noise=False))
        net = solver.net
        net.share_with(self.weights)
        net.set_lean()
        net.blobs[IMAGES].data[...] = self.images
        net.blobs[LABELS].data[...] = self.labels
        solver.step(iterations - 1)
        found: Gradients = {}

        def keep() -> None:
            for layer, index in self.model.counterparts:
                found[layer, index] = net.params[layer][index].diff.copy()

        solver.add_callback(on_gradients_ready=keep)
        while not found or not _finite(found):
            if found and precision != "fp16":
                raise BenchmarkError(f"Doppio's {precision} gradients are not finite")
            solver.step(1)  # It raises an error once the loss scale can go no lower.
        return found, solver.iter

    def theirs(self, precision: str) -> Gradients:
        allow_tf32(False)
        images = torch.from_numpy(self.images).to(self.device, memory_format=torch.channels_last)
        labels = torch.from_numpy(self.labels).to(self.device)
        scale = FIRST_SCALE if precision == "fp16" else 1.0
        while scale >= 1:
            self.model.zero_grad()
            mixed = precision in DTYPES
            with torch.autocast(self.device.type, DTYPES.get(precision), enabled=mixed):
                loss = self.model.loss(images, labels)
            (loss * scale).backward()
            parameters = self.model.counterparts.items()
            found = {key: (value.grad / scale).cpu().numpy() for key, value in parameters}
            if _finite(found):
                return found
            scale /= 2
        raise BenchmarkError(f"PyTorch's {precision} gradients are not finite")


def _repeatable_dropout(ratio: float, seed: int) -> Apply:
    """PyTorch's own masks depend on the dtype, and their difference would pass for error."""

    def drop(x: torch.Tensor) -> torch.Tensor:
        generator = torch.Generator(x.device).manual_seed(seed)
        kept = torch.rand(x.shape, generator=generator, device=x.device) >= ratio
        return x * kept / (1 - ratio)

    return Apply(drop)


def _finite(gradients: Gradients) -> bool:
    return all(np.isfinite(array).all() for array in gradients.values())


def relative_errors(found: Gradients, exact: Gradients) -> tuple[float, float]:
    """The L2 error over the L2 norm, of all parameters together, and its median over the blobs."""

    def squares(array: np.ndarray) -> float:
        return float(np.square(array).sum(dtype=np.float64))

    sums = [(squares(found[key] - array), squares(array)) for key, array in exact.items()]
    whole = sum(error for error, _ in sums) / sum(norm for _, norm in sums)
    return whole**0.5, statistics.median(error / norm for error, norm in sums if norm) ** 0.5


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("net", help="[NAME=]PROTOTXT[:BATCH]")
    parser.add_argument("--precision", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--cpu", action="store_true")
    args = parser.parse_args()
    if not args.cpu and caffe.gpu_count() == 0:
        parser.error("there is no GPU")
    print(doctors_head(caffe.doctor()))
    net = nets.load(args.net, caffe.TRAIN)
    trial = Trial(net, None if args.cpu else args.gpu)

    # fp16 goes first, since it may need more iterations, and all need the same number.
    iterations, ours = FEWEST_ITERATIONS, {}
    for precision in [*sorted(set(args.precision), reverse=True), "fp32"]:
        ours[precision], iterations = trial.ours(precision, iterations)
    exact = trial.theirs("fp32")
    if not trial.has_dropout:
        difference = relative_errors(ours["fp32"], exact)[0]
        print(f"# {net.name}: the two sides' fp32 gradients differ by {difference:.2g}")

    print("net\tbatch\tprecision\tDoppio\tautocast\tratio\tDoppio_median\tautocast_median")
    failed = False
    for precision in args.precision:
        our_error, our_median = relative_errors(ours[precision], ours["fp32"])
        error, median = relative_errors(trial.theirs(precision), exact)
        figures = (our_error, error, our_error / error, our_median, median)
        print(net.name, net.shape[0], precision, *(f"{x:.3g}" for x in figures), sep="\t")
        failed |= not our_error <= 2 * error
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, caffe.Error) as error:
        sys.exit(str(error))
