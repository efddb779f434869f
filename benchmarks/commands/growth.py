"""Shows how the CPU time and memory of one training step grow with a net's size."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import BenchmarkError
from ..program import add_caffe_argument

IMAGE = "shape { dim: 2 dim: 2 dim: 2 dim: 2 }"
PRODUCT = "inner_product_param { num_output: 2 }"
FILTERS = "convolution_param { num_output: 2 kernel_size: 1 }"


def layer(kind: str, bottoms: Sequence[str], tops: Sequence[str], rest: str = "") -> str:
    blobs = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{each}"' for each in tops]
    return f'layer {{ name: "{kind}_{tops[0]}" type: "{kind}" {" ".join(blobs)} {rest} }}\n'


def names(stem: str, count: int) -> list[str]:
    return [f"{stem}{index}" for index in range(count)]


def learned(top: str, shape: str = IMAGE) -> str:
    return layer("Parameter", [], [top], f"parameter_param {{ {shape} }}")


def ones(tops: Sequence[str], shape: str = IMAGE) -> str:
    return layer(
        "DummyData", [], tops, f"dummy_data_param {{ {shape} data_filler {{ value: 1 }} }}"
    )


def loss(bottom: str, top: str = "loss") -> str:
    return layer("Reduction", [bottom], [top], "loss_weight: 1")


def chain(length: int, link: Callable[[str, str], str]) -> str:
    blobs = names("b", length + 1)
    return learned("b0") + "".join(map(link, blobs, blobs[1:])) + loss(blobs[-1])


def joined(kind: str, bottoms: Sequence[str]) -> str:
    return layer(kind, bottoms, ["all"]) + loss("all")


def fan(width: int, kind: str) -> str:
    branches = "".join(layer("TanH", ["x"], [top]) for top in names("p", width))
    return learned("x") + branches + joined(kind, names("p", width))


def residual(x: str, y: str) -> str:
    inner = f"{y}_inner"
    return (
        layer("Convolution", [x], [inner], FILTERS)
        + layer("BatchNorm", [inner], [inner])
        + layer("Scale", [inner], [inner])
        + layer("Eltwise", [x, inner], [y])
        + layer("ReLU", [y], [y])
    )


def wide(width: int, kind: str, rest: str = "", further: Sequence[str] = ()) -> str:
    bottoms, tops = names("p", width), names("q", width)
    return ones(bottoms) + layer(kind, [*bottoms, *further], tops, rest) + joined("Concat", tops)


def sliced(width: int) -> str:
    whole = learned("x", f"shape {{ dim: 1 dim: {width} }}")
    return whole + layer("Slice", ["x"], names("p", width)) + joined("Concat", names("p", width))


def recurrent(steps: int) -> str:
    return (
        learned("x", f"shape {{ dim: {steps} dim: 1 dim: 2 }}")
        + ones(["flags"], f"shape {{ dim: {steps} dim: 1 }}")
        + layer("LSTM", ["x", "flags"], ["y"], "recurrent_param { num_output: 2 }")
        + loss("y")
    )


NETS: dict[str, Callable[[int], str]] = {
    "chain": lambda n: chain(n, lambda x, y: layer("InnerProduct", [x], [y], PRODUCT)),
    "one-line": lambda n: chain(n, lambda x, y: layer("TanH", [x], [y])).replace("\n", " "),
    "views": lambda n: chain(n, lambda x, y: layer("Flatten", [x], [y])),
    "shared": lambda n: chain(n, lambda x, y: layer("Scale", [x], [y], 'param { name: "w" }')),
    "residual": lambda n: chain(n // 5, residual),
    "in-place": lambda n: learned("x") + layer("TanH", ["x"], ["x"]) * n + loss("x"),
    "fan-concat": lambda n: fan(n, "Concat"),
    "fan-sum": lambda n: fan(n, "Eltwise"),
    "one-bottom-often": lambda n: learned("x") + joined("Concat", ["x"] * n),
    "slices": sliced,
    "wide-convolution": lambda n: wide(n, "Convolution", FILTERS),
    "wide-filter": lambda n: ones(["keep"], "shape { dim: 2 }") + wide(n, "Filter", "", ["keep"]),
    "losses": lambda n: learned("x") + "".join(loss("x", top) for top in names("loss", n)),
    "time-steps": recurrent,
}


def measure(caffe: Path, net: str) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of building the net, one step and a snapshot."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net").write_text(net)
        Path(folder, "solver").write_text(
            'net: "net" base_lr: 0 lr_policy: "fixed" max_iter: 1 display: 1 solver_mode: CPU'
        )
        env = dict(os.environ, OMP_NUM_THREADS="1", GLOG_logtostderr="1", GLOG_minloglevel="0")
        command = [str(caffe.resolve()), "train", "--solver=solver"]
        with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise BenchmarkError(f"caffe train ended with the wait status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nets", nargs="*", help=f"among {', '.join(NETS)} (default: all)")
    parser.add_argument("--size", type=int, default=5000, help="it is compared with ten times that")
    add_caffe_argument(parser)


def run(args: argparse.Namespace) -> None:
    if unknown := set(args.nets) - set(NETS):
        raise BenchmarkError(f"there is no net {', '.join(unknown)}")
    idle = measure(args.caffe.path, NETS["chain"](1))
    print(f"Beyond the {idle[0]:.2f} s and {idle[1]:.0f} MB of a net of three layers:")
    for name in args.nets or NETS:
        small, large = (
            measure(args.caffe.path, NETS[name](args.size * times)) for times in (1, 10)
        )
        cells = [
            f"{small[i] - idle[i]:7.2f} -> {large[i] - idle[i]:7.2f} {unit}"
            for i, unit in enumerate(("s", "MB"))
        ]
        print(f"{name:18}", *cells, flush=True)
