"""Times a new process of examples/predictor, from its start to its first line of output."""

import argparse
import math
import statistics
import subprocess
import tempfile
import time
from pathlib import Path


def milliseconds_to_first_line(command: list[Path]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode != 0:
        raise SystemExit(f"{command[0]} ended with status {process.returncode}")
    return 1000 * seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--shape", type=int, nargs="+", required=True, help="of one input")
    parser.add_argument("--runs", type=int, default=21)
    flags = parser.parse_args()

    with tempfile.NamedTemporaryFile() as zeros:
        zeros.truncate(4 * math.prod(flags.shape))
        program = flags.build / "examples/predictor/predict"
        command = [program, flags.model, flags.weights, Path(zeros.name)]
        times = [milliseconds_to_first_line(command) for _ in range(flags.runs)]
    median = statistics.median(times)
    print(f"{flags.model.name}: median {median:.0f} ms, from {min(times):.0f} to {max(times):.0f}")


if __name__ == "__main__":
    main()
