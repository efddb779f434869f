"""Times Doppio and its peers, adds the results to a table, and draws that as a chart."""

import argparse
import importlib.util
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import caffe

from .. import ROOT, BenchmarkError, chart, ours, results
from ..case import Case
from ..peers import runner
from ..peers.process import PeerProcess
from ..program import Program, add_caffe_argument
from ..results import Result

# The modules that each peer needs.
PEERS = {
    "torch.compile": ["torch"],
    "pytorch": ["torch"],
    "onnxruntime": ["onnxruntime", "onnx", "torch"],
    "opencv": ["cv2"],
}
CPU_INFERENCE_PEERS = ("onnxruntime", "opencv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--train", nargs="+", default=[], metavar="NET", help="[NAME=]PROTOTXT[:BATCH]")
    add("--infer", nargs="+", default=[], metavar="NET", help="without either: those of models/")
    add("--sides", nargs="*", choices=["doppio", *PEERS], help="none only draws the chart")
    device = parser.add_mutually_exclusive_group()
    device.add_argument("--gpu", type=int, help="default: GPU 0, if there is one")
    device.add_argument("--cpu", action="store_true")
    add("--precision", nargs="+", choices=chart.BITS, help="default: bf16, or fp32 on the CPU")
    add("--peer-precision", choices=chart.BITS, help="default: the first of --precision")
    add("--side-by-side", type=int, default=max(cores() // 2, 1), help="peers that compile at once")
    add("--peak", nargs=2, type=float, metavar=("TFLOP/S", "GB/S"), help="for each net's floor")
    add_caffe_argument(parser)
    add("--results", type=Path, default=ROOT / "benchmarks/results.tsv", help="the table")
    add("--chart", type=Path, default=ROOT / "docs/speed.svg", help="the picture")
    add("--logs", type=Path, help="a folder for the tables of `caffe time`")


def check_and_fill_defaults(args: argparse.Namespace) -> None:
    if args.side_by_side < 1 or min(args.peak or [1]) <= 0:
        raise BenchmarkError("--side-by-side and --peak take positive numbers")
    for file in (args.results, args.chart):
        if not file.parent.is_dir():
            raise BenchmarkError(f"there is no folder {file.parent}")
    if args.gpu is None and not args.cpu and caffe.gpu_count() > 0:
        args.gpu = 0
    args.precision = args.precision or ["fp32" if args.gpu is None else "bf16"]
    if not args.train and not args.infer:
        models, on_gpu = ROOT / "models", args.gpu is not None
        args.train = [f"{models}/{name}/train_val.prototxt" for name in ("lenet", "resnet14")]
        args.train += [f"{models}/resnet50/train_val.prototxt:{256 if on_gpu else 4}"]
        args.infer = [f"{models}/resnet50/deploy.prototxt:{n}" for n in (1, 256)[: 1 + on_gpu]]


def cores() -> int:
    return len(os.sched_getaffinity(0))


def device_name(program: Program, gpu: int | None) -> str:
    if gpu is not None:
        names = re.findall(r"\] Name: +(.*)", program.run("device_query", f"--gpu={gpu}"))
        return str(names[0])
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{cores()} cores of {names[0] if names else platform.machine()}"


def peers_for(case: Case, args: argparse.Namespace) -> Iterator[str]:
    """Those of --sides that can run the case, or else the usual ones that are installed."""
    cpu_inference = case.gpu is None and case.job == "inference"
    usual = ["torch.compile" if case.gpu is not None else "pytorch"]
    for peer in args.sides or (CPU_INFERENCE_PEERS if cpu_inference else usual):
        if peer == "doppio":
            continue
        missing = [name for name in PEERS[peer] if importlib.util.find_spec(name) is None]
        if missing and args.sides:
            raise BenchmarkError(f"{peer} needs {missing[0]}; see benchmarks/requirements.txt")
        if missing:
            print(f"{case.spec} runs without {peer}, as {missing[0]} is not installed")
        elif peer in CPU_INFERENCE_PEERS and not cpu_inference:
            print(f"{case.spec} runs without {peer}, which is a peer for CPU inference only")
        else:
            yield peer


def start_peer(peer: str, case: Case, args: argparse.Namespace) -> PeerProcess:
    precision = "fp32" if peer in CPU_INFERENCE_PEERS else args.peer_precision or args.precision[0]
    name = f"{peer}, for {case.job} of {case.spec} in {precision},"
    return PeerProcess(name, runner.measure, peer, precision, case)


def measurements(args: argparse.Namespace, folder: str) -> Iterator[Callable[[], Result]]:
    """The calls that each take one time. Nothing else runs meanwhile."""
    if args.logs is not None:
        args.logs.mkdir(parents=True, exist_ok=True)
    args.caffe.print_doctor()
    device = device_name(args.caffe, args.gpu)
    cases = [
        Case(spec, job, args.gpu, device, tempfile.mkdtemp(dir=folder))
        for job, specs in (("training", args.train), ("inference", args.infer))
        for spec in specs
    ]
    for case in cases:
        case.write_files()
    peers = [(peer, case) for case in cases for peer in peers_for(case, args)]
    for case in cases if args.sides is None or "doppio" in args.sides else []:
        for precision in args.precision:
            yield partial(ours.measure, args.caffe, case, precision, args.peak, args.logs)

    # Each torch.compile would start a compiler for every core.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(cores() // 2, 1)))
    for first in range(0, len(peers), args.side_by_side):
        with ExitStack() as stack:
            processes = [
                stack.enter_context(start_peer(peer, case, args))
                for peer, case in peers[first : first + args.side_by_side]
            ]
            for process in processes:
                process.wait_until_ready()
            for process in processes:
                with process:  # Its end frees the device before the next is timed.
                    yield process.take_turn


def run(args: argparse.Namespace) -> None:
    check_and_fill_defaults(args)
    results.read(args.results)  # A broken table should show before the minutes of measuring.
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for measure in measurements(args, folder) if args.sides != [] else []:
            try:
                result = measure()
            except BenchmarkError as error:  # A net that fails does not stop the others.
                print(error, file=sys.stderr, flush=True)
                failed = True
            else:
                print(results.text_of(result), flush=True)
                results.merge(args.results, [result])
    if compared := chart.comparisons(results.read(args.results)):
        args.chart.write_text(chart.draw(compared))
        print(f"drew {len(compared)} cases of {args.results} in {args.chart}")
    else:
        print(f"no chart, as no case of {args.results} has both Doppio's time and a peer's")
    if failed:
        sys.exit(1)
