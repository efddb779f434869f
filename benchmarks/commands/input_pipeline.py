"""Times ResNet-50's training from JPEGs, from raw pixels and from dummy data, beside PyTorch."""

import argparse
import dataclasses
import os
import re
import subprocess
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from .. import ROOT, BenchmarkError, photo_set
from ..peers.process import PeerProcess
from ..program import add_caffe_argument

NET = ROOT / "models/resnet50/train_val.prototxt"
NORMALISE = "crop_size: 224 mirror: true mean_value: [104, 116, 124] std_value: [57, 57, 58]"
TRANSFORMS = {"jpeg": f"{NORMALISE} force_color: true random_resized_crop {{}}", "raw": NORMALISE}
CONVERSIONS = {"jpeg": ["--encoded"], "raw": ["--resize_height=256", "--resize_width=256"]}
BOTH = "decoder: NVJPEG nvjpeg_share: 0.7"
CASES = [
    "train,dummy",
    "train,jpeg",
    "train,raw",
    "read,jpeg",
    "read,raw",
    "train,jpeg,4",
    "read,jpeg,4",
]
NVJPEG_CASES = [f"{job},jpeg,{cores},{BOTH}" for cores in (0, 4) for job in ("train", "read")]


def make_data(args: argparse.Namespace) -> None:
    """Makes what the folder lacks. Each part gets its name only once it is complete."""
    files = args.folder / "files"
    if not files.exists():
        unfinished = args.folder / f"files.{os.getpid()}"
        size = photo_set.write(
            photo_set.find_photographs(args.photographs), unfinished, args.images
        )
        unfinished.rename(files)
        print(f"Cut {args.images} JPEGs of {size / 1000:.0f} KB on average")
    tool = args.caffe.path.with_name("convert_imageset")
    command = [tool, "--shuffle", "--minloglevel=1", f"{files}/", files]
    for name, flags in CONVERSIONS.items():
        database = args.folder / name
        if not database.exists() and subprocess.call([*command, database, *flags]) != 0:
            raise BenchmarkError("convert_imageset failed")


def data_layer(args: argparse.Namespace, source: str, settings: str) -> str:
    head = 'layer { name: "data" top: "data" top: "label"'
    if source == "dummy":
        shapes = f"shape {{ dim: [{args.batch}, 3, 224, 224] }} shape {{ dim: {args.batch} }}"
        fillers = 'data_filler { type: "gaussian" } data_filler { type: "uniform" max: 999 }'
        return f'{head} type: "DummyData" dummy_data_param {{ {shapes} {fillers} }} }}'
    database = f'source: "{args.folder / source}" backend: LMDB batch_size: {args.batch}'
    transform = f"transform_param {{ {TRANSFORMS[source]} }}"
    return (
        f'{head} type: "Data" {transform} data_param {{ {database} shuffle: true {settings} }} }}'
    )


def net_after_data(job: str) -> str:
    if job == "read":
        return 'layer { name: "end" type: "Silence" bottom: "data" bottom: "label" }'
    layers = re.split(r"\n(?=layer )", NET.read_text())
    return "\n".join(layer for layer in layers if 'type: "Data"' not in layer)


def measure(args: argparse.Namespace, case: str) -> tuple[float, list[str]]:
    """Returns images a second over all steps but the first few, and the pipeline's log lines."""
    job, source, cores, settings = [*case.split(",", 3), "", ""][:4]
    net = args.folder / "net.prototxt"
    net.write_text(f"{data_layer(args, source, settings)}\n{net_after_data(job)}\n")
    program = args.caffe if args.cpu else args.caffe.on(0, args.precision)
    if int(cores or 0) > 0:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[: int(cores)]))
        program = dataclasses.replace(program, launcher=("taskset", "--cpu-list", allowed))
    rounds = 4
    times, log = program.train(net, -(-args.steps // rounds), rounds)
    notes = re.findall(r"JPEG decoder: .*|Waiting for data .*", log)
    return 1000 * args.batch * rounds / sum(times), notes


def measure_pytorch(wait_for_turn: Callable[[], None], args: argparse.Namespace) -> object:
    from ..peers import torch_loader  # Only the peer's process imports PyTorch.

    return torch_loader.measure(wait_for_turn, args)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photographs", type=Path, help="a folder of photographs to cut from")
    parser.add_argument("folder", type=Path, help="for the data, 0.4 MB an image; it is kept")
    parser.add_argument(
        "--cases",
        nargs="*",
        default=CASES,
        metavar="JOB,SOURCE[,CORES[,SETTINGS]]",
        help="JOB is train, or read for the pipeline alone; SOURCE is dummy, jpeg or raw; "
        "0 CORES are all; SETTINGS go in data_param",
    )
    parser.add_argument("--nvjpeg", action="store_true", help="add cases that use nvJPEG too")
    parser.add_argument("--pytorch", choices=["none", "eager", "compiled"], default="compiled")
    parser.add_argument("--workers", type=int, default=16, help="of PyTorch's DataLoader")
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=120, help="timed, after a quarter as many")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--cpu", action="store_true", help="run without a GPU")
    add_caffe_argument(parser)


def run(args: argparse.Namespace) -> None:
    args.caffe.print_doctor()
    # PyTorch warms up while the data is made, and then waits until Doppio has been timed.
    peer = None if args.pytorch == "none" else PeerProcess("PyTorch", measure_pytorch, args)
    with peer or nullcontext():
        make_data(args)
        if peer:
            peer.wait_until_ready()
        for case in args.cases + (NVJPEG_CASES if args.nvjpeg else []):
            rate, notes = measure(args, case)
            print(f"{rate:8.0f} images/s  {case}", *notes, sep="\n" + " " * 21, flush=True)
        if peer:
            loading, training = peer.take_turn()
            print(f"{loading:8.0f} images/s  PyTorch's DataLoader alone")
            print(f"{training:8.0f} images/s  PyTorch, {args.pytorch}, training from it")
