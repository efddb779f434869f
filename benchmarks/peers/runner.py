"""A peer's step on one case, and its timing."""

import dataclasses
import statistics
import time
from collections.abc import Callable

from ..case import ROUNDS, Case, steps_in_round
from ..results import Result

WARM_UP_STEPS = 4  # torch.compile records its CUDA graphs in the second and third.


@dataclasses.dataclass(frozen=True)
class Runner:
    """`step` may return before its work is done, if `finish` waits for that."""

    name: str
    version: str
    step: Callable[[], object]
    finish: Callable[[], object] = lambda: None
    peak_bytes: Callable[[], int] = lambda: 0

    def mean_ms(self, steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            self.step()
        self.finish()
        return (time.perf_counter() - began) * 1000 / steps


def measure(wait_for_turn: Callable[[], None], peer: str, precision: str, case: Case) -> Result:
    """Compiles before its turn, but tunes in it, since tuning times kernels too."""
    if peer in ("torch.compile", "pytorch"):
        from . import pytorch

        runner = pytorch.prepare(case, precision, peer == "torch.compile", wait_for_turn)
    else:
        from . import inference

        runner = (inference.opencv if peer == "opencv" else inference.onnx_runtime)(case)
        wait_for_turn()
    runner.mean_ms(WARM_UP_STEPS)
    steps = steps_in_round(runner.mean_ms(2))
    ms = statistics.median(runner.mean_ms(steps) for _ in range(ROUNDS))
    print(f"{runner.name} is version {runner.version}", flush=True)
    return case.result(runner.name, precision, ms, runner.peak_bytes() >> 20)
