"""Runs the `caffe` program, and reads its log."""

import argparse
import dataclasses
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from . import ROOT, BenchmarkError

# Every side trains by SGD with these settings. The rate is low, so that noise does not diverge.
RATE, MOMENTUM, DECAY = 1e-4, 0.9, 1e-4


@dataclasses.dataclass(frozen=True)
class Program:
    """The `caffe` program, with what each of its commands gets.

    Attributes:
        launcher: The words before the program's path, such as those of `taskset`.
    """

    path: Path
    flags: tuple[str, ...] = ()
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    launcher: tuple[str, ...] = ()

    def with_flags(self, *flags: str) -> "Program":
        return dataclasses.replace(self, flags=(*self.flags, *flags))

    def on(self, gpu: int | None, precision: str) -> "Program":
        """A `gpu` of None stands for the CPU."""
        device = [] if gpu is None else [f"--gpu={gpu}"]
        return self.with_flags(f"--precision={precision}", *device)

    def run(self, *arguments: str) -> str:
        """Returns what the program printed, followed by its log."""
        command = [*self.launcher, str(self.path), *arguments, *self.flags, "--logtostderr"]
        environment = {**os.environ, "GLOG_minloglevel": "0", **self.environment}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            last_lines = "\n".join(done.stderr.splitlines()[-2:])
            raise BenchmarkError(f"{' '.join(command)} ended with {done.returncode}:\n{last_lines}")
        return done.stdout + done.stderr

    def print_doctor(self) -> None:
        """Prints the first lines and the warnings of `caffe doctor`, as comments.

        Its settings are left out, since each case of a benchmark has its own.
        """
        report = self.run("doctor")
        for line in report.split("\n\n")[0].splitlines() + re.findall(r"(?m)^Warning: .*", report):
            if not line.startswith("Settings:"):
                print(f"# {line}", flush=True)

    def train(self, net: Path, steps: int, rounds: int) -> tuple[list[float], str]:
        """Trains for some rounds of `steps` steps, after one more round that warms up.

        Returns the milliseconds of a step in each round, and the log.
        """
        solver = write_solver(
            net, "solver.prototxt", f"display: {steps} max_iter: {steps * (rounds + 1) + 1}"
        )
        log = self.run("train", f"--solver={solver}")
        return [
            1000 / rate for rate in numbers(r"Iteration \d+ \((\S+) iter/s", log)[-rounds:]
        ], log


def write_solver(net: Path, name: str, settings: str = "") -> Path:
    """Beside the net, with these further settings."""
    solver = net.with_name(name)
    solver.write_text(
        f'net: "{net.resolve()}" lr_policy: "fixed" base_lr: {RATE}\n'
        f"momentum: {MOMENTUM} weight_decay: {DECAY} snapshot_after_train: false\n{settings}\n"
    )
    return solver


def add_caffe_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--caffe",
        type=lambda path: Program(Path(path).absolute()),
        default=str(ROOT / "build/tools/caffe"),
        help="the program (default: build/tools/caffe)",
    )


def numbers(pattern: str, log: str) -> list[float]:
    found = [float(number) for number in re.findall(pattern, log)]
    if not found:
        raise BenchmarkError(f'no line of the log of `caffe` matches "{pattern}"')
    return found
