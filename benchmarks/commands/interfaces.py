"""Times training and inference through every interface, in turns, and prints a Markdown table."""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import caffe

from .. import ROOT, BenchmarkError, nets
from ..case import Case, steps_in_round, use_device
from ..program import Program, add_caffe_argument, numbers, write_solver

# Makes so many calls, and returns the milliseconds of one.
Way = Callable[[int], float]
# Starts the name of a row that runs no net, and only makes the copies that some ways ask for.
_COPIES = "Only "


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    small, large = (f"{ROOT}/models/{name}/train_val.prototxt" for name in ("lenet", "resnet50"))
    nets_help = "PROTOTXT[:BATCH]; default: LeNet and ResNet-50"
    add("--train", nargs="*", default=[f"{small}:64", f"{large}:4"], help=nets_help)
    add("--infer", nargs="*", default=[f"{small}:1", f"{large}:1"], help=nets_help)
    add("--gpu", type=int, help="default: the CPU")
    add("--precision", default="fp32")
    add("--rounds", type=int, default=7, help="the turns that each way gets")
    add_caffe_argument(parser)


def _timed(work: Callable[[int], object]) -> Way:
    def way(calls: int) -> float:
        start = time.perf_counter()
        work(calls)
        return (time.perf_counter() - start) * 1000 / calls

    return way


def _repeated(*calls: Callable[[], object]) -> Way:
    def work(count: int) -> None:
        for _, call in itertools.product(range(count), calls):
            call()

    return _timed(work)


def _from_cpp(stack: ExitStack, program: Program, files: list[Path], *names: str) -> dict[str, Way]:
    command = [program.path.parents[1] / "test/time_interfaces", *program.flags, *files]
    pipe = subprocess.PIPE
    child = stack.enter_context(
        subprocess.Popen(
            [*map(str, command), "--minloglevel=2"], stdin=pipe, stdout=pipe, text=True
        )
    )

    def way(name: str, calls: int) -> float:
        print(name, calls, file=child.stdin, flush=True)
        if child.stdout is None or not (answer := child.stdout.readline()):
            raise BenchmarkError(f"time_interfaces has failed in {name}")
        return float(answer)

    return {f"`{name}`": partial(way, name) for name in names}


def _training_ways(stack: ExitStack, program: Program, case: Case) -> dict[str, Way]:
    net, settings = case.load(), write_solver(case.prototxt, "endless.prototxt")
    solver, reading, manual = (caffe.get_solver(settings) for _ in range(3))
    fed = caffe.get_solver(settings, net.for_training(noise=False))
    batch = {nets.IMAGES: net.noise(), nets.LABELS: np.zeros(net.shape[0], np.int64)}
    loss = solver.net.blobs[solver.net.outputs[0]]
    scores = reading.net.blobs[net.prediction]

    def assign() -> None:
        for name, array in batch.items():
            fed.net.blobs[name].data[...] = array

    def to_the_end(way: Way) -> Way:
        """A step returns once its loss is known, and reading a weight waits for the rest."""
        return _timed(lambda calls: (way(calls), weights.data))

    weights = min((blobs[0] for blobs in solver.net.params.values()), key=lambda blob: blob.count)
    spare = batch[nets.IMAGES].copy()
    in_python = {
        "`solver.step(n)`": _timed(solver.step),
        "`solver.step(1)`, and the loss": _repeated(solver.step, lambda: loss.data),
        "`solver.step(1)`, and the scores": _repeated(reading.step, lambda: scores.data),
        "`data[...] = x`, `solver.step(1)`": _repeated(assign, fed.step),
        "`solver.step(data=x)`": _repeated(lambda: fed.step(1, **batch)),
        "`solver.fit`": _timed(lambda calls: fed.fit(itertools.repeat(batch, calls))),
        "`forward`, `backward`, `apply_update`": _repeated(
            manual.net.clear_param_diffs,
            manual.net.forward,
            manual.net.backward,
            manual.apply_update,
        ),
    }
    return {
        "`caffe train`": lambda calls: program.train(case.prototxt, calls, 1)[0][0],
        **_from_cpp(
            stack, program, [settings], "Solver::Step(n)", "Solver::Step(1)", "Net::ForwardBackward"
        ),
        **{name: to_the_end(way) for name, way in in_python.items()},
        f"{_COPIES}NumPy's copy of `x`": _repeated(lambda: np.copyto(spare, batch[nets.IMAGES])),
    }


def _inference_ways(stack: ExitStack, program: Program, case: Case) -> dict[str, Way]:
    net, images = caffe.Net(case.prototxt, caffe.TEST, weights=case.weights), case.load().noise()

    def command_line(calls: int) -> float:
        files = [f"--model={case.prototxt}", f"--weights={case.weights}"]
        log = program.run("time", "--inference", *files, f"--iterations={calls}")
        return statistics.mean(numbers(r"forward time: (\S+)", log))

    def assign() -> None:
        net.blobs[nets.IMAGES].data[...] = images

    def forward_all(calls: int) -> float:
        many = {nets.IMAGES: np.concatenate([images] * calls)}
        return _timed(lambda _: net.forward_all(None, **many))(calls)

    files = [case.prototxt, case.weights]
    in_cpp = _from_cpp(
        stack, program, files, "Net::Forward", "Predictor::Run", "caffe_predictor_run", "cudaMemcpy"
    )
    transfers = in_cpp.pop("`cudaMemcpy`")
    return {
        "`caffe time --inference`": command_line,
        **in_cpp,
        "`net.forward(data=x)`": _repeated(
            partial(net.forward, None, None, None, **{nets.IMAGES: images})
        ),
        "`data[...] = x`, `net.forward()`": _repeated(assign, net.forward),
        "`net(x)`": _repeated(lambda: net(images)),
        "`net.forward_all`": forward_all,
        **({} if case.gpu is None else {f"{_COPIES}`cudaMemcpy` of `x` and the scores": transfers}),
    }


def _measure(ways: dict[str, Way], rounds: int) -> dict[str, float]:
    """Each way's best turn, since whatever else runs on the machine only adds time."""
    for way in ways.values():
        way(3)  # It compiles, tunes and captures.
    calls = steps_in_round(next(iter(ways.values()))(3))
    turns = [{name: way(calls) for name, way in ways.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in turns) for name in ways}


def _cell(way: str, times: dict[str, float]) -> str:
    fastest = min(time for name, time in times.items() if not name.startswith(_COPIES))
    more = "" if way.startswith(_COPIES) else f" (+{times[way] / fastest - 1:.0%})"
    return f"{times[way]:.3g}{more}"


def _print_table(job: str, columns: dict[str, dict[str, float]]) -> None:
    print(f"| {job.capitalize()}, ms | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for way in next(iter(columns.values())):
        print(f"| {way} | {' | '.join(_cell(way, times) for times in columns.values())} |")
    print(flush=True)


def run(args: argparse.Namespace) -> None:
    caffe.init_log(2, to_stderr=True)
    use_device(args.gpu, args.precision)
    program = args.caffe.on(args.gpu, args.precision)
    jobs = (("training", args.train, _training_ways), ("inference", args.infer, _inference_ways))
    for job, specs, ways_of in jobs:
        columns = {}
        for spec in specs:
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                case = Case(spec, job, args.gpu, "", folder)
                case.write_files()
                net = case.load()
                title = f"{net.name}, batch {net.shape[0]}"
                columns[title] = _measure(ways_of(stack, program, case), args.rounds)
        if columns:
            _print_table(job, columns)
