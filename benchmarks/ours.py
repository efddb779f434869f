"""Times Doppio on one case."""

import dataclasses
import re
import statistics
from pathlib import Path

from .case import ROUNDS, Case, steps_in_round
from .program import Program, numbers
from .results import OURS, Result


def measure(
    program: Program,
    case: Case,
    precision: str,
    peak: tuple[float, float] | None = None,
    logs: Path | None = None,
) -> Result:
    """`peak` is the device's TFLOP/s and GB/s. The folder `logs` gets the table of `caffe time`."""
    program = program.on(case.gpu, precision)
    training = case.job == "training"
    time = ["time", f"--model={case.prototxt}"]
    time += [] if training else ["--inference", f"--weights={case.weights}"]
    profile = program.run(*time, f"--iterations={1 if case.gpu is None else 5}")
    steps = steps_in_round(statistics.median(numbers(r"Iteration: .* time: (\S+)", profile)))

    if training:
        rounds, log = program.train(case.prototxt, steps, ROUNDS)
    else:
        log = profile = program.run(*time, f"--iterations={steps * ROUNDS}")
        times = numbers(r"forward time: (\S+)", log)
        rounds = [sum(times[i : i + steps]) / steps for i in range(0, len(times), steps)]
    memory = 0 if case.gpu is None else numbers(r"GPU memory in use: (\d+)", log)[-1]

    result = case.result(OURS, precision, statistics.median(rounds), int(memory))
    if logs is not None:
        (logs / f"{result.job}-{result.net}-{result.batch}-{precision}.log").write_text(profile)
    return dataclasses.replace(
        result,
        gflop=numbers(r"A pass has.* (\S+) GFLOP", profile)[0],
        gb=numbers(r"A pass has.* (\S+) MB of operands", profile)[0] / 1000,
        floor_ms=_floor_ms(profile, *peak) if peak else 0,
    )


def _floor_ms(profile: str, tflops: float, gbps: float) -> float:
    """The time of the convolutions and inner products alone, at the device's peak."""
    rows = re.findall(r"\] [fb]wd .*? \d+\.\d{4} +(\d+\.\d{3}) +(\d+\.\d{4}) ", profile)
    steps = [(float(megabytes), float(gflop)) for megabytes, gflop in rows]
    return sum(max(gflop / tflops, megabytes / gbps) for megabytes, gflop in steps if gflop > 0)
