"""Times a new process of examples/predictor, from its start to its first line of output."""

import argparse
import math
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from .. import ROOT, BenchmarkError


def milliseconds_to_first_line(command: list[Path]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode != 0:
        raise BenchmarkError(f"{command[0]} ended with status {process.returncode}")
    return 1000 * seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--shape", type=int, nargs="+", required=True, help="of one input")
    parser.add_argument("--runs", type=int, default=21)


def run(args: argparse.Namespace) -> None:
    with tempfile.NamedTemporaryFile() as zeros:
        zeros.truncate(4 * math.prod(args.shape))
        program = args.build / "examples/predictor/predict"
        command = [program, args.model, args.weights, Path(zeros.name)]
        times = [milliseconds_to_first_line(command) for _ in range(args.runs)]
    median = statistics.median(times)
    print(f"{args.model.name}: median {median:.0f} ms, from {min(times):.0f} to {max(times):.0f}")
