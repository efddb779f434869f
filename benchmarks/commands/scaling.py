"""Measures on one GPU what ranks add to a step, and when its buckets are ready.

From those times and the links of a DGX H100, it projects the step on several GPUs.
"""

import argparse
import dataclasses
import json
import math
import statistics
import tempfile
from pathlib import Path

from .. import BenchmarkError
from ..case import ROUNDS, Case
from ..program import add_caffe_argument

# As `caffe train` sets them for the ranks that it starts, which exchange even when there is one.
ONE_RANK = {"CAFFE_RANK": "0", "CAFFE_RANKS": "1", "CAFFE_JOB": "scaling"}
STEPS = 10

# docs/performance.md gives the sources. Bandwidths are in bytes a millisecond, each way.
GPUS_PER_HOST = 8
NVLINK, HOST_NETWORK = 450e6, 8 * 50e6
RING_MS = {"start": 0.010, "nvlink": 0.0019, "network": 0.004}
TREE_MS = {"start": 0.0044, "nvlink": 0.0012, "network": 0.0085}
# Assumed: the share of a link's speed that is reached, and of the GPU that an all-reduce takes.
LINK_SHARE, GPU_SHARE = 0.8, 0.25
LOSS_BYTES = 24


def all_reduce_ms(size: int, gpus: int) -> float:
    """The faster of a ring and, across hosts, a tree."""
    hosts = math.ceil(gpus / GPUS_PER_HOST)
    bandwidth = LINK_SHARE * (NVLINK if hosts == 1 else min(NVLINK, HOST_NETWORK))
    hops = (gpus - hosts) * RING_MS["nvlink"] + (hosts - 1) * RING_MS["network"]
    ring = RING_MS["start"] + 2 * hops + 2 * (gpus - 1) / gpus * size / bandwidth
    hops = (GPUS_PER_HOST - 1) * TREE_MS["nvlink"] + math.log2(hosts) * TREE_MS["network"]
    tree = TREE_MS["start"] + 2 * hops + 2 * size / (bandwidth / 2)
    return ring if hosts == 1 else min(ring, tree)


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Times are milliseconds from the start of the step."""

    sizes: list[int]
    starts: list[float]
    backward_end: float

    @staticmethod
    def read(trace: Path) -> "Timeline":
        spans = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
        sums = [e for e in spans if e["name"].startswith("all-reduce")]
        backward = [e for e in spans if e["args"]["detail"].startswith("backward")]
        return Timeline(
            [int(e["args"]["detail"].split()[0]) for e in sums],
            [e["ts"] / 1000 for e in sums],
            max(e["ts"] + e["dur"] for e in backward) / 1000,
        )

    def added_ms(self, gpus: int, overlap: bool) -> float:
        """What the exchanges add to a step of one rank."""
        times = [all_reduce_ms(size, gpus) for size in self.sizes]
        added = all_reduce_ms(LOSS_BYTES, gpus)
        if not overlap:
            return added + sum(times)
        end = 0.0
        for start, time in zip(self.starts, times, strict=True):
            end = max(end, start) + time
        exposed = max(0.0, end - max(self.backward_end, self.starts[-1]))
        return added + exposed + GPU_SHARE * (sum(times) - exposed)


def report(spec: str, args: argparse.Namespace, folder: Path) -> None:
    case = Case(spec, "training", args.gpu, "", str(folder))
    case.write_files()
    name, program = case.load().name, args.caffe.on(args.gpu, args.precision)
    rank = dataclasses.replace(program, environment=ONE_RANK)
    rounds: tuple[list[float], list[float]] = ([], [])
    for _ in range(args.turns):
        for times, side in zip(rounds, (program, rank), strict=True):
            times += side.train(case.prototxt, STEPS, ROUNDS)[0]
    alone, ranked = map(statistics.median, rounds)
    print(f"{name}: {alone:.2f} ms a step; as one rank {ranked:.2f} ms ({ranked / alone - 1:+.2%})")

    trace = (args.traces or folder) / f"{name}.json"
    rank.with_flags(f"--trace={trace}").train(case.prototxt, steps=4, rounds=1)
    timeline = Timeline.read(trace)
    print(f"  with --trace, backward ends at {timeline.backward_end:.2f} ms")
    for size, start in zip(timeline.sizes, timeline.starts, strict=True):
        print(f"  {size / 2**20:7.1f} MiB start their all-reduce at {start:.2f} ms")
    in_bf16 = dataclasses.replace(timeline, sizes=[size // 2 for size in timeline.sizes])
    for gpus in (8, 64, 256):
        ways = ((timeline, True), (in_bf16, True), (timeline, False))
        shares = [
            alone / (max(alone, ranked) + line.added_ms(gpus, overlap)) for line, overlap in ways
        ]
        print(f"  projected for {gpus:3} GPUs: {shares[0]:.1%}", end="; ")
        print(f"in bf16 buckets {shares[1]:.1%}; without overlap {shares[2]:.1%}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("nets", nargs="+", metavar="NET", help="[NAME=]PROTOTXT[:BATCH], with one GPU's batch")
    add("--gpu", type=int, default=0)
    add("--precision", default="bf16")
    add("--turns", type=int, default=2, help="runs without and with a rank, in turns")
    add("--traces", type=Path, help="a folder in which to keep the timelines")
    add_caffe_argument(parser)


def run(args: argparse.Namespace) -> None:
    if args.turns < 1:
        raise BenchmarkError("--turns takes a positive number")
    args.caffe.print_doctor()
    for spec in args.nets:
        with tempfile.TemporaryDirectory() as folder:
            report(spec, args, Path(folder))
