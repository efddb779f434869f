"""Times Doppio through the `caffe` program."""

import dataclasses
import os
import re
import statistics
import subprocess
from pathlib import Path

from .case import DECAY, MOMENTUM, RATE, ROUNDS, Case, steps_in_round
from .nets import BenchmarkError
from .results import OURS, Result


@dataclasses.dataclass(frozen=True)
class Program:
    """The `caffe` program.

    Attributes:
        logs: A folder in which to keep the tables of `caffe time`.
        peak: The device's TFLOP/s and GB/s.
        flags: For every command.
    """

    path: Path
    logs: Path | None = None
    peak: tuple[float, float] | None = None
    flags: tuple[str, ...] = ()

    def run(self, *arguments: object, **variables: str) -> str:
        """Gives what it printed, and then its log."""
        command = [str(self.path), *map(str, arguments), *self.flags, "--logtostderr"]
        environment = {**os.environ, "GLOG_minloglevel": "0", **variables}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            last_lines = "\n".join(done.stderr.splitlines()[-2:])
            raise BenchmarkError(f"{' '.join(command)} ended with {done.returncode}:\n{last_lines}")
        return done.stdout + done.stderr

    def doctor(self) -> str:
        return doctors_head(self.run("doctor"))

    def measure(self, case: Case, precision: str) -> Result:
        flags = [f"--precision={precision}", *([] if case.gpu is None else [f"--gpu={case.gpu}"])]
        training = case.job == "training"
        time = ["time", f"--model={case.prototxt}", *flags]
        time += [] if training else ["--inference", f"--weights={case.weights}"]
        profile = self.run(*time, f"--iterations={1 if case.gpu is None else 5}")
        steps = steps_in_round(statistics.median(_numbers(r"Iteration: .* time: (\S+)", profile)))

        if training:
            log = self.run("train", f"--solver={_write_solver(case, steps)}", *flags)
            rates = _numbers(r"Iteration \d+ \((\S+) iter/s", log)[-ROUNDS:]
            ms = 1000 / statistics.median(rates)
        else:
            log = profile = self.run(*time, f"--iterations={steps * ROUNDS}")
            times = _numbers(r"forward time: (\S+)", log)
            rounds = [sum(times[i : i + steps]) for i in range(0, len(times), steps)]
            ms = statistics.median(rounds) / steps
        memory = 0 if case.gpu is None else _numbers(r"GPU memory in use: (\d+)", log)[-1]

        result = self._with_costs(case.result(OURS, precision, ms, int(memory)), profile)
        if self.logs is not None:
            name = f"{result.job}-{result.net}-{result.batch}-{precision}.log"
            (self.logs / name).write_text(profile)
        return result

    def _with_costs(self, result: Result, profile: str) -> Result:
        """The floor is what the products would take at the device's peak, were all else free."""
        rows = re.findall(r"\] [fb]wd .*? \d+\.\d{4} +(\d+\.\d{3}) +(\d+\.\d{4}) ", profile)
        steps = [(float(megabytes), float(gflop)) for megabytes, gflop in rows]
        floor = 0.0
        if self.peak is not None:
            tflops, gbps = self.peak
            floor = sum(max(gflop / tflops, mb / gbps) for mb, gflop in steps if gflop > 0)
        gflop, megabytes = (_numbers(rf"A pass has.* (\S+) {u}", profile)[0] for u in _UNITS)
        return dataclasses.replace(result, gflop=gflop, gb=megabytes / 1000, floor_ms=floor)


def doctors_head(report: str) -> str:
    """The first lines and the warnings of `caffe doctor`, as comments.

    Its settings are left out, since each case of a benchmark has its own.
    """
    lines = report.split("\n\n")[0].splitlines() + re.findall(r"(?m)^Warning: .*", report)
    return "\n".join(f"# {line}" for line in lines if not line.startswith("Settings:"))


_UNITS = ("GFLOP", "MB of operands")


def _numbers(pattern: str, log: str) -> list[float]:
    found = [float(number) for number in re.findall(pattern, log)]
    if not found:
        raise BenchmarkError(f'no line of the log of `caffe` matches "{pattern}"')
    return found


def _write_solver(case: Case, steps: int) -> Path:
    """Each display line ends a round, and the first round warms up."""
    solver = Path(case.folder, "solver.prototxt")
    solver.write_text(
        f'net: "{case.prototxt.resolve()}" lr_policy: "fixed" base_lr: {RATE}\n'
        f"momentum: {MOMENTUM} weight_decay: {DECAY} snapshot_after_train: false\n"
        f"display: {steps} max_iter: {steps * (ROUNDS + 1) + 1}\n"
    )
    return solver
