"""A peer's step on one case, and its timing."""

import dataclasses
import statistics
import time
from collections.abc import Callable

from ..case import ROUNDS, steps_in_round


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

    def median_ms(self) -> float:
        steps = steps_in_round(self.mean_ms(2))
        return statistics.median(self.mean_ms(steps) for _ in range(ROUNDS))
