"""The curves that training logs hold, with a resumed run joined to the one that it goes on from."""

import bisect
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._training_log import Report, each_report

TRAINING = -1


class Quantity(NamedTuple):
    name: str
    #: "solver" for its own two numbers; "loss" or "score" for an output with or without a weight.
    kind: str


LOSS = Quantity("loss", "solver")
RATE = Quantity("learning rate", "solver")


@dataclass
class Curve:
    iterations: "array[float]" = field(default_factory=lambda: array("d"))
    seconds: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))


@dataclass
class Run:
    #: By quantity, and by a test net's number or TRAINING.
    curves: dict[tuple[Quantity, int], Curve] = field(default_factory=lambda: defaultdict(Curve))
    #: How many elements each output has. Its curve is their mean.
    sizes: dict[Quantity, int] = field(default_factory=dict)
    #: What turns the seconds of the log that is being read into those of the whole run.
    offset: float = 0

    def resume_at(self, report: Report) -> None:
        """Forgets what was done after the snapshot, and the time until the run went on."""
        before, after = [0.0], []
        for key, curve in list(self.curves.items()):
            kept = bisect.bisect_left(curve.iterations, report.iteration)
            before += curve.seconds[max(kept - 1, 0) : kept]
            if kept < len(curve.values) and curve.iterations[kept] == report.iteration:
                after.append(curve.seconds[kept])
            del curve.iterations[kept:], curve.seconds[kept:], curve.values[kept:]
            if kept == 0:
                del self.curves[key]
        self.offset = min(after, default=max(before)) - report.seconds

    def add(self, kind: str, report: Report) -> None:
        for key, value in self._points(kind, report):
            curve = self.curves[key]
            curve.iterations.append(report.iteration)
            curve.seconds.append(report.seconds + self.offset)
            curve.values.append(value)

    def _points(self, kind: str, report: Report) -> Iterator[tuple[tuple[Quantity, int], float]]:
        if kind == "Train":
            yield (LOSS, TRAINING), report.loss
            # The line that ends a run has neither outputs nor a rate of its own.
            if report.outputs and not math.isnan(report.rate):
                yield (RATE, TRAINING), report.rate
        elements: dict[tuple[Quantity, int], list[float]] = defaultdict(list)
        test_losses: dict[int, float] = defaultdict(float)
        for name, value, net, weight in report.outputs:
            quantity = Quantity(name, "loss" if weight else "score")
            elements[quantity, net if kind == "Test" else TRAINING].append(value)
            if weight and kind == "Test":
                test_losses[net] += weight * value
        for net, loss in test_losses.items():
            yield (LOSS, net), loss
        for key, values in elements.items():
            self.sizes[key[0]] = len(values)
            yield key, sum(values) / len(values)


def read_runs(logs: list[str]) -> list[Run]:
    """Reads the logs as one. A further run starts wherever the iterations start from 0 again."""
    runs: list[Run] = []
    for log in logs:
        part = None
        for kind, report in each_report(log):
            if part != report.run:
                part = report.run
                if report.iteration == 0 or not runs:
                    runs.append(Run(offset=-report.seconds if runs else 0))
                else:
                    runs[-1].resume_at(report)
            runs[-1].add(kind, report)
        if part is None:
            raise ValueError(f"{log} reports no loss and no test yet; is the solver's display set?")
    return runs
