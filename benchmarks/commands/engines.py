"""Times nets on each convolution engine, and with --deterministic, on GPU 0.

A residual tower on 8x8 boards, as board-game programs use, is always among them.
"""

import argparse
import tempfile
from pathlib import Path

import caffe

from .. import ours
from ..case import Case
from ..program import add_caffe_argument

SETTINGS = {
    "auto": "--engine=auto",
    "cudnn": "--engine=cudnn",
    "caffe": "--engine=caffe",
    "deterministic": "--deterministic",
}


def tower(blocks: int = 20, filters: int = 256, batch: int = 256) -> str:
    """The prototxt. Its input has 112 planes, and its head is a small classifier."""
    layers = caffe.layers
    xavier = {"type": "xavier"}

    def unit(bottom: caffe.net_spec.Top) -> caffe.net_spec.Top:
        result = layers.Convolution(
            bottom, num_output=filters, kernel_size=3, pad=1, bias_term=False, weight_filler=xavier
        )
        normal = layers.BatchNorm(result, in_place=True)
        scaled: caffe.net_spec.Top = layers.Scale(normal, bias_term=True, in_place=True)
        return scaled

    net = caffe.NetSpec()
    net.data = layers.Input(shape={"dim": [batch, 112, 8, 8]})
    top = layers.ReLU(unit(net.data), in_place=True)
    for _ in range(blocks):
        branch = unit(layers.ReLU(unit(top), in_place=True))
        top = layers.ReLU(layers.Eltwise(branch, top), in_place=True)
    top = layers.Pooling(top, pool=caffe.params.Pooling.AVE, global_pooling=True)
    net.prob = layers.Softmax(layers.InnerProduct(top, num_output=64, weight_filler=xavier))
    return str(net.to_proto())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("nets", nargs="*", metavar="NET", help="to train in bf16: [NAME=]PROTOTXT[:BATCH]")
    add("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    add_caffe_argument(parser)


def run(args: argparse.Namespace) -> None:
    args.caffe.print_doctor()
    print("net", *args.settings, sep="\t")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tower.prototxt").write_text(tower())
        jobs = [(f"{folder}/tower.prototxt", "inference", "fp16")]
        for spec, job, precision in [*jobs, *((net, "training", "bf16") for net in args.nets)]:
            case = Case(spec, job, 0, "GPU 0", tempfile.mkdtemp(dir=folder))
            case.write_files()
            programs = (args.caffe.with_flags(SETTINGS[name]) for name in args.settings)
            times = [f"{ours.measure(program, case, precision).ms:.4g}" for program in programs]
            print(case.load().name, *times, sep="\t", flush=True)
