"""Times every layer type on random shapes, and lists the steps that are furthest from their floor.

A step's floor is its operations at the device's peak speed or its operands at the peak bandwidth,
whichever takes longer, plus the time that any step takes to start.
"""

import argparse
import dataclasses
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import BenchmarkError
from ..layer_cases import CASES, SHARES, WEIGHTS, Draw, LayerCase, Shape, Uniform
from ..program import Program, add_caffe_argument

STEP = re.compile(
    r"\] (fwd|bwd) +case(\d+)_(\S+) +(\S+) +([\d.]+) +([\d.]+) +([\d.]+) +\S+ +\S+(.*)"
)
# The channels on the far side of the two products around a layer.
OUTER_CHANNELS = 16


@dataclasses.dataclass(frozen=True)
class Scale:
    """What suits a kind of device. Sizes count the elements of a layer's bottom."""

    small: int
    large: int
    start_ms: float
    iterations: int
    cases_in_process: int


CPU = Scale(small=1 << 14, large=1 << 20, start_ms=0.003, iterations=2, cases_in_process=16)
GPU = Scale(small=1 << 18, large=1 << 24, start_ms=0.005, iterations=5, cases_in_process=48)


@dataclasses.dataclass(frozen=True)
class Trial:
    kind: str
    case: LayerCase

    def shapes(self) -> list[Shape]:
        return [each.shape if isinstance(each, Uniform) else each for each in self.case.bottoms]

    def __str__(self) -> str:
        bottoms = " ".join("x".join(map(str, shape)) for shape in self.shapes())
        settings = re.sub(r"^\w+ \{ | \}$", "", self.case.settings.replace(f" {WEIGHTS}", ""))
        return f"{self.kind} on {bottoms}  {settings}".rstrip()


@dataclasses.dataclass(frozen=True)
class Step:
    trial: Trial
    name: str
    ms: float
    megabytes: float
    gigaflops: float
    detail: str


def layer(name: str, kind: str, bottoms: Sequence[str], tops: Sequence[str], rest: str) -> str:
    blobs = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{each}"' for each in tops]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {rest} }}\n'


def source(name: str, shape: Shape, filler: str) -> str:
    settings = f"shape {{ dim: {list(shape)} }} data_filler {{ {filler} }}"
    return layer(name, "DummyData", [], [name], f"dummy_data_param {{ {settings} }}")


def product(name: str, bottom: str, rank: int, outputs: int) -> str:
    """Mixes the channels of images, and otherwise the last axis."""
    settings = f"num_output: {outputs} bias_term: false {WEIGHTS}"
    if rank < 4:
        settings = f"inner_product_param {{ {settings} axis: -1 }}"
        return layer(name, "InnerProduct", [bottom], [name], settings)
    # Doppio's own kernels have few candidates for the tuner to time.
    settings = f"convolution_param {{ {settings} kernel_size: 1 engine: CAFFE }}"
    return layer(name, "Convolution", [bottom], [name], settings)


def prototxt(trial: Trial, prefix: str) -> str:
    """The layer between products, which give it the formats and the fusion that a net would."""
    case, text, bottoms = trial.case, "", []
    for i, bottom in enumerate(case.bottoms):
        name = f"{prefix}_source{i}"
        if isinstance(bottom, Uniform):
            filler = f'type: "uniform" min: {bottom.low} max: {bottom.high}'
            text += source(name, bottom.shape, filler)
            bottoms.append(name)
            continue
        axis = 1 if len(bottom) >= 4 else len(bottom) - 1
        outer = (*bottom[:axis], OUTER_CHANNELS, *bottom[axis + 1 :])
        text += source(name, outer, 'type: "uniform" min: -1 max: 1')
        text += product(f"{prefix}_before{i}", name, len(bottom), bottom[axis])
        bottoms.append(f"{prefix}_before{i}")
    tops = [f"{prefix}_top{i}" for i in range(case.tops)]
    first = case.bottoms[0]
    rank = len(first) if case.top_rank is None and isinstance(first, tuple) else case.top_rank
    settings = case.settings + (" loss_weight: 1" if rank == 0 else "")
    text += layer(f"{prefix}_layer", trial.kind, bottoms, tops, settings)
    if not rank or not case.differentiable:
        return text
    for i, top in enumerate(tops):
        if rank >= 2:
            text += product(f"{prefix}_after{i}", top, rank, OUTER_CHANNELS)
        last, loss = f"{prefix}_after{i}" if rank >= 2 else top, f"{prefix}_loss{i}"
        settings = "reduction_param { operation: SUMSQ } loss_weight: 1"
        text += layer(loss, "Reduction", [last], [loss], settings)
    return text


def is_of_the_layer(role: str, direction: str, step: str) -> bool:
    """The products around a layer answer for what is fused into them, and for its conversions."""
    if not role.startswith(("before", "after")):
        return role.startswith("layer")
    if step == "Convert":
        return role.startswith("after") == (direction == "fwd")
    return not step.startswith(("Convolution", "InnerProduct"))


def time_trials(program: Program, trials: Sequence[Trial]) -> Iterator[Step | str]:
    """Runs them as one net. A trial that fails gives its error, and the others still run."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            net = Path(folder, "sweep.prototxt")
            net.write_text("".join(prototxt(each, f"case{i}") for i, each in enumerate(trials)))
            log = program.run("time", f"--model={net}")
    except BenchmarkError as error:
        if len(trials) == 1:
            yield f"{trials[0]}\n  {str(error).splitlines()[-1]}"
            return
        yield from time_trials(program, trials[: len(trials) // 2])
        yield from time_trials(program, trials[len(trials) // 2 :])
        return
    for direction, index, role, name, ms, megabytes, gigaflops, detail in STEP.findall(log):
        if is_of_the_layer(role, direction, name):
            trial = trials[int(index)]
            # A layer that runs outside the plan has no detail, and reports no operands.
            size = (
                float(megabytes) if detail.strip() else 4e-6 * sum(map(math.prod, trial.shapes()))
            )
            numbers = float(ms), size, float(gigaflops)
            yield Step(trial, f"{direction} {name}", *numbers, detail.strip())


def measure_peak(program: Program, scale: Scale) -> tuple[float, float]:
    """The TFLOP/s of a large matrix product, and the GB/s of joining two large images."""
    side = math.isqrt(scale.large)
    square = LayerCase(((side, side),), f"inner_product_param {{ num_output: {side} {WEIGHTS} }}")
    pair = LayerCase(((4, 256, side // 8, side // 16),) * 2, "concat_param { axis: 0 }")
    trials = [Trial("InnerProduct", square), Trial("Concat", pair)]
    steps = []
    for step in time_trials(program, trials):
        if isinstance(step, str):
            raise BenchmarkError(step)
        steps.append(step)
    large = [step for step in steps if step.megabytes * 1e6 >= scale.large]
    return max(s.gigaflops / s.ms for s in large), max(s.megabytes / s.ms for s in large)


def draw_trials(kinds: Sequence[str], seed: int, draws: int, scale: Scale) -> list[Trial]:
    """Large and small ones take turns. A type's trials do not depend on the other types."""
    trials = []
    for kind in kinds:
        for i in range(draws * SHARES.get(kind, 1)):
            draw = Draw(f"{seed} {kind} {i}", scale.small if i % 2 else scale.large)
            trials.append(Trial(kind, CASES[kind](draw)))
    return trials


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("types", nargs="*", metavar="TYPE", help="layer types (default: all)")
    add("--seed", type=int, default=0)
    add("--draws", type=int, default=2, help="cases of each type (default: 2)")
    add("--gpu", type=int, help="the GPU to use (default: the CPU)")
    add("--precision", default="fp32", choices=["fp32", "tf32", "bf16", "fp16"])
    add("--inference", action="store_true", help="time the TEST net, forward only")
    add("--peak", nargs=2, type=float, metavar=("TFLOP/S", "GB/S"), help="(default: measured)")
    add("--large", type=int, help="the elements of a large bottom, if not the device's usual")
    add("--top", type=int, default=30, help="how many cases to list (default: 30)")
    add_caffe_argument(parser)


def run(args: argparse.Namespace) -> None:
    if unknown := set(args.types) - set(CASES):
        raise BenchmarkError(f"the sweep has no cases of the type {', '.join(sorted(unknown))}")
    scale = CPU if args.gpu is None else GPU
    program = args.caffe.on(args.gpu, args.precision).with_flags(f"--iterations={scale.iterations}")
    teraflops, bandwidth = args.peak or measure_peak(program, scale)
    print(f"# Floors at {teraflops:.3g} TFLOP/s and {bandwidth:.0f} GB/s", flush=True)
    if args.large:
        scale = dataclasses.replace(scale, large=args.large, small=min(scale.small, args.large))
    if args.inference:
        program = program.with_flags("--inference")

    def floor(step: Step) -> float:
        return scale.start_ms + max(step.gigaflops / teraflops, step.megabytes / bandwidth)

    trials = draw_trials(args.types or list(CASES), args.seed, args.draws, scale)
    steps: list[Step] = []
    failures: list[str] = []
    for first in range(0, len(trials), scale.cases_in_process):
        for result in time_trials(program, trials[first : first + scale.cases_in_process]):
            if isinstance(result, str):
                failures.append(result)
            else:
                steps.append(result)

    steps.sort(key=lambda step: step.ms / floor(step), reverse=True)
    worst: dict[Trial, list[Step]] = {}
    for step in steps:
        worst.setdefault(step.trial, []).append(step)
    print(f"# {len(steps)} steps of {len(trials)} cases; each case's two worst, in times the floor")
    for trial, its_steps in list(worst.items())[: args.top]:
        print(trial)
        for step in its_steps[:2]:
            ratio = step.ms / floor(step)
            print(f"  {ratio:6.1f}  {step.ms:8.3f} ms  {step.name}  {step.detail}")
    if failures:
        raise BenchmarkError("These cases failed:\n" + "\n".join(failures))
