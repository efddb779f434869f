"""Doppio's gradients beside PyTorch's, from the same weights and batch.

In bf16 and fp16, each side's error is taken against its own true fp32.
"""

import statistics

import numpy as np
import pytest

import caffe
from benchmarks import nets
from benchmarks.nets import IMAGES, LABELS, Classifier
from support import ROOT
from test_benchmarks import DEPLOY

torch = pytest.importorskip("torch")

from benchmarks.peers.pytorch import DTYPES, allow_tf32, device_of  # noqa: E402
from benchmarks.peers.torch_model import Apply, Model  # noqa: E402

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
            assert not found or precision == "fp16", "Doppio's gradients are not finite"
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
        raise AssertionError(f"PyTorch's {precision} gradients are not finite")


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


def pytest_generate_tests(metafunc):
    if "spec" in metafunc.fixturenames:
        specs = metafunc.config.getoption("gradients_net")
        metafunc.parametrize(
            "spec", specs or [ROOT / "models/lenet/train_val.prototxt:64"], ids=str
        )


def test_pytorch_computes_the_same_gradients(tmp_path):
    (tmp_path / "tiny.prototxt").write_text(DEPLOY)
    trial = Trial(nets.load("tiny.prototxt:5", caffe.TRAIN), gpu=None)
    found, _ = trial.ours("fp32", iterations=2)
    assert len(found) == 7
    assert relative_errors(found, trial.theirs("fp32"))[0] < 1e-4


def test_half_precision_errs_at_most_twice_as_much_as_autocast(gpu, spec):
    net = nets.load(str(spec), caffe.TRAIN)
    trial = Trial(net, gpu=0)
    # fp16 goes first, since it may need more iterations, and all need the same number.
    iterations, ours = FEWEST_ITERATIONS, {}
    for precision in ("fp16", "bf16", "fp32"):
        ours[precision], iterations = trial.ours(precision, iterations)
    exact = trial.theirs("fp32")
    for precision in DTYPES:
        our_error, our_median = relative_errors(ours[precision], ours["fp32"])
        error, median = relative_errors(trial.theirs(precision), exact)
        print(
            f"{net.name}, batch {net.shape[0]}, {precision}: Doppio {our_error:.3g}, autocast "
            f"{error:.3g}; the blobs' medians are {our_median:.3g} and {median:.3g}"
        )
        assert our_error <= 2 * error
